"""The files that people give a thread. They are stored once by content, and put in its sandbox."""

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
from sandboxd_agent.storage.tables import events, past_sources, threads
from sandboxd_agent.storage.tables import sources as table

from .characters import check_characters
from .thread import Thread

LIMIT = 100_000_000
MAX_SOURCES = 1000
_MAX_SHOWN, _MAX_PREVIEWS = 20, 5
_PREVIEW_BYTES, _PREVIEW_LINES = 1000, 5
FOLDER = f"{HOME}/sources"
# What a sandbox has been given lies among its files, and so stays true after a restore or a fork.
_PLACED = f"{HOME}/.sources.json"
_LISTING = TypeAdapter(dict[str, str])


def check_name(name: str) -> str:
    name = unicodedata.normalize("NFC", name.strip())
    if name in ("", ".", "..") or "/" in name:
        raise Invalid(f"{name[:80]!r} is no file name: it must be one name, without '/'.")
    check_characters(name)
    if len(name.encode()) > 200:
        raise Invalid(f"The name {name[:80]!r} is longer than 200 bytes.")
    return name


def _require_room(used: int, size: int, known: bool) -> None:
    if used + size > LIMIT:
        raise TooLarge(
            f"This thread has {used:,} bytes of sources, and this upload of"
            f" {'' if known else 'at least '}{size:,} would pass the limit of {LIMIT:,} (100 MB)."
            " Split the file, compress it, or give a link that the sandbox can fetch."
        )


def _used(db: Connection, thread: str, without: str) -> int:
    others = table.c.thread == thread, table.c.name != without
    size, count = db.execute(select(func.sum(table.c.size), func.count()).where(*others)).one()
    if count >= MAX_SOURCES:
        raise TooMany(f"A thread has {MAX_SOURCES} sources at most. Send an archive instead.")
    return size or 0


def _replace(db: Connection, thread: str, name: str, digest: str, size: int) -> None:
    """In this thread alone. The old content stays if a fork from some message would need it."""
    _require_room(_used(db, thread, name), size, True)
    row = {"name": name, "owner": thread, "digest": digest, "size": size, "created_at": now()}
    old = db.execute(table.delete().filter_by(thread=thread, name=name).returning(table)).first()
    last_said = db.scalar(select(func.max(events.c.at)).filter_by(thread=thread, type="message"))
    if old and last_said and last_said >= old.created_at:
        kept = {key: value for key, value in old._mapping.items() if key in past_sources.c}
        db.execute(past_sources.insert(), kept | {"replaced_at": row["created_at"]})
    # The same content again still replaces the copy in the sandbox.
    db.execute(table.insert(), row | {"thread": thread, "announced": False, "needs_placing": True})


def _delete(db: Connection, thread: str, name: str) -> list[str]:
    """Every version that the thread has had, here and in its forks. Returns who had one in use."""
    owners = {
        owner
        for versions in (table, past_sources)
        for owner in db.scalars(select(versions.c.owner).filter_by(thread=thread, name=name))
    }
    family = select(threads.c.id).filter_by(id=thread).cte(recursive=True)
    family = family.union(select(threads.c.id).where(threads.c.forked_from == family.c.id))

    def removal(versions: Table) -> Delete:
        is_inherited = versions.c.owner.in_(owners) & versions.c.thread.in_(select(family))
        return (
            versions.delete()
            .filter_by(name=name)
            .where((versions.c.owner == thread) | is_inherited)
        )

    db.execute(removal(past_sources))
    return list(db.scalars(removal(table).returning(table.c.thread)))


@dataclass(eq=False)
class _Upload:
    thread: str
    name: str
    size: int


class Sources:
    def __init__(self, database: Database, content: ContentStore) -> None:
        self._database, self.content = database, content
        self._uploads: set[_Upload] = set()

    async def rows(self, thread: Thread) -> dict[str, Row[tuple[object, ...]]]:
        rows = await self._database.read(
            table.select().filter_by(thread=thread.id).order_by("name")
        )
        return {row.name: row for row in rows}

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
        upload, size = _Upload(thread.id, name, declared or 0), 0
        used = await self._database.transact(lambda db: _used(db, thread.id, name))

        def check() -> None:
            rivals = (u.size for u in self._uploads if u.thread == thread.id and u.name != name)
            _require_room(used + sum(rivals), upload.size, declared is not None)

        check()
        self._uploads.add(upload)
        try:
            with self.content.intake(HOLDER) as intake:
                async for piece in body:
                    size += len(piece)
                    upload.size = max(upload.size, size)
                    if declared is None:
                        check()
                    await intake.write(piece)
                digest, _ = await intake.end()
                await intake.flush()
                await self._database.transact(
                    lambda db: _replace(db, thread.id, name, digest, size)
                )
        finally:
            self._uploads.discard(upload)
        self.content.collector.run_soon()
        return Source(name, size, f"{FOLDER}/{name}", now())

    async def delete(self, thread: Thread, name: str) -> list[str]:
        """For its forks too, but not for the thread that it is a fork of. Returns who had it."""
        await self.get(thread, name)
        sharers = await self._database.transact(lambda db: _delete(db, thread.id, name))
        self.content.collector.run_soon()
        return sharers

    async def place(self, thread: Thread) -> None:
        """Bring the sandbox's copies up to date. What the agent did to the others stays."""
        async with thread.placing:
            if thread.deleted:
                return
            await thread.ensure_sandbox()
            copies, placed = thread.box.files, dict[str, str]()
            rows = await self.rows(thread)
            wanted = {name: row.digest for name, row in rows.items()}
            again = [name for name, row in rows.items() if row.needs_placing]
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
            done = table.update().filter_by(thread=thread.id).where(table.c.name.in_(again))
            async with thread.lock:
                await thread.commit(
                    ("changed", {"what": "sources"}), also=[done.values(needs_placing=False)]
                )

    async def describe(self, thread: Thread, names: list[str]) -> tuple[str, list[images.Prepared]]:
        """For the model: a note that lists these with their first lines, and the images."""
        rows = await self.rows(thread) if names else {}
        notes, shown = [], list[images.Prepared]()
        for index, row in enumerate(rows[name] for name in names if name in rows):
            path = f"{FOLDER}/{row.name}"
            note = f"[Attached: {path}]"
            if images.is_image_name(row.name):
                fits = row.size <= images.MAX_FILE and len(shown) < _MAX_SHOWN
                if fits and (image := await self._prepared(row.digest)):
                    shown.append(image)
                else:
                    note = f"[Attached: {path}, not shown]"
            elif index < _MAX_PREVIEWS:
                note = (
                    _preview(await self.content.read(row.digest, _PREVIEW_BYTES + 1), path) or note
                )
            notes.append(note)
        return "\n".join(notes), shown

    async def _prepared(self, digest: str) -> images.Prepared | None:
        return await asyncio.to_thread(images.prepare, await self.content.read(digest))


def _preview(content: bytes, path: str) -> str:
    """A short text whole, or a longer one's first lines. That saves the model a call or a guess.

    The text stays outside the square brackets, which the model takes for the system's words.
    """
    is_whole = len(content) <= _PREVIEW_BYTES
    if not (text := files.text_of(content, is_whole)):
        return ""
    lines = text.splitlines(keepends=True)
    if is_whole and len(lines) <= 4 * _PREVIEW_LINES:
        return f"[Attached: {path}, which holds:]\n{fenced(text)}"
    start = "".join(lines[:_PREVIEW_LINES])
    return f"[Attached: {path}, a long file that begins:]\n{fenced(start)}"
