"""Removes the content that nothing needs any more."""

import asyncio
import logging
import secrets
import time
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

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
    await asyncio.sleep(min(10 * (time.monotonic() - began), 600))


class Collector:
    def __init__(self, database: Database, packs: Packs, pins: Pins) -> None:
        self._database, self._packs, self._pins = database, packs, pins
        self._holders: dict[str, ContentHolder] = {}
        self._due = asyncio.Event()
        self.lock = asyncio.Lock()
        """While someone else holds it, no blob or pack goes away."""

    async def add_holder(self, holder: ContentHolder) -> None:
        """Begin to collect the blobs that the holder no longer needs. Before this, all stay."""
        name, epochs = holder.name, holder.epochs
        rows = await self._database.read(tables.holders.select().filter_by(name=name))
        last, new = rows[0].epoch if rows else None, secrets.token_hex(8)
        if last and not await holder.database.read(epochs.select().filter_by(epoch=last)):
            await self._set_aside_unknown(holder)
        with suppress(DiskFull):  # The last epoch then goes on.
            forget = epochs.delete().where(epochs.c.epoch != last)
            await holder.database.write(forget, epochs.insert().values(epoch=new))
            note = tables.holders.insert().prefix_with("OR REPLACE").values(name=name, epoch=new)
            await self._database.write(note)
        self._holders[name] = holder
        self.run_soon()  # The last daemon may have left garbage.

    async def _set_aside_unknown(self, holder: ContentHolder) -> None:
        """What an older database does not name stays, as the newer one may be put back."""
        aside = f"{holder.name}, set aside"
        log.warning("The records of %s are older than their content, which is kept.", holder.name)
        for old, new, if_needed in ((aside, holder.name, True), (holder.name, aside, False)):
            async for page in self._claimed(old):
                needed = await holder.needed(page)
                ids = [id for digest, id in page.items() if (digest in needed) == if_needed]
                await self._database.transact(partial(index.hand_over, holder=old, to=new, ids=ids))

    async def _claimed(self, holder: str) -> AsyncIterator[dict[str, int]]:
        """Page by page, the digests of its blobs with their ids."""
        after = 0
        while page := await self._database.transact(
            partial(index.claimed, holder=holder, after=after, limit=_PAGE)
        ):
            after = max(page.values())
            yield page

    def run_soon(self) -> None:
        self._due.set()

    async def keep_running(self) -> None:
        await repeat("collect unused content", self._run_when_due, 1)

    async def _run_when_due(self) -> None:
        """It works for a tenth of the time at most."""
        await self._due.wait()
        self._due.clear()
        began = time.monotonic()
        try:
            async with self.lock:
                began = time.monotonic()  # Waiting for a backup was no work.
                await self._settle_left_packs()
                for holder in list(self._holders.values()):
                    await self._release_claims(holder)
                await self._delete_unused()
                for id, name in (await self._database.transact(index.packs_with_garbage)).items():
                    with suppress(FileNotFoundError):  # A backup names a pack that is lost.
                        await self._replace_pack(id, name)
        except Exception:
            self.run_soon()
            await _rest_after(began)
            raise
        await _rest_after(began)

    async def _settle_left_packs(self) -> None:
        while self._packs.left_pending:
            name = self._packs.left_pending.pop()
            if await self._database.read(tables.packs.select().filter_by(name=name)):
                self._packs.settle(name)
            else:
                self._packs.remove(name)

    async def _release_claims(self, holder: ContentHolder) -> None:
        async for page in self._claimed(holder.name):
            with self._pins.watching() as was_pinned:
                needed = await holder.needed(page)
                spare = {digest: id for digest, id in page.items() if digest not in needed}
                await self._database.transact(
                    partial(self._release, holder.name, spare, was_pinned)
                )

    def _release(
        self, holder: str, spare: dict[str, int], was_pinned: Callable[[str], bool], db: Connection
    ) -> None:
        index.release(db, holder, [id for digest, id in spare.items() if not was_pinned(digest)])

    async def _delete_unused(self) -> None:
        """Newest first, because a large blob is newer than its pieces."""
        before = 1 << 62
        while before:
            with self._pins.watching() as was_pinned:
                before = await self._database.transact(
                    partial(self._delete_page, before, was_pinned)
                )

    def _delete_page(self, before: int, was_pinned: Callable[[str], bool], db: Connection) -> int:
        """Return the id below which the next page begins."""
        unused, lowest = index.unused(db, before, _PAGE)
        if ids := [id for digest, id in unused.items() if not was_pinned(digest)]:
            index.delete(db, ids)
            return before  # Once more, for the pieces of what has just gone.
        return lowest

    async def _replace_pack(self, id: int, name: str) -> None:
        """By one that has only the pieces that are still needed."""
        if places := await self._database.transact(lambda db: index.places_in(db, id)):
            pieces = await asyncio.to_thread(self._packs.read, name, places.values())
            pack = await asyncio.to_thread(self._packs.write, pieces)
            try:
                await self._database.transact(lambda db: index.move_pieces(db, pack, places))
            except Exception:
                self._packs.remove(pack.name)
                raise
            self._packs.settle(pack.name)
        await asyncio.to_thread(self._packs.remove, name)
        await self._database.write(tables.packs.delete().filter_by(id=id))
