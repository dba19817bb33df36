"""The files that people give a thread. They are stored once by content, and put in its sandbox."""

import asyncio
import hashlib
import os
import shutil
import unicodedata
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import NamedTemporaryFile

from pydantic import TypeAdapter, ValidationError
from sqlalchemy import Connection, Row, func, select

from sandboxd.agent_records import Source
from sandboxd.errors import Invalid, NotFound, TooLarge, TooMany
from sandboxd.guest import HOME
from sandboxd.store import Store
from sandboxd.toolkit import files, images
from sandboxd.toolkit.text import fenced

from .names import check_characters
from .store.tables import sources as table
from .thread import Thread, now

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


def _require_room(used: int, size: int, known: bool, whose: str = "This thread") -> None:
    if used + size > LIMIT:
        raise TooLarge(
            f"{whose} has {used:,} bytes of sources, and this upload of"
            f" {'' if known else 'at least '}{size:,} would pass the limit of {LIMIT:,} (100 MB)."
            " Split the file, compress it, or give a link that the sandbox can fetch."
        )


def _used(db: Connection, thread: str, without: str) -> int:
    others = table.c.thread == thread, table.c.name != without
    size, count = db.execute(select(func.sum(table.c.size), func.count()).where(*others)).one()
    if count >= MAX_SOURCES:
        raise TooMany(f"A thread has {MAX_SOURCES} sources at most. Send an archive instead.")
    return size or 0


@dataclass(eq=False)
class _Upload:
    thread: str
    name: str
    size: int


class Sources:
    def __init__(self, store: Store, directory: Path) -> None:
        self._store, self._directory = store, directory
        self._incoming = directory / "incoming"
        shutil.rmtree(self._incoming, ignore_errors=True)
        self._incoming.mkdir(parents=True)
        self._uploads: set[_Upload] = set()

    async def rows(self, thread: Thread) -> dict[str, Row[tuple[object, ...]]]:
        rows = await self._store.read(table.select().filter_by(thread=thread.id).order_by("name"))
        return {row.name: row for row in rows}

    async def listed(self, thread: Thread) -> list[Source]:
        rows = (await self.rows(thread)).values()
        return [Source(r.name, r.size, f"{FOLDER}/{r.name}", r.created_at) for r in rows]

    async def path(self, thread: Thread, name: str) -> Path:
        if not (row := (await self.rows(thread)).get(check_name(name))):
            raise NotFound(f"This thread has no source {name!r}.")
        return self._directory / str(row.digest)

    async def put(
        self, thread: Thread, name: str, declared: int | None, body: AsyncIterator[bytes]
    ) -> tuple[Source, list[str]]:
        """And the threads whose sources changed."""
        upload, digest, size = _Upload(thread.id, name, declared or 0), hashlib.sha256(), 0
        used = await self._store.transact(lambda db: _used(db, thread.id, name))

        def check() -> None:
            rivals = (u.size for u in self._uploads if u.thread == thread.id and u.name != name)
            _require_room(used + sum(rivals), upload.size, declared is not None)

        check()
        self._uploads.add(upload)
        try:
            with NamedTemporaryFile(dir=self._incoming) as file:
                async for piece in body:
                    size += len(piece)
                    upload.size = max(upload.size, size)
                    if declared is None:
                        check()
                    digest.update(piece)
                    file.write(piece)
                file.flush()
                await asyncio.to_thread(os.fsync, file.fileno())
                saved = {"digest": digest.hexdigest(), "size": size}
                sharers = await self._store.transact(
                    lambda db: self._add(db, upload, file.name, saved)
                )
                return Source(name, size, f"{FOLDER}/{name}", now()), sharers
        finally:
            self._uploads.discard(upload)

    def _add(
        self, db: Connection, upload: _Upload, file: str, saved: dict[str, object]
    ) -> list[str]:
        mine = table.c.name == upload.name, table.c.owner == upload.thread
        sharers = list({upload.thread, *db.scalars(select(table.c.thread).where(*mine))})
        for thread in sharers:
            whose = "This thread" if thread == upload.thread else f"The fork {thread}"
            _require_room(_used(db, thread, upload.name), upload.size, True, whose)
        db.execute(table.delete().where(table.c.thread.in_(sharers), table.c.name == upload.name))
        row = {"name": upload.name, "owner": upload.thread, "announced": False, "created_at": now()}
        for thread in sharers:  # The same content again still replaces the uploader's own copy.
            own = {"thread": thread, "needs_placing": thread == upload.thread}
            db.execute(table.insert(), row | saved | own)
        with suppress(FileExistsError):
            os.link(file, self._directory / str(saved["digest"]))
        return sharers

    async def delete(self, thread: Thread, name: str) -> list[str]:
        """For the forks that share it too. A fork's deletion leaves the original alone."""
        await self.path(thread, name)
        shared = (table.c.owner == thread.id) | (table.c.thread == thread.id)
        removal = table.delete().where(table.c.name == name, shared).returning(table.c.thread)
        return [row.thread for row in await self._store.read(removal)]

    async def collect(self) -> None:
        """On the store's thread, so that no upload can come between."""

        def sweep(db: Connection) -> None:
            wanted = {self._incoming.name, *db.scalars(select(table.c.digest))}
            for name in set(os.listdir(self._directory)) - wanted:
                (self._directory / name).unlink()

        await self._store.transact(sweep)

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
                    await copies.upload(self._directory / digest, f"{FOLDER}/{name}")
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
            file, path = self._directory / row.digest, f"{FOLDER}/{row.name}"
            note = f"[Attached: {path}]"
            if images.is_image_name(row.name):
                fits = row.size <= images.MAX_FILE and len(shown) < _MAX_SHOWN
                if fits and (image := await asyncio.to_thread(_prepared, file)):
                    shown.append(image)
                else:
                    note = f"[Attached: {path}, not shown]"
            elif index < _MAX_PREVIEWS:
                note = await asyncio.to_thread(_preview, file, path) or note
            notes.append(note)
        return "\n".join(notes), shown


def _prepared(file: Path) -> images.Prepared | None:
    return images.prepare(file.read_bytes())


def _preview(file: Path, path: str) -> str:
    """A short text whole, or a longer one's first lines. That saves the model a call or a guess.

    The text stays outside the square brackets, which the model takes for the system's words.
    """
    with file.open("rb") as opened:
        content = opened.read(_PREVIEW_BYTES + 1)
    is_whole = len(content) <= _PREVIEW_BYTES
    if not (text := files.text_of(content, is_whole)):
        return ""
    lines = text.splitlines(keepends=True)
    if is_whole and len(lines) <= 4 * _PREVIEW_LINES:
        return f"[Attached: {path}, which holds:]\n{fenced(text)}"
    start = "".join(lines[:_PREVIEW_LINES])
    return f"[Attached: {path}, a long file that begins:]\n{fenced(start)}"
