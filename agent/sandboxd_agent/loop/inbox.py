"""Messages on their way to the model. All but `steer` are called with the thread's lock held."""

import secrets
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from sqlalchemy import Executable

from sandboxd.errors import Conflict, NotFound, TooMany
from sandboxd.toolkit.images import is_image_name
from sandboxd_agent.records import Delivery, Message, Run
from sandboxd_agent.storage import tables
from sandboxd_agent.storage.rows import now, record_of
from sandboxd_agent.threads.sources import Sources, check_name
from sandboxd_agent.threads.thread import NewEvent, Thread

from .briefing import Briefing
from .run_setup import Setup

MAX_WAITING = 100
_CHANGED: NewEvent = ("changed", {"what": "inbox"})


def _delivery(wanted: Delivery, attachments: list[str]) -> Delivery:
    return wanted if all(map(is_image_name, attachments)) else "next_run"


async def find_by_key(thread: Thread, key: str | None) -> Message | None:
    query = tables.messages.select().filter_by(thread=thread.id, key=key)
    if not key or not (rows := await thread.database.read(query)):
        return None
    return record_of(Message, rows[0])


async def add(
    thread: Thread,
    sources: Sources,
    *,
    key: str | None,
    delivery: Delivery,
    attachments: list[str] | None,
    **given: Any,
) -> Message:
    """Without `attachments`, it takes the sources that no message has had."""
    if len(thread.inbox) >= MAX_WAITING:
        raise TooMany(f"{MAX_WAITING} messages are waiting in this thread already.")
    rows = await sources.rows(thread)
    if attachments is None:
        attachments = [name for name, row in rows.items() if not row.announced]
    attachments = [check_name(name) for name in attachments]
    for name in set(attachments) - rows.keys():
        raise NotFound(f"This thread has no source {name!r}. Upload it first.")
    message = Message(
        id=f"m{secrets.token_hex(8)}",
        delivery=_delivery(delivery, attachments),
        attachments=attachments,
        state="waiting",
        created_at=now(),
        run=None,
        **given,
    )
    among = tables.sources.c.thread == thread.id, tables.sources.c.name.in_(attachments)
    also: list[Executable] = [
        tables.messages.insert().values(thread=thread.id, key=key, **vars(message)),
        tables.sources.update()
        .where(*among, tables.sources.c.announced)
        .values(needs_placing=True),
        tables.sources.update().where(*among).values(announced=True),
    ]
    await thread.commit(*[_CHANGED] * bool(thread.run), also=also)
    thread.inbox.append(message)
    return message


def get(thread: Thread, id: str) -> Message:
    for message in thread.inbox:
        if message.id == id:
            return message
    raise NotFound(f"No message {id!r} is waiting. It may have been delivered.")


async def save(thread: Thread, changed: Sequence[Message], *notes: NewEvent, **more: Any) -> None:
    """Store these messages' new states, and whatever else belongs in the same commit."""
    also = [tables.messages.update().filter_by(id=m.id).values(vars(m)) for m in changed]
    await thread.commit(*[_CHANGED] * bool(changed), *notes, also=also, **more)
    by_id = {message.id: message for message in (*thread.inbox, *changed)}
    thread.inbox = [message for message in by_id.values() if message.state in ("waiting", "kept")]


async def edit(thread: Thread, id: str, text: str | None, delivery: Delivery | None) -> Message:
    message = get(thread, id)
    if delivery and _delivery(delivery, message.attachments) != delivery:
        raise Conflict("A message with a document waits for the next run. Only images may steer.")
    message = replace(message, text=text or message.text, delivery=delivery or message.delivery)
    await save(thread, [message])
    return message


async def deliver(
    thread: Thread, briefing: Briefing, setup: Setup, messages: list[Message], run: Run, **more: Any
) -> None:
    notes: list[NewEvent] = []
    for message in messages:
        note, images = await briefing.of(thread, setup, message)
        data = {"id": message.id, "text": message.text, "by": message.by, "quote": message.quote}
        notes.append(
            ("message", data | {"attachments": message.attachments, "note": note, "images": images})
        )
    delivered = [replace(message, state="delivered", run=run.id) for message in messages]
    await save(thread, delivered, *notes, run=run, **more)


def steering(thread: Thread) -> list[Message]:
    return [m for m in thread.inbox if m.state == "waiting" and m.delivery == "steer"]


async def steer(thread: Thread, briefing: Briefing, setup: Setup) -> bool:
    async with thread.lock:
        if messages := steering(thread):
            await deliver(thread, briefing, setup, messages, thread.current_run())
        return bool(messages)
