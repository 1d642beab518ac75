"""The whole service on one machine, with a Postgres and a Redis of its own."""
