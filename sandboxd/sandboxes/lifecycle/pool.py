"""Started sandboxes that wait for a thread. A sandbox never goes back into the pool."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from sandboxd.tasks import Tasks

from .sandbox import Sandbox

_REFILL_DELAY = 0.05
"""Seconds before a refill. Starting a container would slow down the new thread's first calls."""

Make = Callable[[], Awaitable[Sandbox]]
Discard = Callable[[Sandbox], Coroutine[Any, Any, None]]


class Pool:
    def __init__(self, size: int, make: Make, discard: Discard) -> None:
        self._size, self._make, self._discard = size, make, discard
        self._ready: deque[Sandbox] = deque()
        self._tasks = Tasks()
        self._filling: asyncio.Task[None] | None = None

    def __len__(self) -> int:
        return len(self._ready)

    async def take(self) -> Sandbox:
        self._discard_stopped()
        sandbox = self._ready.popleft() if self._ready else await self._make()
        self.refill()
        return sandbox

    def refill(self) -> None:
        self._discard_stopped()
        if len(self._ready) < self._size and (not self._filling or self._filling.done()):
            self._filling = self._tasks.start("fill the pool", self._fill())

    async def _fill(self) -> None:
        await asyncio.sleep(_REFILL_DELAY)
        while len(self._ready) < self._size:
            self._ready.append(await self._make())

    def _discard_stopped(self) -> None:
        for sandbox in [s for s in self._ready if not s.link.connected.is_set()]:
            self._ready.remove(sandbox)
            self._tasks.start("remove a stopped sandbox from the pool", self._discard(sandbox))

    async def close(self) -> None:
        self._size = 0
        await self._tasks.wait()
        while self._ready:
            self._tasks.start("empty the pool", self._discard(self._ready.pop()))
        await self._tasks.wait()
