"""Removes from the engine what is known to be deleted or unused, and keeps all else.

A container or volume without a record may hold someone's work, as when an older database has been
put back. It is a stray until an operator adopts or removes it.
"""

import asyncio
import logging
from collections.abc import Iterable
from datetime import UTC, datetime

from sqlalchemy import Executable

from sandboxd.errors import EngineError, NotFound, SandboxdError
from sandboxd.protocol.records import Stray
from sandboxd.runtime import Runtime
from sandboxd.storage.database import Database
from sandboxd.storage.tables import removals

from .directory import PROJECT_PREFIX, Directory

log = logging.getLogger(__name__)

_STARTING_SECONDS = 3


def mark_for_removal(id: str) -> Executable:
    """Return the statement that allows the sweeper to remove this id's container and files."""
    return removals.insert().prefix_with("OR IGNORE").values(id=id)


class Sweeper:
    def __init__(self, runtime: Runtime, database: Database, directory: Directory) -> None:
        self._runtime, self._database, self._in_use = runtime, database, directory.uses
        self._strays: dict[str, Stray] = {}
        self._removing: set[str] = set()

    async def remove(self, id: str, why: str) -> None:
        """Remove an id that is marked for removal. If that fails, a later sweep tries again."""
        if not self._is_unknown(id):
            return
        name = self._runtime.container_name(id)
        self._removing.add(id)
        try:
            await self._runtime.remove(id)
            log.info("Removed %s with its files, as %s", name, why)
            self._database.write_soon(removals.delete().filter_by(id=id))
        except EngineError as error:
            log.warning("Cannot yet remove %s: %s", name, error)
        finally:
            self._removing.discard(id)

    async def remove_unused(self, id: str) -> None:
        """Mark and remove a sandbox that never had a thread."""
        try:
            await self._database.write(mark_for_removal(id))
        except SandboxdError as error:  # It can go all the same.
            log.warning("Cannot record a removal: %s", error)
        await self.remove(id, "it was never used")

    async def sweep(self, ids: Iterable[str]) -> None:
        """Finish pending removals, and look for strays among `ids`, all that the runtime has."""
        marked = sorted(row.id for row in await self._database.read(removals.select()))
        for id in marked:  # A project's files sort last, after the containers that mount them.
            await self.remove(id, "it was deleted")
        unknown = {id for id in ids if id not in marked and self._is_unknown(id)}
        self._strays = {id: stray for id, stray in self._strays.items() if id in unknown}
        for id in unknown - self._strays.keys():
            await self._examine(id)
        self._runtime.remove_leftovers(lambda id: id in unknown or self._in_use(id))

    async def _examine(self, id: str) -> None:
        """Remove an id without a record if it was never used, and else list it as a stray."""
        if found := await self._runtime.describe(id):
            # A guest that has only just been started has not yet marked itself as unused.
            age = (datetime.now(UTC) - found.created_at).total_seconds()
            await asyncio.sleep(min(_STARTING_SECONDS - age, _STARTING_SECONDS))
        if found and await self._runtime.was_never_used(id):
            await self.remove_unused(id)
        elif found and await self._runtime.describe(id) and self._is_unknown(id):
            name, is_project = self._runtime.container_name(id), id.startswith(PROJECT_PREFIX)
            details = await self._runtime.owner(id), found.project, found.template
            self._strays[id] = Stray(id, is_project, *details, found.created_at, name)
            log.warning("%s has no record, and is kept. See `sandboxd strays`.", name)

    def _is_unknown(self, id: str) -> bool:
        """Whether no sandbox uses this id, and it is not being removed."""
        return not (self._in_use(id) or id in self._removing)

    def strays(self) -> list[Stray]:
        left = [stray for stray in self._strays.values() if not self._in_use(stray.id)]
        return sorted(left, key=lambda stray: stray.created_at)

    def take_stray(self, id: str) -> Stray:
        """Take a stray off the list until the next sweep, so two callers cannot both have it."""
        if self._in_use(id) or id not in self._strays:
            raise NotFound(f"There is no stray {id!r}. `sandboxd strays ls` lists them.")
        return self._strays.pop(id)

    async def remove_stray(self, id: str, by: str) -> None:
        self.take_stray(id)
        await self._database.write(mark_for_removal(id))
        await self.remove(id, f"{by} asked for that")
