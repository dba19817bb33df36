"""The tables of the agent's database.

A change here, or to what an event holds, needs a new step in migrations/versions/. A column that
has the name of a field in records.py holds what that field does.
"""

from typing import Any

from sqlalchemy.schema import Column, ForeignKey, Index, MetaData, Table, UniqueConstraint
from sqlalchemy.types import JSON, BigInteger, Boolean, Double, Integer, String

from sandboxd.storage.tables import Moment

metadata = MetaData()


def _required(name: str, kind: Any, **options: Any) -> Column[Any]:
    return Column(name, kind, nullable=False, **options)


def _thread(**options: Any) -> Column[Any]:
    """Return a column that names the row's thread. The row is deleted with that thread."""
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
"""One row for each thread. Its id is also the id of its sandbox.

`named_by_person` says that a person chose the title, so the model does not replace it.
`document` is the Thread Context Document.
"""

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
"""Everything that has happened in each thread. docs/threads.md says what each type holds.

`id` counts from 1 in each thread. `number` is unique across threads, and is the event's row in the
full-text table `search`, which triggers keep in step.
"""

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
"""One row for each run. A thread's active run is the one without `ended_at`."""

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
"""What people have sent to each thread, whether or not the model has been given it yet.

`key` is the sender's idempotency key: a request that is repeated with it sends nothing twice.
"""

sources = Table(
    "sources",
    metadata,
    _thread(primary_key=True),
    Column("name", String, primary_key=True),
    _required("owner", String, index=True),
    _required("digest", String, index=True),
    _required("size", BigInteger),
    _required("announced", Boolean),
    _required("created_at", Moment),
    _required("needs_placing", Boolean, server_default="0"),
)
"""The files that people have given each thread. The content store has their bytes, by `digest`.

`owner` is the thread that the file was uploaded to, which forks share it with. `announced` says
that a message has told the model of the file. `needs_placing` is set when the file is uploaded or
attached again, and stays set until the sandbox's copy has been replaced.
"""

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
"""Sources that have been replaced. A fork from the time when the thread had one still gets it."""

daemon = Table("daemon", metadata, Column("id", String, primary_key=True))
"""The daemon's id when the agent last started. A different id shows that a backup was restored."""

content_epochs = Table("content_epochs", metadata, Column("epoch", String, primary_key=True))
"""The content store's names for the agent's latest starts.

See `holders` in sandboxd/storage/content/tables.py.
"""

orphans = Table(
    "orphans", metadata, Column("id", String, primary_key=True), _required("workspace", String)
)
"""The sandboxes of threads that are being deleted, and of forks that are not yet complete.

If the server dies midway, no thread owns such a sandbox, so the next start deletes it.
"""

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
"""Each workspace's agents, connections, memories, skills and projects: a row for each revision.

The API shows `spec`, and never `private`, which has a connection's credentials or a skill's files.
"""

memory_records = Table(
    "memory_records",
    metadata,
    Column("id", Integer, primary_key=True),
    *(_required(name, String) for name in ("workspace", "memory", "text", "by")),
    _required("created_at", Moment),
    Index("records_by_memory", "workspace", "memory"),
    sqlite_autoincrement=True,
)
"""What each memory holds. Triggers keep the full-text table `memory_search` in step."""

suggestions = Table(
    "suggestions",
    metadata,
    Column("id", String, primary_key=True),
    _required("run", String, index=True),
    *(_required(name, String) for name in ("workspace", "state", "thread", "agent")),
    *(_required(name, String) for name in ("kind", "name", "description", "text")),
    _required("created_at", Moment),
)
"""What runs have suggested keeping. workspace/learning.py explains `state`."""

outputs = Table(
    "outputs",
    metadata,
    Column("number", Integer, primary_key=True),
    _required("id", String, index=True),
    _required("version", Integer),
    _required("scope", String),
    *(_required(name, String) for name in ("workspace", "name", "title", "kind", "media_type")),
    _required("size", BigInteger),
    _required("digest", String, index=True),
    _required("thread", String),
    Column("run", String),
    Column("by", String),
    _required("created_at", Moment),
    UniqueConstraint("scope", "name", "version", name="versions_in_order"),
)
"""One row for each version of an output. The content store has its bytes, by `digest`.

`scope` is the id within which the name is unique: a session's for a table, otherwise a thread's.
The full-text table `output_search` has the latest version of each output, by `number`.
"""
