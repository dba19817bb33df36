"""Keeps the resident sandboxes, those that hold memory, within the host's limits.

When there are too many, or they hold too much, the longest idle are evicted: put into deep sleep.
"""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from weakref import WeakKeyDictionary

from sandboxd.errors import Full, SandboxdError
from sandboxd.protocol.records import State
from sandboxd.tasks import Tasks

from .directory import Directory
from .idling import idle_seconds
from .sandbox import Sandbox

log = logging.getLogger(__name__)

_WAIT_SECONDS = 5
_LOOK_SECONDS = 0.02
_SLOW_SECONDS = 0.5  # An eviction that takes longer is saving large variables.
_RESTING_SECONDS = 0.5  # A job counts as working if it last worked less long ago than this.
_RESIDENT = (State.AWAKE, State.ASLEEP)


class Residency:
    def __init__(self, directory: Directory, max_count: int, max_memory: int) -> None:
        self._directory, self._max_count, self._max_memory = directory, max_count, max_memory
        self._waiting = self._arriving = 0
        """How many callers wait for room, and how many have room and are starting a sandbox."""
        self._evicted_at: dict[Sandbox, float] = {}
        """The sandboxes that are being evicted, and when that began."""
        self._failed_at: WeakKeyDictionary[Sandbox, float] = WeakKeyDictionary()
        self._choosing = asyncio.Lock()
        self._tasks = Tasks()

    def _residents(self) -> list[Sandbox]:
        return [s for s in self._directory.all() if s.state in _RESIDENT]

    def _leaving(self) -> list[Sandbox]:
        """Return the evicted sandboxes that still hold memory, which is worth waiting for.

        One that has stopped may be waiting for room itself, so nobody must wait for that one.
        """
        return [sandbox for sandbox in self._evicted_at if sandbox.state in _RESIDENT]

    def _shortage(self, wanted: int, without: Iterable[Sandbox] = ()) -> str | None:
        """Say which limit leaves no room for `wanted` more sandboxes, once those `without` go."""
        residents = set(self._residents()).difference(without)
        if len(residents) + self._arriving + wanted > self._max_count:
            return f"{self._max_count} sandboxes are resident"
        if sum(sandbox.memory for sandbox in residents) > self._max_memory:
            return f"its sandboxes hold more than {self._max_memory >> 20} MiB of memory"
        return None

    @asynccontextmanager
    async def make_room(self) -> AsyncIterator[None]:
        """Wait for room for one more sandbox, and keep it free while the block starts that one."""
        self._waiting += 1
        try:
            await self._wait_for_room()
        finally:
            self._waiting -= 1
        self._arriving += 1
        try:
            yield
        finally:
            self._arriving -= 1

    async def _wait_for_room(self) -> None:
        deadline = time.monotonic() + _WAIT_SECONDS
        while shortage := self._shortage(1):
            if self._leaving():
                deadline = time.monotonic() + _WAIT_SECONDS
            elif time.monotonic() > deadline:
                raise Full(f"The host is full: {shortage}, and all are in use. Try again soon.")
            if not self._choosing.locked():
                await self._evict_enough()
            await asyncio.sleep(_LOOK_SECONDS)

    async def _evict_enough(self) -> None:
        """Evict as many sandboxes as it takes, all at once, and the longest idle first."""
        async with self._choosing:
            for sandbox in sorted(self._residents(), key=lambda sandbox: sandbox.last_used_at):
                if not self._shortage(self._waiting, without=self._leaving()):
                    break
                await self._evict(sandbox, unused=0)
            for sandbox in sorted(self._residents(), key=lambda sandbox: sandbox.memory):
                if not self._would_end_a_long_wait(sandbox):
                    break
                await self._evict(sandbox, unused=0)

    def _would_end_a_long_wait(self, sandbox: Sandbox) -> bool:
        """Whether a caller waits for a slow eviction, and this far smaller sandbox would do."""
        slow_since = time.monotonic() - _SLOW_SECONDS
        quick = [s for s in self._leaving() if self._evicted_at[s] > slow_since]
        slow = [s.memory for s in self._leaving() if s not in quick]
        if not (self._waiting and slow and self._shortage(self._waiting, without=quick)):
            return False
        return sandbox.memory < min(slow) / 2 and not self._shortage(1, without=[*quick, sandbox])

    async def _evict(self, sandbox: Sandbox, unused: float) -> None:
        """Start to evict a sandbox, unless it is in use or working. This does not wait for it."""
        # If a failed eviction were tried again at once, callers would wait for it for ever.
        has_just_failed = time.monotonic() < self._failed_at.get(sandbox, 0) + 2 * _WAIT_SECONDS
        if sandbox.busy or sandbox in self._evicted_at or has_just_failed:
            return
        if (report := await sandbox.measure()) and (
            not report.since_command
            or (
                report.since_work < _RESTING_SECONDS
                and sandbox.activity.seconds_unused() < sandbox.template.busy_seconds
            )
        ):
            return
        if not sandbox.busy and sandbox not in self._evicted_at:
            self._evicted_at[sandbox] = time.monotonic()
            self._tasks.start(f"evict {sandbox.thread}", self._put_into_deep_sleep(sandbox, unused))

    async def _put_into_deep_sleep(self, sandbox: Sandbox, unused: float) -> None:
        try:
            await sandbox.sleep_if_unused_for(unused, deep=True)
        except SandboxdError as error:
            log.warning("Could not put %s into deep sleep: %s", sandbox.thread, error)
            self._failed_at[sandbox] = time.monotonic()
        finally:
            del self._evicted_at[sandbox]

    async def evict_overdue(self) -> None:
        """Evict what is past its template's time for deep sleep, or has outgrown the limits."""
        await asyncio.gather(*(sandbox.measure() for sandbox in self._residents()))
        for sandbox in self._residents():
            due = sandbox.template.deep_sleep_seconds
            unused = sandbox.activity.seconds_unused()
            if due and unused >= due and await idle_seconds(sandbox) >= due:
                await self._evict(sandbox, due)
        if self._shortage(0):
            await self._evict_enough()

    async def close(self) -> None:
        await self._tasks.cancel()
