"""Counts the calls that are using a sandbox, and times how long it has gone without one."""

import asyncio
import time
from contextlib import suppress


class Activity:
    def __init__(self) -> None:
        self.calls = 0
        self._no_calls = asyncio.Event()
        self._unused_since = time.monotonic()

    def begin_call(self) -> None:
        self.calls += 1
        self._no_calls.clear()

    def end_call(self) -> None:
        self.calls -= 1
        if not self.calls:
            self._no_calls.set()

    def restart_clock(self) -> None:
        self._unused_since = time.monotonic()

    def seconds_unused(self) -> float:
        return 0 if self.calls else time.monotonic() - self._unused_since

    async def wait_for_calls(self, seconds: float) -> None:
        """Wait until no call is under way, but no longer than this."""
        if self.calls:
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await self._no_calls.wait()
