"""Sources that have been replaced, and the daemon that the database belongs to."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "past_sources",
        sa.Column(
            "thread",
            sa.String(),
            sa.ForeignKey("threads.id", ondelete="CASCADE"),
            nullable=False,
            index=True,
        ),
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("owner", sa.String(), nullable=False, index=True),
        sa.Column("digest", sa.String(), nullable=False, index=True),
        sa.Column("size", sa.BigInteger(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("replaced_at", sa.Double(), nullable=False),
    )
    op.create_index("ix_outputs_digest", "outputs", ["digest"])
    op.create_table("daemon", sa.Column("id", sa.String(), primary_key=True))
    op.create_table("content_epochs", sa.Column("epoch", sa.String(), primary_key=True))
