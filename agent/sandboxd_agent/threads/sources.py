"""Stores the files that people give a thread, once by content, and copies them to its sandbox."""

import asyncio
import unicodedata
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass

from pydantic import TypeAdapter, ValidationError
from sqlalchemy import Connection, Delete, Row, Table, func, select

from sandboxd.errors import Invalid, NotFound, TooLarge, TooMany
from sandboxd.protocol.layout import HOME
from sandboxd.storage.content.store import ContentStore
from sandboxd.storage.database import Database
from sandboxd.toolkit import files, images
from sandboxd.toolkit.text import fenced
from sandboxd_agent.records import Source
from sandboxd_agent.storage.contents import HOLDER
from sandboxd_agent.storage.rows import now
from sandboxd_agent.storage.tables import events, past_sources, sources, threads

from .characters import check_characters
from .thread import Thread

LIMIT = 100_000_000
"""How many bytes a thread's sources may have together."""
MAX_SOURCES = 1000
_MAX_IMAGES, _MAX_PREVIEWS = 20, 5
_PREVIEW_BYTES, _PREVIEW_LINES = 1000, 5
FOLDER = f"{HOME}/sources"
_PLACED = f"{HOME}/.sources.json"
"""A file in the sandbox with the digest of each source that was copied there, by name.

It lies among the working files, so it stays true after a restore or a fork.
"""
_LISTING = TypeAdapter(dict[str, str])


def check_name(name: str) -> str:
    """Return a file's name in its normal form, or raise `Invalid` if it cannot be used."""
    name = unicodedata.normalize("NFC", name.strip())
    if name in ("", ".", "..") or "/" in name:
        raise Invalid(f"{name[:80]!r} is no file name: it must be one name, without '/'.")
    check_characters(name)
    if len(name.encode()) > 200:
        raise Invalid(f"The name {name[:80]!r} is longer than 200 bytes.")
    return name


def _require_room(used: int, size: int, is_exact: bool) -> None:
    """Raise `TooLarge` if an upload does not fit. `is_exact` is false if more of it may come."""
    if used + size > LIMIT:
        raise TooLarge(
            f"This thread has {used:,} bytes of sources, and this upload of"
            f" {'' if is_exact else 'at least '}{size:,} would pass the limit of {LIMIT:,}"
            " (100 MB). Split the file, compress it, or give a link that the sandbox can fetch."
        )


def _size_of_others(db: Connection, thread: str, name: str) -> int:
    """Return the size of the thread's sources other than `name`. Raise if they are too many."""
    others = sources.c.thread == thread, sources.c.name != name
    size, count = db.execute(select(func.sum(sources.c.size), func.count()).where(*others)).one()
    if count >= MAX_SOURCES:
        raise TooMany(f"A thread has {MAX_SOURCES} sources at most. Send an archive instead.")
    return size or 0


def _save(db: Connection, thread: str, name: str, digest: str, size: int) -> bool:
    """Record an upload in this thread alone, and return whether it replaced other content.

    The replaced source is kept if a message was sent in its time, as a fork from there needs it.
    """
    _require_room(_size_of_others(db, thread, name), size, is_exact=True)
    row = {"name": name, "owner": thread, "digest": digest, "size": size, "created_at": now()}
    same_name = sources.delete().filter_by(thread=thread, name=name)
    old = db.execute(same_name.returning(sources)).first()
    last_said = db.scalar(select(func.max(events.c.at)).filter_by(thread=thread, type="message"))
    if old and last_said and last_said >= old.created_at:
        kept = {key: value for key, value in old._mapping.items() if key in past_sources.c}
        db.execute(past_sources.insert(), kept | {"replaced_at": row["created_at"]})
    # The same content again still replaces the copy in the sandbox.
    db.execute(sources.insert().values(thread=thread, announced=False, needs_placing=True, **row))
    return old is not None and old.digest != digest


def _delete(db: Connection, thread: str, name: str) -> list[str]:
    """Delete every version of a source that the thread has had, from it and from its forks.

    Return the ids of the threads in which one of those versions was the current one.
    """
    owners: set[str] = set()
    for table in (sources, past_sources):
        owners.update(db.scalars(select(table.c.owner).filter_by(thread=thread, name=name)))
    family = select(threads.c.id).filter_by(id=thread).cte(recursive=True)
    family = family.union(select(threads.c.id).where(threads.c.forked_from == family.c.id))

    def removal(table: Table) -> Delete:
        is_inherited = table.c.owner.in_(owners) & table.c.thread.in_(select(family))
        return table.delete().filter_by(name=name).where((table.c.owner == thread) | is_inherited)

    db.execute(removal(past_sources))
    return list(db.scalars(removal(sources).returning(sources.c.thread)))


@dataclass(eq=False)
class _Upload:
    """An upload that is under way. It counts against the thread's limit for other uploads."""

    thread: str
    name: str
    size: int
    """The size that was declared or, if none was, the bytes that have come so far."""


class Sources:
    """The sources of all threads. The database has their names, and the content store the bytes."""

    def __init__(self, database: Database, content: ContentStore) -> None:
        self._database, self.content = database, content
        self._uploads: set[_Upload] = set()

    async def rows(self, thread: Thread) -> dict[str, Row[tuple[object, ...]]]:
        """Return the thread's rows of the table `sources`, by name."""
        query = sources.select().filter_by(thread=thread.id).order_by("name")
        return {row.name: row for row in await self._database.read(query)}

    async def listed(self, thread: Thread) -> list[Source]:
        rows = (await self.rows(thread)).values()
        return [Source(r.name, r.size, f"{FOLDER}/{r.name}", r.created_at) for r in rows]

    async def get(self, thread: Thread, name: str) -> Row[tuple[object, ...]]:
        if not (row := (await self.rows(thread)).get(check_name(name))):
            raise NotFound(f"This thread has no source {name!r}.")
        return row

    async def put(
        self, thread: Thread, name: str, declared: int | None, body: AsyncIterator[bytes]
    ) -> Source:
        """Store `body` as a source, in place of any of that name. `place` then copies it.

        `declared` is the size that the request gave, if any. With it, an upload that is too large
        is refused before its body is read.
        """
        upload = _Upload(thread.id, name, declared or 0)
        used = await self._database.transact(_size_of_others, thread.id, name)

        def require_room() -> None:
            others = (u.size for u in self._uploads if u.thread == thread.id and u.name != name)
            _require_room(used + sum(others), upload.size, is_exact=declared is not None)

        require_room()
        self._uploads.add(upload)
        try:
            with self.content.intake(HOLDER) as intake:  # If this fails, it starts the collector.
                async for piece in body:
                    if declared is None:
                        upload.size += len(piece)
                        require_room()
                    await intake.write(piece)
                digest, size = await intake.end()
                await intake.flush()
                replaced = await self._database.transact(_save, thread.id, name, digest, size)
        finally:
            self._uploads.discard(upload)
        if replaced:
            self.content.collector.run_soon()
        return Source(name, size, f"{FOLDER}/{name}", now())

    async def delete(self, thread: Thread, name: str) -> list[str]:
        """Delete a source from the thread and its forks, but not from the thread it is a fork of.

        Return the ids of the threads that had it, whose sandboxes `place` must bring up to date.
        """
        await self.get(thread, name)
        sharers = await self._database.transact(_delete, thread.id, name)
        self.content.collector.run_soon()
        return sharers

    async def place(self, thread: Thread) -> None:
        """Copy new and changed sources into the sandbox, and remove the copies of deleted ones.

        The other copies are left alone, even if the agent has changed them.
        """
        async with thread.placing:
            if thread.deleted:
                return
            await thread.ensure_sandbox()
            copies = thread.box.files
            rows = await self.rows(thread)
            wanted = {name: row.digest for name, row in rows.items()}
            again = [name for name, row in rows.items() if row.needs_placing]
            placed: dict[str, str] = {}
            with suppress(OSError, ValidationError):
                placed = _LISTING.validate_json(await copies.read(_PLACED, length=1 << 20))
            if wanted == placed and not again:
                return
            for name in placed.keys() - wanted.keys():
                with suppress(FileNotFoundError):
                    await copies.remove(f"{FOLDER}/{name}")
            for name, digest in wanted.items():
                if placed.get(name) != digest or name in again:
                    async with self.content.as_file(digest) as file:
                        await copies.upload(file, f"{FOLDER}/{name}")
            await copies.write(_PLACED, _LISTING.dump_json(wanted))
            copied = sources.update().filter_by(thread=thread.id).where(sources.c.name.in_(again))
            done = copied.values(needs_placing=False)
            async with thread.lock:
                await thread.commit(("changed", {"what": "sources"}), also=[done])

    async def describe(self, thread: Thread, names: list[str]) -> tuple[str, list[images.Prepared]]:
        """Return what tells the model of these attached sources: a text, and the images among them.

        The text has each source's path, and the first few sources' first lines.
        """
        rows = await self.rows(thread) if names else {}
        notes, shown = [], list[images.Prepared]()
        for index, row in enumerate(rows[name] for name in names if name in rows):
            path = f"{FOLDER}/{row.name}"
            note = f"[Attached: {path}]"
            if images.is_image_name(row.name):
                fits = row.size <= images.MAX_FILE and len(shown) < _MAX_IMAGES
                if fits and (image := await self._prepare_image(row.digest)):
                    shown.append(image)
                else:
                    note = f"[Attached: {path}, not shown]"
            elif index < _MAX_PREVIEWS:
                start = await self.content.read(row.digest, _PREVIEW_BYTES + 1)
                note = _preview(start, path) or note
            notes.append(note)
        return "\n".join(notes), shown

    async def _prepare_image(self, digest: str) -> images.Prepared | None:
        return await asyncio.to_thread(images.prepare, await self.content.read(digest))


def _preview(content: bytes, path: str) -> str:
    """Quote a short text whole, or a longer one's first lines. Return "" if `content` is no text.

    That saves the model a call or a guess. The quote stays outside the square brackets, which the
    model takes for the system's words.
    """
    is_whole = len(content) <= _PREVIEW_BYTES
    if not (text := files.text_of(content, is_whole)):
        return ""
    lines = text.splitlines(keepends=True)
    if is_whole and len(lines) <= 4 * _PREVIEW_LINES:
        return f"[Attached: {path}, which holds:]\n{fenced(text)}"
    start = "".join(lines[:_PREVIEW_LINES])
    return f"[Attached: {path}, a long file that begins:]\n{fenced(start)}"
