"""Reads a thread's events: a page, a live stream, or all of them as Markdown."""

from collections.abc import AsyncGenerator, AsyncIterator

from sandboxd.toolkit.text import fenced
from sandboxd_agent.records import Event
from sandboxd_agent.storage.rows import now, record_of
from sandboxd_agent.storage.tables import events

from .characters import well_formed
from .thread import LiveText, Thread

_PAGE = 200


async def page(
    thread: Thread, after: int | None = None, before: int | None = None, limit: int = _PAGE
) -> list[Event]:
    """Return up to `limit` events between the ids `after` and `before`, oldest first.

    With `after` they are the earliest such events, and without it the latest.
    """
    query = events.select().filter_by(thread=thread.id).where(events.c.id > (after or 0))
    query = query.where(events.c.id < before) if before else query
    order = events.c.id.desc() if after is None else events.c.id.asc()
    rows = await thread.database.read(query.order_by(order).limit(limit))
    return [record_of(Event, row) for row in sorted(rows, key=lambda row: row.id)]


async def follow(thread: Thread, after: int, live: bool) -> AsyncGenerator[Event]:
    """Yield each event after the id `after` as it is stored, until the thread is deleted.

    With `live`, the live text comes too, in events that have no id. A reader keeps only its place,
    so a slow one costs nothing and misses no stored event.
    """
    shown: LiveText | None = None
    offset = 0
    async for _ in thread.changes:
        while after < thread.last_event and not thread.deleted:
            for event in await page(thread, after):
                after = event.id or 0
                yield event
        if thread.deleted:
            return
        if live and (current := thread.live):
            is_new = current is not shown
            end = current.dropped + len(current.text)
            start = max(current.dropped, 0 if is_new else offset)
            shown, offset = current, end
            if is_new or start < end:
                text = well_formed(current.text[start - current.dropped :])
                data = {"kind": current.kind, "call": current.call, "offset": start, "text": text}
                yield Event(None, "live", thread.run.id if thread.run else None, now(), data)


def _paragraphs(event: Event) -> list[str]:
    """Return the Markdown paragraphs that show an event in a transcript. Some may be empty."""
    data = event.data
    if event.type == "message":
        attached = f"Attached: {', '.join(data['attachments'])}" if data["attachments"] else ""
        return [f"## {data['by']}", data["text"], attached]
    if event.type == "reply":
        calls = [fenced(f"{p['name']} {p['arguments']}") for p in data["parts"] if "name" in p]
        return ["## Agent", data["text"], *calls]
    if event.type == "result":
        images = [f"![](data:{image['type']};base64,{image['base64']})" for image in data["images"]]
        return [fenced(data["text"]), *images]
    if event.type == "run" and data["status"] in ("timed_out", "failed", "stopped"):
        return [f"*The run ended: {data['reason']}*"]
    return []


async def markdown(thread: Thread) -> AsyncIterator[bytes]:
    """Yield the thread's transcript as Markdown, a page of events at a time."""
    yield f"# {thread.row['title'] or thread.id}\n".encode()
    after = 0
    while batch := await page(thread, after):
        after = batch[-1].id or 0
        yield "".join(f"\n{text}\n" for e in batch for text in _paragraphs(e) if text).encode()
