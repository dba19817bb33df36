"""Removes the content that nothing needs any more."""

import asyncio
import logging
import secrets
import time
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass

from sqlalchemy import Column, Connection, Table, select, union

from sandboxd.errors import DiskFull
from sandboxd.storage.database import Database
from sandboxd.tasks import repeat

from . import index, tables
from .packs import Packs
from .pins import Pins

log = logging.getLogger(__name__)

_PAGE = 2000


@dataclass(frozen=True)
class ContentHolder:
    """A part of the program that stores blobs, and keeps their digests in its own database."""

    name: str
    database: Database
    digest_columns: list[Column[str]]
    """The holder needs a blob for as long as one of these columns has its digest."""
    epochs: Table
    """A table in `database` for the collector's use. See `holders` in tables.py."""

    async def needed(self, digests: Iterable[str]) -> set[str]:
        """Return those of the digests that the holder still needs."""
        among = list(digests)
        query = union(*(select(column).where(column.in_(among)) for column in self.digest_columns))
        return {digest for (digest,) in await self.database.read(query)}


async def _rest_after(began: float) -> None:
    """Sleep for ten times as long as the work since `began` took, up to ten minutes."""
    await asyncio.sleep(min(10 * (time.monotonic() - began), 600))


def _release(
    db: Connection, holder: str, spare: dict[str, int], was_pinned: Callable[[str], bool]
) -> None:
    """Release the holder's claims on the spare blobs, given by digest and id, unless pinned."""
    index.release(db, holder, [id for digest, id in spare.items() if not was_pinned(digest)])


def _delete_page(db: Connection, before: int, was_pinned: Callable[[str], bool]) -> int:
    """Delete the unused blobs in the page below the id `before`. Return the next `before`."""
    unused, lowest = index.unused(db, before, _PAGE)
    if ids := [id for digest, id in unused.items() if not was_pinned(digest)]:
        index.delete(db, ids)
        return before  # The same page again, because the pieces of those may be unused now.
    return lowest


class Collector:
    """Works in the background, whenever `run_soon` says that there may be garbage.

    It releases the claims that holders no longer need, deletes the blobs that have no claim, and
    writes their packs again without them.
    """

    def __init__(self, database: Database, packs: Packs, pins: Pins) -> None:
        self._database, self._packs, self._pins = database, packs, pins
        self._holders: dict[str, ContentHolder] = {}
        self._due = asyncio.Event()
        self.lock = asyncio.Lock()
        """No blob or pack is removed while someone else, such as a backup, holds this lock."""

    async def add_holder(self, holder: ContentHolder) -> None:
        """Begin to collect the blobs that the holder no longer needs. Before this, all stay."""
        name, epochs = holder.name, holder.epochs
        rows = await self._database.read(tables.holders.select().filter_by(name=name))
        last = rows[0].epoch if rows else None
        if last and not await holder.database.read(epochs.select().filter_by(epoch=last)):
            await self._set_aside_unknown(holder)
        with suppress(DiskFull):  # On a full disk, the last epoch goes on.
            new = secrets.token_hex(8)
            forget = epochs.delete().where(epochs.c.epoch != last)
            await holder.database.write(forget, epochs.insert().values(epoch=new))
            note = tables.holders.insert().prefix_with("OR REPLACE").values(name=name, epoch=new)
            await self._database.write(note)
        self._holders[name] = holder
        self.run_soon()  # The last daemon may have left garbage.

    async def _set_aside_unknown(self, holder: ContentHolder) -> None:
        """Keep the blobs that the holder's database does not name, because it is an older one.

        The newer database may be put back. So their claims move to a holder that is never
        collected, and those set aside earlier move back if this database names them.
        """
        aside = f"{holder.name}, set aside"
        log.warning(
            "The database of the %s is older than the stored content, which is kept.", holder.name
        )
        for old, new, if_needed in ((aside, holder.name, True), (holder.name, aside, False)):
            async for page in self._claimed(old):
                needed = await holder.needed(page)
                ids = [id for digest, id in page.items() if (digest in needed) == if_needed]
                await self._database.transact(index.hand_over, old, new, ids)

    async def _claimed(self, holder: str) -> AsyncIterator[dict[str, int]]:
        """Yield the digests and ids of the holder's blobs, a page at a time."""
        after = 0
        while page := await self._database.transact(index.claimed, holder, after, _PAGE):
            after = max(page.values())
            yield page

    def run_soon(self) -> None:
        self._due.set()

    async def keep_running(self) -> None:
        await repeat("collect unused content", self._run_when_due, 1)

    async def _run_when_due(self) -> None:
        """Wait for `run_soon`, collect once, and rest, so as to work about a tenth of the time."""
        await self._due.wait()
        self._due.clear()
        began = time.monotonic()
        try:
            async with self.lock:
                began = time.monotonic()  # The wait for a backup's lock does not count as work.
                await self._settle_left_packs()
                for holder in list(self._holders.values()):
                    await self._release_claims(holder)
                await self._delete_unused()
                for id, name in (await self._database.transact(index.packs_with_garbage)).items():
                    with suppress(FileNotFoundError):  # The next backup reports the lost pack.
                        await self._replace_pack(id, name)
        except Exception:
            self.run_soon()
            await _rest_after(began)
            raise
        await _rest_after(began)

    async def _settle_left_packs(self) -> None:
        """Remove the packs that the last daemon wrote but did not record in the index."""
        while self._packs.left_pending:
            name = self._packs.left_pending.pop()
            if await self._database.read(tables.packs.select().filter_by(name=name)):
                self._packs.settle(name)
            else:
                self._packs.remove(name)

    async def _release_claims(self, holder: ContentHolder) -> None:
        """Release the holder's claims on the blobs that its database no longer names."""
        async for page in self._claimed(holder.name):
            with self._pins.watching() as was_pinned:
                needed = await holder.needed(page)
                spare = {digest: id for digest, id in page.items() if digest not in needed}
                await self._database.transact(_release, holder.name, spare, was_pinned)

    async def _delete_unused(self) -> None:
        """Delete the unused blobs, newest first, because a large blob is newer than its pieces."""
        before = 1 << 62
        while before:
            with self._pins.watching() as was_pinned:
                before = await self._database.transact(_delete_page, before, was_pinned)

    async def _replace_pack(self, id: int, name: str) -> None:
        """Replace a pack by one that has only the pieces which are still needed, if any are."""
        if places := await self._database.transact(index.places_in, id):
            pieces = await asyncio.to_thread(self._packs.read, name, places.values())
            pack = await asyncio.to_thread(self._packs.write, pieces)
            with self._packs.being_indexed(pack):
                await self._database.transact(index.move_pieces, pack, places)
        await asyncio.to_thread(self._packs.remove, name)
        await self._database.write(tables.packs.delete().filter_by(id=id))
