"""Keeps the sandboxes that hold memory within the host's budget, by deep sleep."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from sandboxd.errors import Full, SandboxdError
from sandboxd.protocol.records import State
from sandboxd.tasks import Tasks

from .idling import idle_seconds

if TYPE_CHECKING:
    from .sandbox import Sandbox

log = logging.getLogger(__name__)

_WAIT_SECONDS = 5
_LOOK_SECONDS = 0.02
_SLOW_SECONDS = 0.5  # A sandbox that takes longer to leave is saving large variables.
_RESTING_SECONDS = 0.5  # A job that is working was seen to do so less long ago than this.
_RESIDENT = (State.AWAKE, State.ASLEEP)


class Residency:
    def __init__(self, most: int, memory: int) -> None:
        self._most, self._memory = most, memory
        self.sandboxes: Callable[[], Iterable[Sandbox]] = list
        self._waiting = self._arriving = 0
        self._chosen: dict[Sandbox, float] = {}
        """Those that have been told to leave, and when."""
        self._failed_at: WeakKeyDictionary[Sandbox, float] = WeakKeyDictionary()
        self._choosing = asyncio.Lock()
        self._tasks = Tasks()

    def _residents(self) -> list[Sandbox]:
        return [s for s in self.sandboxes() if s.state in _RESIDENT]

    def _leaving(self) -> list[Sandbox]:
        """One that has left may be waiting for room itself, so nobody must wait for it."""
        return [sandbox for sandbox in self._chosen if sandbox.state in _RESIDENT]

    def _shortage(self, wanted: int, without: Iterable[Sandbox] = ()) -> str | None:
        residents = set(self._residents()).difference(without)
        if len(residents) + self._arriving + wanted > self._most:
            return f"{self._most} sandboxes are resident"
        if sum(sandbox.memory for sandbox in residents) > self._memory:
            return f"its sandboxes hold more than {self._memory >> 20} MiB of memory"
        return None

    @asynccontextmanager
    async def room(self) -> AsyncIterator[None]:
        """For one more, which is resident by the end of the block."""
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
                await self._choose()
            await asyncio.sleep(_LOOK_SECONDS)

    async def _choose(self) -> None:
        """Send away as many as it takes, all at once, and the longest idle first."""
        async with self._choosing:
            for sandbox in sorted(self._residents(), key=lambda sandbox: sandbox.last_used_at):
                if not self._shortage(self._waiting, without=self._leaving()):
                    break
                await self._send_away(sandbox, unused=0)
            for sandbox in sorted(self._residents(), key=lambda sandbox: sandbox.memory):
                if not self._would_end_a_long_wait(sandbox):
                    break
                await self._send_away(sandbox, unused=0)

    def _would_end_a_long_wait(self, sandbox: Sandbox) -> bool:
        """Whether someone waits for a slow one to leave, and this far smaller one would do too."""
        slow_since = time.monotonic() - _SLOW_SECONDS
        quick = [s for s in self._leaving() if self._chosen[s] > slow_since]
        slow = [s.memory for s in self._leaving() if s not in quick]
        if not (self._waiting and slow and self._shortage(self._waiting, without=quick)):
            return False
        return sandbox.memory < min(slow) / 2 and not self._shortage(1, without=[*quick, sandbox])

    async def _send_away(self, sandbox: Sandbox, unused: float) -> None:
        """Unless it is in use or working. This does not wait for it to have left."""
        # Trying one again at once would keep those who wait from ever giving up.
        has_just_failed = time.monotonic() < self._failed_at.get(sandbox, 0) + 2 * _WAIT_SECONDS
        if sandbox.busy or sandbox in self._chosen or has_just_failed:
            return
        if (report := await sandbox.measure()) and (
            not report.since_command
            or (
                report.since_work < _RESTING_SECONDS
                and sandbox.seconds_unused() < sandbox.template.busy_seconds
            )
        ):
            return
        if not sandbox.busy and sandbox not in self._chosen:
            self._chosen[sandbox] = time.monotonic()
            self._tasks.start(f"put {sandbox.thread} away", self._put_away(sandbox, unused))

    async def _put_away(self, sandbox: Sandbox, unused: float) -> None:
        try:
            await sandbox.sleep_if_unused_for(unused, deep=True)
        except SandboxdError as error:
            log.warning("Could not put %s into deep sleep: %s", sandbox.thread, error)
            self._failed_at[sandbox] = time.monotonic()
        finally:
            del self._chosen[sandbox]

    async def tend(self) -> None:
        """Sandboxes grow after they are let in, and templates have times for deep sleep."""
        await asyncio.gather(*(sandbox.measure() for sandbox in self._residents()))
        for sandbox in self._residents():
            due = sandbox.template.deep_sleep_seconds
            if due and sandbox.seconds_unused() >= due and await idle_seconds(sandbox) >= due:
                await self._send_away(sandbox, due)
        if self._shortage(0):
            await self._choose()

    async def close(self) -> None:
        await self._tasks.cancel()
