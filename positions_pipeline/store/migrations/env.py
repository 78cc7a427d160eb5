"""Alembic's entry point. `database.Database` supplies the connection, under a lock."""

from alembic import context

from positions_pipeline.store.database import VERSION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=VERSION_TABLE)
with context.begin_transaction():
    context.run_migrations()
