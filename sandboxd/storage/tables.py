"""The schema. A change here needs a migration beside it."""

import secrets
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Dialect,
    Double,
    Executable,
    ForeignKey,
    Index,
    Integer,
    MetaData,
    String,
    Table,
    TypeDecorator,
    UniqueConstraint,
)


class Moment(TypeDecorator[datetime]):
    """Seconds since 1970, because SQLite's own date type drops the time zone."""

    impl = Double
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> float | None:
        return value.timestamp() if value else None

    def process_result_value(self, value: float | None, dialect: Dialect) -> datetime | None:
        return None if value is None else datetime.fromtimestamp(value, UTC)


metadata = MetaData()


def _flag(name: str) -> Column[bool]:
    return Column(name, Boolean, nullable=False, server_default="0")


# One row: see daemon/identity.py.
daemon = Table(
    "daemon",
    metadata,
    Column("id", String, primary_key=True),
    Column("origin", String),
    Column("place", String),
)


def new_identity() -> Executable:
    """After this, each sandbox is made anew at its next use, from its latest checkpoint."""
    return daemon.update().values(id=secrets.token_hex(8), place=None)


# The backups that this state has been sent to. One that is not here is of a later state.
backups = Table("backups", metadata, Column("records", String, primary_key=True))

# See `holders` in content/tables.py.
content_epochs = Table("content_epochs", metadata, Column("epoch", String, primary_key=True))

workspaces = Table("workspaces", metadata, Column("name", String, primary_key=True))

sandboxes = Table(
    "sandboxes",
    metadata,
    Column("id", String, primary_key=True),
    Column("workspace", String, nullable=False),
    Column("thread", String, nullable=False),
    Column("template", String, nullable=False),
    Column("project", String),
    Column("policy", String),
    Column("notices", JSON(none_as_null=True)),
    Column("restoring", Boolean, nullable=False),
    _flag("restoring_outside"),
    Column("restoring_to", Integer),
    Column("saved_start", String),
    Column("checkpoints", Integer, nullable=False),  # How many have ever been taken.
    Column("memory", BigInteger, nullable=False),
    Column("disk", BigInteger),
    Column("created_at", Moment, nullable=False),
    Column("last_used_at", Moment, nullable=False),
    UniqueConstraint("workspace", "thread", name="one_sandbox_per_thread"),
)

# What the engine is to remove. Only the id of something that was deleted or never used gets here.
removals = Table("removals", metadata, Column("id", String, primary_key=True))

# See sandboxes/remaking.py.
former_sandboxes = Table(
    "former_sandboxes",
    metadata,
    Column("workspace", String, primary_key=True),
    Column("thread", String, primary_key=True),
    Column("template", String, nullable=False),
    Column("project", String),
    Column("policy", String),
    Column("denials", JSON, nullable=False),
)

grants = Table(
    "grants",
    metadata,
    Column("sandbox", ForeignKey("sandboxes.id", ondelete="CASCADE"), index=True),  # Or everyone.
    Column("workspace", String, nullable=False),
    Column("host", String, nullable=False),
    Column("allowed", Boolean, nullable=False),
    Column("by", String, nullable=False),
    Column("created_at", Moment, nullable=False),
    Column("expires_at", Moment),
)

questions = Table(
    "questions",
    metadata,
    Column("id", String, primary_key=True),
    Column("sandbox", ForeignKey("sandboxes.id", ondelete="CASCADE"), nullable=False, index=True),
    Column("host", String, nullable=False),
    Column("port", Integer, nullable=False),
    Column("command", String, nullable=False),
    Column("asked_at", Moment, nullable=False),
)

audit = Table(
    "audit",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("at", Moment, nullable=False, index=True),
    Column("workspace", String, nullable=False, index=True),
    Column("thread", String, index=True),
    Column("host", String, nullable=False),
    Column("port", Integer),
    Column("verdict", String, nullable=False),
    Column("rule", String, nullable=False),
    Column("by", String),
    Column("count", Integer, nullable=False),
    Column("sent", BigInteger, nullable=False),
    Column("received", BigInteger, nullable=False),
    Column("duration", Double),
)

tokens = Table(
    "tokens",
    metadata,
    Column("id", String, primary_key=True),
    Column("digest", String, nullable=False),
    Column("workspace", String, nullable=False),
    Column("member", String, nullable=False),
    Column("expires_at", Moment),
    Column("role", String, nullable=False),
    Column("created_at", Moment, nullable=False),
)

previews = Table(
    "previews",
    metadata,
    Column("secret", String, primary_key=True),
    Column("sandbox", ForeignKey("sandboxes.id", ondelete="CASCADE"), nullable=False, index=True),
    Column("port", Integer, nullable=False),
    Column("expires_at", Moment, nullable=False),
)

checkpoints = Table(
    "checkpoints",
    metadata,
    Column("sandbox", ForeignKey("sandboxes.id", ondelete="CASCADE"), primary_key=True),
    Column("id", Integer, primary_key=True),
    Column("label", String, nullable=False),
    Column("created_at", Moment, nullable=False),
    Column("files", Integer, nullable=False),
    Column("skipped", JSON, nullable=False),
    _flag("automatic"),
    Column("notices", JSON, nullable=False, server_default="[]"),
)


def _entry_columns() -> list[Column[Any]]:
    """See checkpoints/entries.py."""
    return [
        Column("kind", String, nullable=False),
        Column("mode", Integer, nullable=False),
        Column("mtime", BigInteger, nullable=False),
        Column("size", BigInteger, nullable=False),
        Column("digest", String, index=True),
        Column("target", String),
        Column("stamp", BigInteger, nullable=False),
        _flag("sparse"),
        Column("link", BigInteger, nullable=False, server_default="0"),
        Column("uid", BigInteger, nullable=False, server_default="1000"),
        Column("gid", BigInteger, nullable=False, server_default="1000"),
    ]


# See checkpoints/history.py.
entries = Table(
    "entries",
    metadata,
    Column("sandbox", ForeignKey("sandboxes.id", ondelete="CASCADE"), primary_key=True),
    Column("path", String, primary_key=True),
    Column("first", Integer, primary_key=True),
    Column("until", Integer),
    *_entry_columns(),
    Index("entries_by_kind", "kind", "sandbox"),
)

# The projects that have a saved copy. See checkpoints/projects.py.
projects = Table(
    "projects",
    metadata,
    Column("id", String, primary_key=True),
    Column("restoring", Boolean, nullable=False),  # Its volume is yet to be filled from the copy.
)

project_entries = Table(
    "project_entries",
    metadata,
    Column("project", ForeignKey("projects.id", ondelete="CASCADE"), primary_key=True),
    Column("path", String, primary_key=True),
    *_entry_columns(),
)
