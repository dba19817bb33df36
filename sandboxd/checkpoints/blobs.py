"""Content, stored once under its SHA-256: small pieces in the database, large ones as files."""

import asyncio
import hashlib
import os
import shutil
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import IO

from sqlalchemy import Connection, exists, select

from ..errors import Conflict, Full
from ..store import Store
from ..store.tables import blobs as table
from ..store.tables import entries
from ..tasks import repeat

_INLINE = 64 * 1024
_BATCH_BYTES, _BATCH_ROWS = 4 << 20, 2000
_PIECE = 256 * 1024
_READ_AHEAD = 128
_RESERVE = 1 << 30
_LOST = "A checkpoint's content is missing. Its thread may have been deleted meanwhile."


class Blobs:
    def __init__(self, store: Store, directory: Path) -> None:
        self.store, self._directory = store, directory
        self.incoming = directory / "incoming"
        shutil.rmtree(self.incoming, ignore_errors=True)
        self.incoming.mkdir(parents=True)
        self._pinned: Counter[str] = Counter()
        self._garbage = asyncio.Event()
        self._garbage.set()  # The last daemon may have left some.

    def path(self, digest: str) -> Path:
        return self._directory / digest[:2] / digest

    @contextmanager
    def intake(self) -> Iterator["Intake"]:
        """What is taken in is safe from collection until the block ends."""
        intake = Intake(self, self._pinned)
        try:
            yield intake
        except BaseException:
            self.collect_soon()
            raise
        finally:
            intake.close()

    async def contents(self, digests: list[str]) -> AsyncIterator[AsyncIterator[bytes]]:
        for start in range(0, len(digests), _READ_AHEAD):
            batch = digests[start : start + _READ_AHEAD]
            rows = await self.store.read(table.select().where(table.c.digest.in_(batch)))
            found = {row.digest: row.data for row in rows}
            for digest in batch:
                yield self._pieces(digest, found.get(digest))

    async def _pieces(self, digest: str, data: bytes | None) -> AsyncIterator[bytes]:
        if data is not None:
            if data:
                yield data
            return
        try:
            file = await asyncio.to_thread(self.path(digest).open, "rb")
        except FileNotFoundError:
            raise Conflict(_LOST) from None
        with file:
            while piece := await asyncio.to_thread(file.read, 4 * _PIECE):
                yield piece

    def collect_soon(self) -> None:
        self._garbage.set()

    async def keep_collected(self) -> None:
        await repeat("collect unused content", self._collect_all, 1)

    async def _collect_all(self) -> None:
        """A sixteenth at a time, and for a tenth of the time at most."""
        await self._garbage.wait()
        self._garbage.clear()
        began = time.monotonic()
        try:
            for digit in "0123456789abcdef":
                await self.store.transact(partial(self._collect, digit))
        except Exception:
            self.collect_soon()
            raise
        await asyncio.sleep(10 * (time.monotonic() - began))

    def _collect(self, digit: str, db: Connection) -> None:
        unused = ~exists().where(entries.c.digest == table.c.digest)
        query = select(table.c.digest).where(table.c.digest.between(digit, digit + "g"), unused)
        for digest in db.scalars(query).all():
            if digest in self._pinned:
                continue
            db.execute(table.delete().where(table.c.digest == digest))
            self.path(digest).unlink(missing_ok=True)


class Intake:
    """Takes in one blob after another: `write` its pieces, then `end` it. At last, `flush`."""

    def __init__(self, blobs: Blobs, pinned: Counter[str]) -> None:
        self._blobs, self._pinned = blobs, pinned
        self._mine: set[str] = set()
        self._rows: list[tuple[str, bytes | None]] = []
        self._row_bytes = 0
        self._hash, self._head = hashlib.sha256(), bytearray()
        self._file: IO[bytes] | None = None
        self._size = 0

    def _require_room(self) -> None:
        if shutil.disk_usage(self._blobs.incoming).free < _RESERVE:
            raise Full("The disk that holds the daemon's state has less than 1 GiB free.")

    def write(self, piece: bytes) -> None:
        self._hash.update(piece)
        self._size += len(piece)
        self._head += piece
        if self._size > _INLINE:
            self._require_room()
            self._file = self._file or NamedTemporaryFile(dir=self._blobs.incoming)  # noqa: SIM115
            self._file.write(self._head)
            self._head.clear()

    async def end(self) -> tuple[str, int]:
        """The blob's digest and size."""
        digest, size, file, head = self._hash.hexdigest(), self._size, self._file, self._head
        self._hash, self._head, self._size = hashlib.sha256(), bytearray(), 0
        if digest not in self._mine:
            self._mine.add(digest)
            self._pinned[digest] += 1
            self._rows.append((digest, None if file else bytes(head)))
            self._row_bytes += len(head)
            if file or self._row_bytes > _BATCH_BYTES or len(self._rows) >= _BATCH_ROWS:
                await self.flush()  # The row comes first: collection finds files by their rows.
            if file:
                await asyncio.to_thread(_place, file, self._blobs.path(digest))
        if file:
            file.close()
            self._file = None
        return digest, size

    async def add(self, pieces: Iterable[bytes]) -> tuple[str, int]:
        for piece in pieces:
            self.write(piece)
        return await self.end()

    async def flush(self) -> None:
        rows, self._rows, self._row_bytes = self._rows, [], 0
        if rows:
            self._require_room()
            insert = "INSERT OR IGNORE INTO blobs (digest, data) VALUES (?, ?)"
            await self._blobs.store.transact(lambda db: db.exec_driver_sql(insert, rows))

    def close(self) -> None:
        if self._file:
            self._file.close()
        for digest in self._mine:
            self._pinned[digest] -= 1
            if not self._pinned[digest]:
                del self._pinned[digest]


def _place(file: IO[bytes], path: Path) -> None:
    if not path.exists():
        file.flush()
        os.fsync(file.fileno())
        path.parent.mkdir(exist_ok=True)
        with suppress(FileExistsError):
            os.link(file.name, path)
