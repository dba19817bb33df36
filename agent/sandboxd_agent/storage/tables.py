"""The schema. A change here, or to what an event holds, needs a migration beside it."""

from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    MetaData,
    String,
    Table,
    UniqueConstraint,
)

from sandboxd.storage.tables import Moment

metadata = MetaData()


def _required(name: str, kind: Any, **options: Any) -> Column[Any]:
    return Column(name, kind, nullable=False, **options)


def _thread(**options: Any) -> Column[Any]:
    return _required("thread", ForeignKey("threads.id", ondelete="CASCADE"), **options)


threads = Table(
    "threads",
    metadata,
    Column("id", String, primary_key=True),
    _required("workspace", String),
    _required("title", String),
    _required("named_by_person", Boolean),
    _required("summary", String),
    _required("tags", JSON),
    Column("status", String),
    _required("settings", JSON),
    _required("agent", String),
    Column("project", String),
    Column("template", String),
    Column("family", String),
    _required("session", String),
    Column("forked_from", String),
    _required("document", String),
    _required("created_at", Moment),
    _required("updated_at", Moment),
    Index("threads_by_use", "workspace", "updated_at"),
)

# docs/threads.md says what each type holds. Triggers keep the full-text table `search` in step.
events = Table(
    "events",
    metadata,
    Column("number", Integer, primary_key=True),
    _thread(),
    _required("id", Integer),
    _required("type", String),
    Column("run", String),
    _required("at", Moment),
    _required("data", JSON),
    UniqueConstraint("thread", "id", name="events_in_order"),
    Index("events_by_type", "thread", "type", "id"),
)

runs = Table(
    "runs",
    metadata,
    Column("id", String, primary_key=True),
    _thread(index=True),
    _required("status", String),
    Column("reason", String),
    _required("agent", String),
    _required("revision", Integer),
    Column("model", String),
    _required("timeout_minutes", Double),
    _required("seconds", Double),
    _required("input_tokens", BigInteger),
    _required("cached_tokens", BigInteger),
    _required("output_tokens", BigInteger),
    Column("cost", Double),
    _required("started_at", Moment),
    Column("ended_at", Moment),
    _required("steps", Integer, server_default="0"),
    Column("max_steps", Integer),
    Column("max_cost", Double),
)

messages = Table(
    "messages",
    metadata,
    Column("id", String, primary_key=True),
    _thread(),
    Column("key", String),
    _required("text", String),
    _required("delivery", String),
    _required("attachments", JSON),
    Column("quote", String),
    Column("timeout_minutes", Double),
    Column("revision", Integer),
    _required("state", String),
    _required("by", String),
    _required("created_at", Moment),
    Column("run", String),
    Column("max_steps", Integer),
    Column("max_cost", Double),
    UniqueConstraint("thread", "key", name="one_message_per_key"),
)

sources = Table(
    "sources",
    metadata,
    _thread(primary_key=True),
    Column("name", String, primary_key=True),
    _required("owner", String, index=True),  # The thread that uploaded it; forks share it.
    _required("digest", String, index=True),
    _required("size", BigInteger),
    _required("announced", Boolean),  # Whether a message has told the model of it.
    _required("created_at", Moment),
    # Set when it is attached again, until the sandbox's copy has been replaced.
    _required("needs_placing", Boolean, server_default="0"),
)

# Sources that have been replaced, for a fork from the time when the thread had them.
past_sources = Table(
    "past_sources",
    metadata,
    _thread(index=True),
    _required("name", String),
    _required("owner", String, index=True),
    _required("digest", String, index=True),
    _required("size", BigInteger),
    _required("created_at", Moment),
    _required("replaced_at", Moment),
)

# The daemon's id when the agent last started. It is another after a restore from a backup.
daemon = Table("daemon", metadata, Column("id", String, primary_key=True))

# See `holders` in sandboxd/content/tables.py.
content_epochs = Table("content_epochs", metadata, Column("epoch", String, primary_key=True))

# Sandboxes that no thread owns, or will, if the server dies before it has dealt with them.
orphans = Table(
    "orphans", metadata, Column("id", String, primary_key=True), _required("workspace", String)
)

resources = Table(
    "resources",
    metadata,
    *(Column(name, String, primary_key=True) for name in ("workspace", "kind", "name")),
    Column("revision", Integer, primary_key=True),
    _required("current", Boolean),
    _required("spec", JSON),
    _required("by", String),
    _required("created_at", Moment),
    Column("private", JSON),
)

# Triggers keep the full-text table `memory_search` in step.
memory_records = Table(
    "memory_records",
    metadata,
    Column("id", Integer, primary_key=True),
    *(_required(name, String) for name in ("workspace", "memory", "text", "by")),
    _required("created_at", Moment),
    Index("records_by_memory", "workspace", "memory"),
    sqlite_autoincrement=True,
)

suggestions = Table(
    "suggestions",
    metadata,
    Column("id", String, primary_key=True),
    _required("run", String, index=True),
    *(_required(name, String) for name in ("workspace", "state", "thread", "agent")),
    *(_required(name, String) for name in ("kind", "name", "description", "text")),
    _required("created_at", Moment),
)

# The latest version of each is in the full-text table `output_search`.
outputs = Table(
    "outputs",
    metadata,
    Column("number", Integer, primary_key=True),
    _required("id", String, index=True),
    _required("version", Integer),
    _required("scope", String),  # Within which its name is unique: a thread, or a session.
    *(_required(name, String) for name in ("workspace", "name", "title", "kind", "media_type")),
    _required("size", BigInteger),
    _required("digest", String, index=True),
    _required("thread", String),
    Column("run", String),
    Column("by", String),
    _required("created_at", Moment),
    UniqueConstraint("scope", "name", "version", name="versions_in_order"),
)
