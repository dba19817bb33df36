"""The tables of the daemon's database. A change here needs a new step in migrations/versions/."""

import secrets
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import Dialect, Executable
from sqlalchemy.schema import Column, ForeignKey, Index, MetaData, Table, UniqueConstraint
from sqlalchemy.types import JSON, BigInteger, Boolean, Double, Integer, String, TypeDecorator


class Moment(TypeDecorator[datetime]):
    """A time, stored as seconds since 1970 because SQLite's date type drops the time zone."""

    impl = Double
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> float | None:
        return value.timestamp() if value else None

    def process_result_value(self, value: float | None, dialect: Dialect) -> datetime | None:
        return None if value is None else datetime.fromtimestamp(value, UTC)


metadata = MetaData()


def _flag(name: str) -> Column[bool]:
    return Column(name, Boolean, nullable=False, server_default="0")


daemon = Table(
    "daemon",
    metadata,
    Column("id", String, primary_key=True),
    Column("origin", String),
    Column("place", String),
)
"""One row, which says whose containers are this daemon's. See sandboxd/daemon/identity.py.

`id` labels the containers, `origin` is the id that this state had at first, and `place` is the
state directory's path as the engine sees it.
"""


def new_identity() -> Executable:
    """Return the statement that gives the daemon a new id, so that it owns no container.

    Each sandbox is then made anew at its next use, from its latest checkpoint.
    """
    return daemon.update().values(id=secrets.token_hex(8), place=None)


backups = Table("backups", metadata, Column("records", String, primary_key=True))
"""The name of each backup made of this state. A backup that is not here is of a later state."""

content_epochs = Table("content_epochs", metadata, Column("epoch", String, primary_key=True))
"""The content store's names for the daemon's latest starts. See `holders` in content/tables.py."""

workspaces = Table("workspaces", metadata, Column("name", String, primary_key=True))
"""The name of each workspace."""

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
    Column("checkpoints", Integer, nullable=False),
    Column("memory", BigInteger, nullable=False),
    Column("disk", BigInteger),
    Column("created_at", Moment, nullable=False),
    Column("last_used_at", Moment, nullable=False),
    UniqueConstraint("workspace", "thread", name="one_sandbox_per_thread"),
)
"""One row for each thread's sandbox.

sandboxd/sandboxes/lifecycle/record.py explains the columns from `policy` to `saved_start`.
`checkpoints` counts all that have ever been taken, so that no number is used twice.
"""

removals = Table("removals", metadata, Column("id", String, primary_key=True))
"""The sandboxes and projects whose containers and volumes are yet to be removed from the engine.

Only the id of one that was deleted or never used is written here.
"""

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
"""The template, policy and denials of each deleted sandbox, so that its successor is no looser.

See sandboxd/sandboxes/lifecycle/remaking.py.
"""

grants = Table(
    "grants",
    metadata,
    Column("sandbox", ForeignKey("sandboxes.id", ondelete="CASCADE"), index=True),
    Column("workspace", String, nullable=False),
    Column("host", String, nullable=False),
    Column("allowed", Boolean, nullable=False),
    Column("by", String, nullable=False),
    Column("created_at", Moment, nullable=False),
    Column("expires_at", Moment),
)
"""The hosts that someone has allowed or denied: for a sandbox, or else for a whole workspace."""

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
"""The hosts that a sandbox has tried to reach, and that nobody has allowed or denied yet."""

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
"""The log of network decisions. A row stands for `count` decisions that were alike."""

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
"""The API tokens. Of a token's secret, only the digest is stored."""

previews = Table(
    "previews",
    metadata,
    Column("secret", String, primary_key=True),
    Column("sandbox", ForeignKey("sandboxes.id", ondelete="CASCADE"), nullable=False, index=True),
    Column("port", Integer, nullable=False),
    Column("expires_at", Moment, nullable=False),
)
"""The secret links that lead to a port in a sandbox."""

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
"""One row for each checkpoint. Its files are in `entries`."""


def _entry_columns() -> list[Column[Any]]:
    """Return a column for each field of `Entry` but its path.

    sandboxd/sandboxes/checkpoints/entries.py explains them.
    """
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
"""One row for each version of each path in a sandbox's checkpoints.

See sandboxd/sandboxes/checkpoints/history.py.
"""

projects = Table(
    "projects",
    metadata,
    Column("id", String, primary_key=True),
    Column("restoring", Boolean, nullable=False),
)
"""The projects that have a saved copy. See sandboxd/sandboxes/checkpoints/projects.py.

`restoring` says that the project's volume is yet to be filled from the copy.
"""

project_entries = Table(
    "project_entries",
    metadata,
    Column("project", ForeignKey("projects.id", ondelete="CASCADE"), primary_key=True),
    Column("path", String, primary_key=True),
    *_entry_columns(),
)
"""One row for each path in a project's saved copy."""
