"""Reads a thread's events: a page, a live stream, or all of them as Markdown."""

from collections.abc import AsyncGenerator, AsyncIterator

from sandboxd.toolkit.text import fenced
from sandboxd_agent.records import Event
from sandboxd_agent.storage.rows import now, record_of
from sandboxd_agent.storage.tables import events as table

from .characters import well_formed
from .thread import LiveText, Thread

_PAGE = 200


async def page(
    thread: Thread, after: int | None = None, before: int | None = None, limit: int = _PAGE
) -> list[Event]:
    """Oldest first: the first after an id, or else the last before one."""
    query = table.select().filter_by(thread=thread.id).where(table.c.id > (after or 0))
    query = query.where(table.c.id < before) if before else query
    order = table.c.id.desc() if after is None else table.c.id.asc()
    rows = await thread.database.read(query.order_by(order).limit(limit))
    return [record_of(Event, row) for row in sorted(rows, key=lambda row: row.id)]


async def follow(thread: Thread, after: int, live: bool) -> AsyncGenerator[Event]:
    """Each reader keeps only its place, so a slow one costs nothing and misses nothing."""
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
            fresh, end = current is not shown, current.dropped + len(current.text)
            start = max(current.dropped, 0 if fresh else offset)
            shown, offset = current, end
            if fresh or start < end:
                text = well_formed(current.text[start - current.dropped :])
                data = {"kind": current.kind, "call": current.call, "offset": start, "text": text}
                yield Event(None, "live", thread.run.id if thread.run else None, now(), data)


def _paragraphs(event: Event) -> list[str]:
    data = event.data
    if event.type == "message":
        attached = [f"Attached: {', '.join(data['attachments'])}"] * bool(data["attachments"])
        return [f"## {data['by']}", data["text"], *attached]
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
    yield f"# {thread.row['title'] or thread.id}\n".encode()
    after = 0
    while events := await page(thread, after):
        after = events[-1].id or 0
        yield "".join(f"\n{text}\n" for e in events for text in _paragraphs(e) if text).encode()
