from alembic import context

context.configure(
    connection=context.config.attributes["connection"], version_table="content_version"
)
context.run_migrations()
