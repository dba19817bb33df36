"""Whole checkpoints, copies of projects, and what is remembered of deleted sandboxes."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def _added_to_entries() -> list[sa.Column[Any]]:
    return [
        sa.Column("sparse", sa.Boolean(), nullable=False, server_default="0"),
        sa.Column("link", sa.BigInteger(), nullable=False, server_default="0"),
        sa.Column("uid", sa.BigInteger(), nullable=False, server_default="1000"),
        sa.Column("gid", sa.BigInteger(), nullable=False, server_default="1000"),
    ]


def upgrade() -> None:
    op.add_column("daemon", sa.Column("origin", sa.String()))
    op.add_column("daemon", sa.Column("place", sa.String()))
    op.execute("UPDATE daemon SET origin = id")

    op.add_column("sandboxes", sa.Column("restoring_to", sa.Integer()))
    op.add_column("sandboxes", sa.Column("saved_start", sa.String()))
    for table, flag in (("sandboxes", "restoring_outside"), ("checkpoints", "automatic")):
        op.add_column(table, sa.Column(flag, sa.Boolean(), nullable=False, server_default="0"))
    op.execute("UPDATE sandboxes SET restoring_outside = restoring")
    op.add_column(
        "checkpoints", sa.Column("notices", sa.JSON(), nullable=False, server_default="[]")
    )

    for column in _added_to_entries():
        op.add_column("entries", column)
    # Each file is read once more, for its links, its holes and what was written through a map.
    op.execute("UPDATE entries SET stamp = 0 WHERE until IS NULL")
    for old, new in (("system", "system"), ("system-deleted", "deleted"), ("variables",) * 2):
        op.execute(f"UPDATE entries SET path = '//{new}' WHERE path = '/{old}'")

    op.create_table(
        "projects",
        sa.Column("id", sa.String(), primary_key=True),
        sa.Column("restoring", sa.Boolean(), nullable=False),
    )
    op.create_table(
        "project_entries",
        sa.Column(
            "project",
            sa.String(),
            sa.ForeignKey("projects.id", ondelete="CASCADE"),
            primary_key=True,
        ),
        sa.Column("path", sa.String(), primary_key=True),
        sa.Column("kind", sa.String(), nullable=False),
        sa.Column("mode", sa.Integer(), nullable=False),
        sa.Column("mtime", sa.BigInteger(), nullable=False),
        sa.Column("size", sa.BigInteger(), nullable=False),
        sa.Column("digest", sa.String(), index=True),
        sa.Column("target", sa.String()),
        sa.Column("stamp", sa.BigInteger(), nullable=False),
        *_added_to_entries(),
    )
    op.create_table("backups", sa.Column("records", sa.String(), primary_key=True))
    op.create_table("content_epochs", sa.Column("epoch", sa.String(), primary_key=True))
    op.create_table("removals", sa.Column("id", sa.String(), primary_key=True))
    op.create_table(
        "former_sandboxes",
        sa.Column("workspace", sa.String(), primary_key=True),
        sa.Column("thread", sa.String(), primary_key=True),
        sa.Column("template", sa.String(), nullable=False),
        sa.Column("project", sa.String()),
        sa.Column("policy", sa.String()),
        sa.Column("denials", sa.JSON(), nullable=False),
    )
