"""Gets a sandbox's guest connected, whatever has become of its container."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto

from sandboxd.config.templates import Template
from sandboxd.errors import SandboxFailed
from sandboxd.runtime import Runtime, Status, Unstartable
from sandboxd.sandboxes.link.link import Link

log = logging.getLogger(__name__)

_START_SECONDS = 60
_REDIAL_SECONDS, _REDIAL_SECONDS_IF_CUT_OFF = 15, 1.5


class Loss(Enum):
    """What was found to be gone when a sandbox had to be started."""

    PROCESSES = auto()
    CONTAINER = auto()
    """The processes are gone, and so are the files outside the working files."""
    EVERYTHING = auto()
    """The container and the working files are gone."""
    PROJECT_FILES = auto()


@dataclass
class Container:
    """One sandbox's container. The sandbox makes sure that only one call here runs at a time."""

    runtime: Runtime
    id: str
    template: Template
    link: Link
    record_loss: Callable[[Loss], Awaitable[None]]
    """Called before a loss is covered up by a start, so that it is told even after a crash."""

    def is_ready(self) -> bool:
        """Whether a guest that runs this daemon's code is connected."""
        is_current = self.link.hello.version == self.runtime.guest_version
        return is_current and self.link.connected.is_set()

    async def is_ready_within(self, seconds: float) -> bool:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self.link.connected.wait()
        return self.is_ready()

    async def make(self) -> None:
        """Make and start the container of a new sandbox, and wait for its guest."""
        await self._create(is_new=True)
        await self.runtime.start(self.id)
        await self.bring_up(was_started=True)

    async def bring_up(self, was_started: bool = False) -> None:
        """Thaw, start or remake the container until its guest is ready. It is started only once."""
        began = time.monotonic()
        while not (was_started and await self.is_ready_within(0.5)):
            status = await self.runtime.status(self.id)
            waited = time.monotonic() - began
            if waited > _START_SECONDS or (was_started and status is not Status.RUNNING):
                output = await self.runtime.last_output(self.id)
                raise SandboxFailed(f"The sandbox did not start. {output}".strip())
            if status is Status.FROZEN:
                await self.runtime.thaw(self.id)
            elif status is not Status.RUNNING:
                await self._restart(status)
                was_started = True
            elif await self.is_ready_within(0.2):
                return
            elif not was_started and self._will_never_be_ready(waited):
                await self.runtime.stop(self.id)

    def _will_never_be_ready(self, waited: float) -> bool:
        """Whether the running guest has an earlier release's code, or cannot reach the daemon."""
        is_cut_off = self.runtime.may_be_cut_off(self.id)
        patience = _REDIAL_SECONDS_IF_CUT_OFF if is_cut_off else _REDIAL_SECONDS
        return self.link.connected.is_set() or waited > patience

    async def _create(self, is_new: bool) -> None:
        if self.template.project and not await self.runtime.has_files(self.template.project):
            await self.record_loss(Loss.PROJECT_FILES)
        await self.runtime.create(self.id, self.template, is_new)

    async def _restart(self, status: Status) -> None:
        if status is Status.MISSING:
            has_files = await self.runtime.has_files(self.id)
            await self.record_loss(Loss.CONTAINER if has_files else Loss.EVERYTHING)
            await self._create(is_new=False)
        else:
            await self.record_loss(Loss.PROCESSES)
        try:
            await self.runtime.start(self.id)
        except Unstartable as error:
            if status is Status.MISSING:
                raise
            name = self.runtime.container_name(self.id)
            log.warning("Replacing a container that cannot start: %s: %s", name, error)
            await self.runtime.discard(self.id)
            await self._restart(Status.MISSING)
