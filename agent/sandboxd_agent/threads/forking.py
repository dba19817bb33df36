"""What a fork takes from its thread: the conversation, the files and the sources of one moment."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, Table, literal, select

from sandboxd.errors import Conflict, NotFound
from sandboxd_agent.storage.rows import now
from sandboxd_agent.storage.tables import events, orphans, past_sources, sources, threads

from .thread import Thread

_GONE = "The files of that moment were deleted with the thread's sandbox, so this fork has none."
_OTHER_FILES = (
    "The checkpoint of that moment was thinned out or deleted. This fork has the {} files of"
    " checkpoint {}, from {:%Y-%m-%d %H:%M:%S} UTC."
)


@dataclass(frozen=True)
class PointInThread:
    event: int
    time: datetime
    is_the_end: bool
    document: str
    saved: Row[Any] | None
    """The event that names the checkpoint of that time."""
    forked_at: datetime | None
    """When the thread itself was made as a fork."""


@dataclass(frozen=True)
class ForkFiles:
    checkpoint: int
    """0 for no files."""
    since_event: int
    """The thread had them from this event on."""
    caveat: str = ""


def find_point(db: Connection, thread: Thread, at: int | str | None) -> PointInThread:
    """`at` is an event's id or a message's. None is the end."""
    mine, last = events.select().filter_by(thread=thread.id), at or thread.last_event
    if isinstance(last, str):
        sent = mine.filter_by(type="message").where(events.c.data["id"].as_string() == last)
        last = db.scalar(sent.with_only_columns(events.c.id)) or -1
    if not 0 <= last <= thread.last_event:
        raise NotFound(f"There is no message or event {at!r} in this thread.")

    def latest(*conditions: ColumnElement[bool]) -> Row[Any] | None:
        return db.execute(mine.where(*conditions).order_by(events.c.id.desc())).first()

    event, forked = latest(events.c.id == last), latest(events.c.type == "forked")
    document = latest(events.c.type == "document", events.c.id <= last)
    saved = latest(events.c.type == "checkpoint", events.c.data["after"].as_integer() <= last)
    # A run that has only just begun may have no checkpoint yet.
    is_the_end = not at or (bool(thread.run) and last == thread.last_event)
    return PointInThread(
        last,
        event.at if event and not is_the_end else now(),
        is_the_end,
        document.data["text"] if document else "",
        saved,
        forked.at if forked else None,
    )


async def find_files(thread: Thread, moment: PointInThread) -> ForkFiles:
    """The thread must have a sandbox."""
    box, saved = thread.box, moment.saved
    if moment.is_the_end:
        made = await box.checkpoints.take("agent", if_changed=True, automatic=True)
        return ForkFiles(made.id, moment.event)
    if not saved:
        return ForkFiles(0, moment.event)
    if not saved.data["id"]:
        raise Conflict(f"The files of that time were not saved: {saved.data['problem']}")
    # A sandbox that was deleted and made again uses the same numbers for later checkpoints.
    listed = await box.checkpoints.list()
    earlier = [c for c in listed if c.id <= saved.data["id"] and c.created_at <= saved.at]
    if earlier and earlier[-1].id == saved.data["id"]:
        return ForkFiles(saved.data["id"], saved.data["after"])
    if (await box.info()).created_at > max(saved.at, moment.forked_at or saved.at):
        return ForkFiles(0, moment.event, _GONE)
    if not listed:
        raise Conflict("The checkpoints of that time have been deleted. Fork from the end instead.")
    which, nearest = ("earlier", earlier[-1]) if earlier else ("later", listed[0])
    return ForkFiles(
        nearest.id, moment.event, _OTHER_FILES.format(which, nearest.id, nearest.created_at)
    )


def copy(db: Connection, source: str, row: dict[str, Any], moment: PointInThread) -> None:
    def copy_rows(
        origin: Table, target: Table, *conditions: ColumnElement[bool], **fixed: Any
    ) -> None:
        values: dict[str, Any] = {c.name: c for c in origin.c if c.name in target.c}
        values.pop("number", None)
        values |= {name: literal(value) for name, value in (fixed | {"thread": row["id"]}).items()}
        rows = select(*values.values()).where(origin.c.thread == source, *conditions)
        db.execute(target.insert().from_select(list(values), rows))

    db.execute(threads.insert(), row)
    db.execute(orphans.delete().filter_by(id=row["id"]))
    copy_rows(events, events, events.c.id <= moment.event)
    past, time = past_sources.c, moment.time
    copy_rows(sources, sources, sources.c.created_at <= time)
    copy_rows(
        past_sources, sources, past.created_at <= time, past.replaced_at > time, announced=True
    )
    copy_rows(past_sources, past_sources, past.replaced_at <= time)
