"""A thread's inbox: the messages that have not been delivered to the model.

Whatever here changes a thread must be called with the thread's lock held.
"""

import secrets
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from sandboxd.errors import NotFound, TooMany
from sandboxd.toolkit.images import is_image_name
from sandboxd_agent.records import Message, Run
from sandboxd_agent.storage import tables
from sandboxd_agent.storage.rows import now
from sandboxd_agent.threads.sources import Sources, check_name
from sandboxd_agent.threads.thread import NewEvent, Thread

from .briefing import Briefing
from .titles import quick_title

MAX_WAITING = 100
_CHANGED: NewEvent = ("changed", {"what": "inbox"})


def may_steer(attachments: list[str]) -> bool:
    """Whether a message with these sources may join an active run. Only images may."""
    return all(map(is_image_name, attachments))


async def add(
    thread: Thread, sources: Sources, key: str | None, attachments: list[str] | None, **given: Any
) -> Message:
    """Store a new waiting message. `given` has the other fields of `Message` that its sender sets.

    Without `attachments`, it gets the sources that no message has had. A source that is attached
    a second time is marked to be copied into the sandbox again.
    """
    if len(thread.inbox) >= MAX_WAITING:
        raise TooMany(f"{MAX_WAITING} messages are waiting in this thread already.")
    rows = await sources.rows(thread)
    if attachments is None:
        attachments = [name for name, row in rows.items() if not row.announced]
    attachments = [check_name(name) for name in attachments]
    if missing := [name for name in attachments if name not in rows]:
        raise NotFound(f"This thread has no source {missing[0]!r}. Upload it first.")
    if not may_steer(attachments):
        given["delivery"] = "next_run"
    given |= {"attachments": attachments, "state": "waiting", "created_at": now(), "run": None}
    message = Message(f"m{secrets.token_hex(8)}", **given)
    insert = tables.messages.insert().values(thread=thread.id, key=key, **vars(message))
    announce = tables.sources.update().filter_by(thread=thread.id).values(announced=True)
    announce = announce.where(tables.sources.c.name.in_(attachments))
    place_again = announce.filter_by(announced=True).values(needs_placing=True)
    events = [_CHANGED] if thread.run else []  # Without a run, it is about to be delivered.
    await thread.commit(*events, also=[insert, place_again, announce])
    thread.inbox.append(message)
    return message


def get(thread: Thread, id: str) -> Message:
    for message in thread.inbox:
        if message.id == id:
            return message
    raise NotFound(f"No message {id!r} is waiting. It may have been delivered.")


async def save(thread: Thread, changed: Sequence[Message], *events: NewEvent, **more: Any) -> None:
    """Store the changed messages. `events` and `more` go into the same `Thread.commit`."""
    also = [tables.messages.update().filter_by(id=m.id).values(vars(m)) for m in changed]
    if changed:
        events = (_CHANGED, *events)
    await thread.commit(*events, also=also, **more)
    by_id = {message.id: message for message in (*thread.inbox, *changed)}
    thread.inbox = [message for message in by_id.values() if message.state in ("waiting", "kept")]


async def deliver(
    thread: Thread, briefing: Briefing, memories: list[str], messages: list[Message], run: Run
) -> None:
    """Add the messages to the conversation as part of `run`. An untitled thread gets a title."""
    events: list[NewEvent] = []
    for message in messages:
        note, images = await briefing.prepare(thread, memories, message)
        data = {key: vars(message)[key] for key in ("id", "text", "by", "quote", "attachments")}
        events.append(("message", data | {"note": note, "images": images}))
    delivered = [replace(message, state="delivered", run=run.id) for message in messages]
    row = {} if thread.row["title"] else {"title": quick_title(messages[0].text)}
    await save(thread, delivered, *events, run=run, row=row)


def steering(thread: Thread) -> list[Message]:
    """Return the messages that the active run should take in at its next step."""
    return [m for m in thread.inbox if m.state == "waiting" and m.delivery == "steer"]
