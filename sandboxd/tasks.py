"""Background tasks, each with a name and an owner, and a way for them to wait for news."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from typing import Any, TypeVar

from .errors import SandboxdError, out_of_room

log = logging.getLogger(__name__)
T = TypeVar("T")


class Tasks:
    """Unlike a TaskGroup, one that fails is logged and leaves the others running."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[Any]] = set()

    def __len__(self) -> int:
        return len(self._tasks)

    def start(self, name: str, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work, name=name)
        self._tasks.add(task)
        task.add_done_callback(self._done)
        return task

    def _done(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            unexpected = None if isinstance(error, SandboxdError) or out_of_room(error) else error
            log.error("Could not %s: %s", task.get_name(), error, exc_info=unexpected)

    async def wait(self) -> None:
        while self._tasks:
            await asyncio.wait(self._tasks)

    async def cancel(self) -> None:
        for task in self._tasks:
            task.cancel()
        await self.wait()


async def repeat(name: str, work: Callable[[], Awaitable[object]], interval: float) -> None:
    """For ever. A failure is logged once for as long as it lasts."""
    complaint = None
    while True:
        try:
            await work()
            complaint = None
        except Exception as error:
            if str(error) != complaint:
                log.warning("Cannot %s: %s", name, complaint := str(error))
        await asyncio.sleep(interval)


async def first_of(*works: Coroutine[Any, Any, object], seconds: float | None = None) -> None:
    """Run these until one ends or the time is up, and raise its error if it failed."""
    tasks = [asyncio.create_task(work, name=repr(work)) for work in works]
    try:
        done, _ = await asyncio.wait(tasks, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    for task in done:
        task.result()


class Changes:
    """`async for` over this turns at once, and then whenever something has changed since."""

    def __init__(self) -> None:
        self._next = asyncio.Event()

    def announce(self) -> None:
        self._next.set()
        self._next = asyncio.Event()

    async def __aiter__(self) -> AsyncIterator[None]:
        while True:
            changed = self._next
            yield
            await changed.wait()
