"""Finds and copies what a fork takes: a thread's events, files and sources at one point."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, Table, literal, select

from sandboxd.errors import Conflict, NotFound
from sandboxd_agent.storage.rows import now
from sandboxd_agent.storage.tables import events, orphans, past_sources, sources, threads

from .thread import Thread

_FILES_GONE = (
    "The files of that moment were deleted with the thread's sandbox, so this fork has none."
)
_OTHER_FILES = (
    "The checkpoint of that moment was thinned out or deleted. This fork has the {} files of"
    " checkpoint {}, from {:%Y-%m-%d %H:%M:%S} UTC."
)


@dataclass(frozen=True)
class PointInThread:
    """The point at which a thread is forked, and how the thread stood then."""

    event: int
    """The id of the last event that the fork gets."""
    time: datetime
    is_end: bool
    """Whether the fork gets the files as they are now, instead of an earlier checkpoint."""
    document: str
    """The Thread Context Document at that point."""
    saved: Row[Any] | None
    """The `checkpoint` event that names the working files of that time."""
    forked_at: datetime | None
    """When the thread was made, if it is itself a fork."""


@dataclass(frozen=True)
class ForkFiles:
    """The working files that a fork starts with."""

    checkpoint: int
    """The id of the checkpoint that has them, or 0 if the fork gets no files."""
    since_event: int
    """The id of the event from which on the thread had these files."""
    caveat: str = ""
    """What people and the model are told if these are not the files of the chosen point."""


def find_point(db: Connection, thread: Thread, at: int | str | None) -> PointInThread:
    """Find the point that `at` names: an event's id, a message's id, or None for the end."""
    mine = events.select().filter_by(thread=thread.id)
    last = at or thread.last_event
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
    is_end = not at or (bool(thread.run) and last == thread.last_event)
    time = event.at if event and not is_end else now()
    text = document.data["text"] if document else ""
    return PointInThread(last, time, is_end, text, saved, forked.at if forked else None)


async def find_files(thread: Thread, point: PointInThread) -> ForkFiles:
    """Choose the checkpoint for a fork from `point`. The thread must have a sandbox.

    A fork from the end takes a new checkpoint. If the one of an earlier point has been deleted,
    the nearest that is left stands in for it.
    """
    box, saved = thread.box, point.saved
    if point.is_end:
        made = await box.checkpoints.take("agent", if_changed=True, automatic=True)
        return ForkFiles(made.id, point.event)
    if not saved:
        return ForkFiles(0, point.event)
    if not saved.data["id"]:
        raise Conflict(f"The files of that time were not saved: {saved.data['problem']}")
    # A sandbox that was deleted and made again uses the same numbers for later checkpoints.
    listed = await box.checkpoints.list()
    earlier = [c for c in listed if c.id <= saved.data["id"] and c.created_at <= saved.at]
    if earlier and earlier[-1].id == saved.data["id"]:
        return ForkFiles(saved.data["id"], saved.data["after"])
    if (await box.info()).created_at > max(saved.at, point.forked_at or saved.at):
        return ForkFiles(0, point.event, _FILES_GONE)
    if not listed:
        raise Conflict("The checkpoints of that time have been deleted. Fork from the end instead.")
    which, nearest = ("earlier", earlier[-1]) if earlier else ("later", listed[0])
    caveat = _OTHER_FILES.format(which, nearest.id, nearest.created_at)
    return ForkFiles(nearest.id, point.event, caveat)


def copy(db: Connection, source: str, row: dict[str, Any], point: PointInThread) -> None:
    """Store the fork's `row`, with the events and sources that thread `source` had at `point`."""

    def copy_rows(origin: Table, target: Table, when: ColumnElement[bool], **fixed: Any) -> None:
        """Copy the thread's rows for which `when` holds to the fork. `fixed` overrides columns."""
        values: dict[str, Any] = {c.name: c for c in origin.c if c.name in target.c}
        values.pop("number", None)
        values |= {name: literal(value) for name, value in (fixed | {"thread": row["id"]}).items()}
        rows = select(*values.values()).where(origin.c.thread == source, when)
        db.execute(target.insert().from_select(list(values), rows))

    db.execute(threads.insert(), row)
    db.execute(orphans.delete().filter_by(id=row["id"]))
    copy_rows(events, events, events.c.id <= point.event)
    copy_rows(sources, sources, sources.c.created_at <= point.time)
    replaced_by_then = past_sources.c.replaced_at <= point.time
    current_then = (past_sources.c.created_at <= point.time) & ~replaced_by_then
    copy_rows(past_sources, sources, current_then, announced=True)
    copy_rows(past_sources, past_sources, replaced_by_then)
