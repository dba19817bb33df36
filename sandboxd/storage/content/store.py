"""The content store, as its holders use it."""

import asyncio
import hashlib
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import TypeVar

from sqlalchemy import Connection
from zstandard import ZstdDecompressor, ZstdError

from sandboxd.errors import ContentLost
from sandboxd.storage.database import Database

from . import index
from .collector import Collector
from .index import Piece
from .intake import Intake
from .packs import Packs
from .pins import Pins

T = TypeVar("T")

DIRECTORY, INDEX = "content", "index.db"
_DIGESTS_PER_QUERY = 1000
_READ_BYTES = 4 << 20


class ContentStore:
    """Stores and reads blobs. Reading one that is missing or damaged raises `ContentLost`."""

    def __init__(self, directory: Path) -> None:
        self.packs, self.pins = Packs(directory), Pins()
        self._database = Database(directory / INDEX, "sandboxd.storage.content")
        self.collector = Collector(self._database, self.packs, self.pins)

    def close(self) -> None:
        self._database.close()

    @contextmanager
    def intake(self, holder: str, reserve: int = 0) -> Iterator[Intake]:
        """Give an `Intake` that stores blobs for `holder`.

        They stay until the block ends, and then for as long as the holder's database names them.
        `reserve` is how many bytes must stay free on the disk.
        """
        try:
            with self.pins.pinning() as pin:
                yield Intake(self._database, self.packs, holder, pin, reserve)
        except BaseException:
            self.collector.run_soon()
            raise

    async def _look_up(
        self, query: Callable[[Connection, Iterable[str]], dict[str, T]], digests: Iterable[str]
    ) -> dict[str, T]:
        """Run the query on a batch of digests at a time, and return all that it found."""
        wanted = list(digests)
        found: dict[str, T] = {}
        for start in range(0, len(wanted), _DIGESTS_PER_QUERY):
            batch = wanted[start : start + _DIGESTS_PER_QUERY]
            found |= await self._database.transact(query, batch)
        return found

    async def sizes(self, digests: Iterable[str]) -> dict[str, int]:
        """Return the size of each of these blobs that is stored."""
        return await self._look_up(index.sizes, digests)

    async def pieces(self, digests: Iterable[str]) -> dict[str, list[Piece]]:
        """Return the pieces, in order, of each of these blobs that is stored."""
        return await self._look_up(index.pieces, digests)

    async def stored_size(self, digests: Iterable[str]) -> int:
        """Return how many bytes these blobs take on disk together."""
        return await self._database.transact(index.stored_size, digests)

    async def stream(self, digests: Sequence[str]) -> AsyncGenerator[bytes]:
        """Yield the pieces of these blobs, blob after blob. An empty blob is one empty piece."""
        for start in range(0, len(digests), _DIGESTS_PER_QUERY):
            blobs = digests[start : start + _DIGESTS_PER_QUERY]
            made_of = await self.pieces(set(blobs))
            if made_of.keys() != set(blobs):
                raise ContentLost("It is not in the content store's index.")
            for batch in _batches(piece for blob in blobs for piece in made_of[blob]):
                for data in await self._read(batch):
                    yield data

    async def _read(self, digests: list[str]) -> list[bytes]:
        try:
            found = await self._database.transact(index.read, self.packs, digests)
        except FileNotFoundError as error:
            raise ContentLost(f"The file {error.filename} is missing.") from None
        return await asyncio.to_thread(_decompress, digests, found)

    async def require_whole(self, digests: Sequence[str]) -> None:
        """Raise `ContentLost` unless all of these blobs can be read. Each piece is read once."""
        pieces: set[str] = set()
        for start in range(0, len(digests), _DIGESTS_PER_QUERY):
            found = await self.pieces(batch := digests[start : start + _DIGESTS_PER_QUERY])
            pieces |= {piece.digest for each in found.values() for piece in each}
            pieces |= set(batch) - found.keys()
        async for _ in self.stream(list(pieces)):
            pass

    async def damaged(self, digests: Iterable[str]) -> set[str]:
        """Return those of the digests whose blobs cannot be read whole."""
        found = set()
        for digest in digests:
            try:
                await self.require_whole([digest])
            except ContentLost:
                found.add(digest)
        return found

    async def read(self, digest: str, most: int | None = None) -> bytes:
        """Return the whole blob, or its first `most` bytes."""
        data = bytearray()
        async for piece in self.stream([digest]):
            data += piece
            if most is not None and len(data) >= most:
                break
        return bytes(data[:most])

    @asynccontextmanager
    async def as_file(self, digest: str) -> AsyncIterator[Path]:
        """Give the path of a copy of the blob, which is removed when the block ends."""
        with NamedTemporaryFile(dir=self.packs.incoming) as file:
            async for piece in self.stream([digest]):
                await asyncio.to_thread(file.write, piece)
            file.flush()
            yield Path(file.name)


def _batches(pieces: Iterable[Piece]) -> Iterator[list[str]]:
    """Group the pieces' digests, so that about `_READ_BYTES` are read at a time."""
    batch, size = list[str](), 0
    for piece in pieces:
        batch.append(piece.digest)
        size += piece.size
        if size >= _READ_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _decompress(digests: list[str], compressed: dict[str, bytes]) -> list[bytes]:
    """Return the pieces with these digests, each checked against its digest."""
    decompressor, pieces = ZstdDecompressor(), []
    for digest in digests:
        try:
            pieces.append(decompressor.decompress(compressed[digest]))
        except (KeyError, ZstdError):
            raise ContentLost(f"The piece {digest} is missing or damaged.") from None
        if hashlib.sha256(pieces[-1]).hexdigest() != digest:
            raise ContentLost(f"The piece {digest} is damaged.")
    return pieces
