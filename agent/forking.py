"""What a fork takes from its thread. Each function runs inside a transaction."""

from typing import Any

from sqlalchemy import Connection, literal, select

from sandboxd.errors import NotFound

from .store import tables
from .store.tables import events, orphans, threads
from .thread import Thread


def as_of(db: Connection, thread: Thread, at: int | str | None) -> tuple[int, Any, str]:
    """The event that `at` names, the checkpoint of its time, and the document of its time."""
    mine, last = select(events.c.data).filter_by(thread=thread.id), at or thread.last_event
    if isinstance(last, str):
        sent = mine.filter_by(type="message").where(events.c.data["id"].as_string() == last)
        last = db.scalar(sent.with_only_columns(events.c.id)) or -1
    if not 0 <= last <= thread.last_event:
        raise NotFound(f"There is no message or event {at!r} in this thread.")
    latest = mine.order_by(events.c.id.desc())
    saved = latest.filter_by(type="checkpoint").where(events.c.data["after"].as_integer() <= last)
    document = db.scalar(latest.filter_by(type="document").where(events.c.id <= last))
    return last, db.scalar(saved), document["text"] if document else ""


def copy(db: Connection, source: str, row: dict[str, Any], last: int) -> None:
    db.execute(threads.insert(), row)
    db.execute(orphans.delete().filter_by(id=row["id"]))
    for copied, condition in ((events, events.c.id <= last), (tables.sources, literal(True))):
        values = {c.name: c for c in copied.c if c.name != "number"} | {
            "thread": literal(row["id"])
        }
        rows = select(*values.values()).where(copied.c.thread == source, condition)
        db.execute(copied.insert().from_select(list(values), rows))
