"""Alembic's entry point. `migrate` brings the connection, the transaction and the lock."""

from alembic import context

context.configure(connection=context.config.attributes["connection"], version_table_schema="tallyhook")
context.run_migrations()
