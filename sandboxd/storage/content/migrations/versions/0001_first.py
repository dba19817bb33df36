"""The index of the content store."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "packs",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("size", sa.Integer(), nullable=False),
        sa.Column("has_garbage", sa.Boolean(), nullable=False),
    )
    op.create_table(
        "blobs",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("digest", sa.String(), nullable=False),
        sa.Column("size", sa.BigInteger(), nullable=False),
        sa.Column("pack", sa.Integer(), sa.ForeignKey("packs.id")),
        sa.Column("start", sa.Integer()),
        sa.Column("length", sa.Integer()),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_blobs_digest", "blobs", ["digest"], unique=True)
    op.create_index("ix_blobs_pack", "blobs", ["pack"])
    op.create_table(
        "parts",
        sa.Column(
            "blob", sa.Integer(), sa.ForeignKey("blobs.id", ondelete="CASCADE"), primary_key=True
        ),
        sa.Column("number", sa.Integer(), primary_key=True),
        sa.Column("piece", sa.Integer(), sa.ForeignKey("blobs.id"), nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "holders",
        sa.Column("name", sa.String(), primary_key=True),
        sa.Column("epoch", sa.String(), nullable=False),
    )
    op.create_index("ix_parts_piece", "parts", ["piece"])
    op.create_table(
        "claims",
        sa.Column("blob", sa.Integer(), sa.ForeignKey("blobs.id"), primary_key=True),
        sa.Column("holder", sa.String(), primary_key=True),
        sqlite_with_rowid=False,
    )
