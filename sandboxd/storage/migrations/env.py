from alembic import context

context.configure(
    connection=context.config.attributes["connection"], version_table="sandboxd_version"
)
context.run_migrations()
