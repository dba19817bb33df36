"""Takes blobs into the content store."""

import asyncio
import hashlib
import shutil
from collections.abc import Iterable
from contextlib import nullcontext

from pyfastcdc import FastCDC
from sqlalchemy import Connection
from zstandard import ZstdCompressor

from sandboxd.errors import Full
from sandboxd.storage.database import Database

from . import index
from .packs import Pack, Packs
from .pins import Pin

MAX_PIECE = 1 << 20
_USUAL_PIECE = 256 << 10
_CUT_AT_BYTES = 4 << 20
_PACK_BYTES, _PACK_PIECES = 8 << 20, 2000


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


class Intake:
    """Stores one blob after another: `write` its bytes, then `end` it. After the last, `flush`."""

    def __init__(
        self, database: Database, packs: Packs, holder: str, pin: Pin, reserve: int
    ) -> None:
        """`reserve` is how many bytes must stay free on the disk."""
        self._database, self._packs, self._holder = database, packs, holder
        self._pin, self._reserve = pin, reserve
        self.taken = 0
        """The size of all blobs that have ended so far, in bytes."""

        # The blob that is being written.
        self._hash, self._size = hashlib.sha256(), 0
        self._uncut = bytearray()
        self._piece_digests: list[str] = []

        # What the next flush stores.
        self._pieces: dict[str, bytes] = {}
        self._piece_bytes = 0
        self._large: list[index.LargeBlob] = []
        self._ended: list[str] = []

    async def write(self, data: bytes) -> None:
        """Add bytes to the current blob."""
        self._size += len(data)
        for start in range(0, len(data), _CUT_AT_BYTES):
            self._uncut += data[start : start + _CUT_AT_BYTES]
            if len(self._uncut) >= _CUT_AT_BYTES:
                await self._cut(is_last=False)

    async def end(self) -> tuple[str, int]:
        """End the current blob, and return its digest and size."""
        size, self._size = self._size, 0
        if size <= MAX_PIECE:
            data, self._uncut = bytes(self._uncut), bytearray()
            await self._add_piece(digest := _digest(data), data)
        else:
            await self._cut(is_last=True)
            self._pin(digest := self._hash.hexdigest())
            self._large.append(index.LargeBlob(digest, size, self._piece_digests))
            self._hash, self._piece_digests = hashlib.sha256(), []
        self._ended.append(digest)
        self.taken += size
        return digest, size

    async def add(self, pieces: Iterable[bytes]) -> tuple[str, int]:
        """Write and end a whole blob, and return its digest and size."""
        for piece in pieces:
            await self.write(piece)
        return await self.end()

    async def _cut(self, is_last: bool) -> None:
        """Cut the buffered bytes into pieces. `is_last` says that the blob has no more."""

        def cut(data: bytearray) -> list[tuple[str, bytes]]:
            chunks = FastCDC(_USUAL_PIECE, max_size=MAX_PIECE).cut_buf(data)
            pieces = [bytes(chunk.data) for chunk in chunks]
            if not is_last:  # Where the last piece ends depends on what is still to come.
                self._uncut += pieces.pop()
            for piece in pieces:
                self._hash.update(piece)
            return [(_digest(piece), piece) for piece in pieces]

        data, self._uncut = self._uncut, bytearray()
        for digest, piece in await asyncio.to_thread(cut, data):
            self._piece_digests.append(digest)
            await self._add_piece(digest, piece)

    async def _add_piece(self, digest: str, piece: bytes) -> None:
        self._pin(digest)
        self._pieces[digest] = piece
        self._piece_bytes += len(piece)
        if self._piece_bytes >= _PACK_BYTES or len(self._pieces) >= _PACK_PIECES:
            await self.flush()

    async def flush(self) -> None:
        """Store all blobs that have ended, and return once they are on disk."""
        pieces, large, ended = self._pieces, self._large, self._ended
        self._pieces, self._large, self._ended, self._piece_bytes = {}, [], [], 0
        if not (pieces or ended):
            return
        known = await self._database.transact(index.sizes, pieces)
        new = {digest: piece for digest, piece in pieces.items() if digest not in known}
        pack = await asyncio.to_thread(self._write_pack, new.values()) if new else None

        def record(db: Connection) -> None:
            if pack:
                index.add_pieces(db, pack, {digest: len(piece) for digest, piece in new.items()})
            for blob in large:
                index.add_large(db, blob)
            index.claim(db, self._holder, ended)

        with self._packs.being_indexed(pack) if pack else nullcontext():
            await self._database.transact(record)

    def _write_pack(self, pieces: Iterable[bytes]) -> Pack:
        if shutil.disk_usage(self._packs.incoming).free < self._reserve:
            raise Full(
                f"The disk that holds the daemon's state has under {self._reserve >> 20} MiB free."
            )
        return self._packs.write(map(ZstdCompressor(level=1).compress, pieces))
