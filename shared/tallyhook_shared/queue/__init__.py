"""Pending work. Postgres holds all of it; Redis only says that there is some."""
