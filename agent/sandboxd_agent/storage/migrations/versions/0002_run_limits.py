"""Limits on a run's steps and cost, and a mark for a source that was attached again."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("runs", sa.Column("steps", sa.Integer(), nullable=False, server_default="0"))
    for table in ("runs", "messages"):
        op.add_column(table, sa.Column("max_steps", sa.Integer()))
        op.add_column(table, sa.Column("max_cost", sa.Double()))
    op.add_column(
        "sources", sa.Column("needs_placing", sa.Boolean(), nullable=False, server_default="0")
    )
    op.execute(
        "UPDATE runs SET steps = counted.steps FROM"
        " (SELECT thread, run, count(*) AS steps FROM events WHERE type = 'reply' GROUP BY 1, 2)"
        " AS counted WHERE counted.run = runs.id AND counted.thread = runs.thread"
    )
