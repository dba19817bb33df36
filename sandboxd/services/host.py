"""Use cases for the daemon as a whole: backups, strays, health and metrics.

A stray is a sandbox, or a project's files, that this daemon made but has no record of.
"""

import asyncio
from collections import Counter
from collections.abc import AsyncGenerator, AsyncIterator
from dataclasses import dataclass
from typing import Annotated

from prometheus_client import Gauge, generate_latest
from pydantic import Field

from sandboxd.access.caller import Caller, takes
from sandboxd.backup.saving import save_all
from sandboxd.backup.sending import BackupSender
from sandboxd.egress.approvals.questions import Questions
from sandboxd.errors import TooLarge
from sandboxd.protocol.records import ID_PATTERN, Page, Role, SandboxInfo, Saved, State, Stray
from sandboxd.sandboxes.checkpoints.keeper import Checkpoints
from sandboxd.sandboxes.lifecycle.manager import Sandboxes

from .inputs import Document

StrayId = Annotated[str, Field(max_length=100)]
_MAX_PACK_LIST = 256 << 20
_OTHERS = "The other workspaces were left out. Saving them takes an admin of the default workspace."

_SANDBOXES = Gauge("sandboxd_sandboxes", "Sandboxes.", ["state"])
_POOL = Gauge("sandboxd_pool", "Started containers that wait to be used.", ["template"])
_MEMORY = Gauge("sandboxd_resident_memory_bytes", "What resident sandboxes hold.")
_TASKS = Gauge("sandboxd_tasks", "Tasks on the event loop.")
_QUESTIONS = Gauge("sandboxd_questions", "Questions that wait for a person.")


class Adoption(Document):
    thread: str = Field(pattern=f"^{ID_PATTERN}$", description="An id that no sandbox has.")


@dataclass
class HostService:
    sandboxes: Sandboxes
    checkpoints: Checkpoints
    questions: Questions
    backup: BackupSender

    @takes(Role.RUNNER)
    async def save_everything(self, caller: Caller) -> AsyncGenerator[Saved]:
        """Take a full checkpoint of every sandbox, and save every project. One event for each.

        Only an admin of the default workspace saves more than their own workspace.
        """
        directory = self.sandboxes.directory
        everyone = list(directory.all())
        chosen = everyone if caller.is_host_admin() else directory.in_workspace(caller.workspace)

        async def events() -> AsyncGenerator[Saved]:
            async for saved in save_all(directory, self.checkpoints, chosen):
                yield saved
            if len(chosen) < len(everyone):
                yield Saved("*", "*", False, None, [], _OTHERS)

        return events()

    @takes(Role.ADMIN)
    async def check_backup(
        self, caller: Caller, daemon: str | None = None, records: str = ""
    ) -> None:
        """Check that the caller may make a backup, and may replace the one that the query names.

        `daemon` and `records` come from that backup's manifest: the id of the daemon that made it,
        and the name of its copy of the databases.
        """
        caller.require_first_token("make backups, as a backup holds that token")
        if daemon:
            await self.backup.require_successor(daemon, records)

    @takes(Role.ADMIN)
    async def send_state(
        self, caller: Caller, content: AsyncIterator[bytes]
    ) -> AsyncGenerator[bytes]:
        """Stream the state for `sandboxd backup`. The body names the packs that it has already."""
        await self.check_backup(caller)
        names = bytearray()
        async for piece in content:
            names += piece
            if len(names) > _MAX_PACK_LIST:
                raise TooLarge(f"The list of packs may be {_MAX_PACK_LIST >> 20} MiB at most.")
        return self.backup.stream(set(names.decode(errors="replace").split()))

    @takes(Role.ADMIN)
    async def list_strays(self, caller: Caller) -> Page[Stray]:
        """List the sandboxes and projects that this daemon has no record of, oldest first."""
        caller.require_host_admin("see strays")
        await self.sandboxes.reconcile()
        return Page(self.sandboxes.sweeper.strays())

    @takes(Role.ADMIN)
    async def adopt_stray(self, caller: Caller, id: StrayId, body: Adoption) -> SandboxInfo:
        """Give a stray to a thread in the caller's workspace, with the policy `offline`."""
        caller.require_host_admin("adopt a stray")
        await self.sandboxes.reconcile()
        return (await self.sandboxes.adopt(caller, id, body.thread)).info()

    @takes(Role.ADMIN)
    async def remove_stray(self, caller: Caller, id: StrayId) -> None:
        """Remove a stray with its files."""
        caller.require_host_admin("remove a stray")
        await self.sandboxes.reconcile()
        await self.sandboxes.sweeper.remove_stray(id, caller.member)

    async def health(self) -> dict[str, str | int]:
        """Say that the daemon is up, and how many sandboxes are in its pools. Anyone may ask."""
        return {"status": "ok", "pool": sum(map(len, self.sandboxes.pools.values()))}

    @takes(Role.ADMIN)
    async def read_metrics(self, caller: Caller) -> str:
        """Return the metrics for Prometheus. They cover all workspaces, and name no thread."""
        caller.require_host_admin("read the host's metrics")
        sandboxes = self.sandboxes.directory.all()
        counts = Counter(sandbox.state for sandbox in sandboxes)
        for state in (State.AWAKE, State.ASLEEP, State.DEEP_ASLEEP):
            _SANDBOXES.labels(state).set(counts[state])
        for name, pool in self.sandboxes.pools.items():
            _POOL.labels(name).set(len(pool))
        _MEMORY.set(sum(s.memory for s in sandboxes if s.state is not State.DEEP_ASLEEP))
        _QUESTIONS.set(len(self.questions.all()))
        _TASKS.set(len(asyncio.all_tasks()))
        return generate_latest().decode()
