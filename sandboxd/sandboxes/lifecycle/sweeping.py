"""Removes from the engine what is known to be deleted or unused, and keeps all else.

A container or volume without a record may hold someone's work, as when an older database has been
put back. It is a stray until an operator adopts or removes it.
"""

import asyncio
import logging
from collections.abc import Callable, Iterable
from datetime import UTC, datetime

from sqlalchemy import Executable

from sandboxd.errors import EngineError, NotFound, SandboxdError
from sandboxd.protocol.records import Stray
from sandboxd.storage.tables import removals

from .sandbox import Site

log = logging.getLogger(__name__)

PROJECT_PREFIX = "project-"
_STARTING_SECONDS = 3


def doom(id: str) -> Executable:
    """The statement that lets the sweep remove this id."""
    return removals.insert().prefix_with("OR IGNORE").values(id=id)


class Sweeper:
    def __init__(self, site: Site, in_use: Callable[[str], bool]) -> None:
        self._site, self._runtime, self._in_use = site, site.runtime, in_use
        self._strays: dict[str, Stray] = {}
        self._removing: set[str] = set()

    async def remove(self, id: str, why: str) -> None:
        """For an id that is doomed already. If that fails, a later sweep tries again."""
        if not self._is_unknown(id):
            return
        name = self._runtime.container_name(id)
        self._removing.add(id)
        try:
            await self._runtime.remove(id)
            self._site.mounts.remove_link(id)
            log.info("Removed %s with its files, as %s", name, why)
            self._site.database.write_soon(removals.delete().filter_by(id=id))
        except EngineError as error:
            log.warning("Cannot yet remove %s: %s", name, error)
        finally:
            self._removing.discard(id)

    async def remove_unused(self, id: str) -> None:
        """For a sandbox that never had a thread."""
        try:
            await self._site.database.write(doom(id))
        except SandboxdError as error:  # It can go all the same.
            log.warning("Cannot record a removal: %s", error)
        await self.remove(id, "it was never used")

    async def sweep(self, ids: Iterable[str]) -> None:
        """`ids` are all that the engine has of this daemon's."""
        doomed = sorted(row.id for row in await self._site.database.read(removals.select()))
        for id in doomed:  # A project's files sort last, after the containers that mount them.
            await self.remove(id, "it was deleted")
        unknown = {id for id in ids if id not in doomed and self._is_unknown(id)}
        self._strays = {id: stray for id, stray in self._strays.items() if id in unknown}
        for id in unknown - self._strays.keys():
            await self._examine(id)
        for id in self._site.mounts.link_ids() - unknown:
            if not self._in_use(id):
                self._site.mounts.remove_link(id)

    async def _examine(self, id: str) -> None:
        if found := await self._runtime.describe(id):
            # A guest that has only just been started has not yet marked itself as unused.
            age = (datetime.now(UTC) - found.created_at).total_seconds()
            await asyncio.sleep(min(_STARTING_SECONDS - age, _STARTING_SECONDS))
        is_of_this_state = found and found.link == self._site.mounts.for_engine(id)[1]
        if is_of_this_state:  # The engine looks into no container whose mounts lead nowhere.
            self._site.mounts.link(id).mkdir(exist_ok=True)
        if is_of_this_state and await self._runtime.was_never_used(id):
            await self.remove_unused(id)
        elif found and await self._runtime.describe(id) and self._is_unknown(id):
            name, is_project = self._runtime.container_name(id), id.startswith(PROJECT_PREFIX)
            owner = await self._runtime.owner(id) if is_of_this_state else None
            shape = found.project, found.template
            self._strays[id] = Stray(id, is_project, owner, *shape, found.created_at, name)
            log.warning("%s has no record, and is kept. See `sandboxd strays`.", name)

    def _is_unknown(self, id: str) -> bool:
        return not (self._in_use(id) or id in self._removing)

    def strays(self) -> list[Stray]:
        left = [stray for stray in self._strays.values() if not self._in_use(stray.id)]
        return sorted(left, key=lambda stray: stray.created_at)

    def take_stray(self, id: str) -> Stray:
        """It is no stray until the next sweep, so two callers cannot both have it."""
        if self._in_use(id) or id not in self._strays:
            raise NotFound(f"There is no stray {id!r}. `sandboxd strays ls` lists them.")
        return self._strays.pop(id)

    async def remove_stray(self, id: str, by: str) -> None:
        self.take_stray(id)
        await self._site.database.write(doom(id))
        await self.remove(id, f"{by} asked for that")
