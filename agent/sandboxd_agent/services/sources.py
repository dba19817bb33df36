"""Use cases for sources: the files that people give a thread."""

import logging
from collections.abc import AsyncIterator
from dataclasses import dataclass

from sandboxd.access.caller import Caller, takes
from sandboxd.errors import SandboxdError
from sandboxd.protocol.records import Page, Role
from sandboxd_agent.records import Source
from sandboxd_agent.threads.registry import Threads
from sandboxd_agent.threads.sources import Sources, check_name

from .outputs import Download
from .threads import ThreadId

log = logging.getLogger(__name__)


@dataclass
class SourceService:
    threads: Threads
    sources: Sources

    @takes(Role.VIEWER)
    async def list_sources(self, caller: Caller, id: ThreadId) -> Page[Source]:
        return Page(await self.sources.listed(await self.threads.get(caller.workspace, id)))

    @takes(Role.RUNNER)
    async def upload_source(
        self, caller: Caller, id: str, name: str, content: AsyncIterator[bytes], size: int | None
    ) -> Source:
        """Add or replace a source. A thread's sources may total 100,000,000 bytes."""
        thread = await self.threads.get(caller.workspace, id)
        source = await self.sources.put(thread, check_name(name), size, content)
        await self._update_sandbox(caller.workspace, id)
        return source

    @takes(Role.VIEWER)
    async def download_source(self, caller: Caller, id: ThreadId, name: str) -> Download:
        found = await self.sources.get(await self.threads.get(caller.workspace, id), name)
        content = self.sources.content.stream([found.digest])
        return Download(name, "application/octet-stream", found.size, content)

    @takes(Role.RUNNER)
    async def delete_source(self, caller: Caller, id: ThreadId, name: str) -> None:
        """Delete a source from the thread, and from its forks that share it."""
        thread = await self.threads.get(caller.workspace, id)
        for sharer in await self.sources.delete(thread, check_name(name)):
            await self._update_sandbox(caller.workspace, sharer)

    async def _update_sandbox(self, workspace: str, id: str) -> None:
        """Try to update the sandbox's copies of the sources. If it fails, the next run does it."""
        try:
            await self.sources.place(await self.threads.get(workspace, id))
        except (SandboxdError, OSError) as error:
            log.warning("The sources of %s are not yet in its sandbox: %r", id, str(error))
