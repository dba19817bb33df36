"""Background tasks, each with a name and an owner, and a way for them to wait for changes."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from typing import Any, TypeVar

from .errors import SandboxdError, out_of_room

log = logging.getLogger(__name__)
T = TypeVar("T")


class Tasks:
    """A set of background tasks. Unlike in a TaskGroup, one that fails is only logged."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[Any]] = set()

    def __len__(self) -> int:
        return len(self._tasks)

    def start(self, name: str, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Start a task. If it fails, the log says "Could not NAME", so begin `name` with a verb."""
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
        """Wait until all tasks have ended, also those that start meanwhile."""
        while self._tasks:
            await asyncio.wait(self._tasks)

    async def cancel(self) -> None:
        """Cancel all tasks, and wait until they have ended."""
        for task in self._tasks:
            task.cancel()
        await self.wait()


async def repeat(name: str, work: Callable[[], Awaitable[object]], interval: float) -> None:
    """Call `work` for ever, `interval` seconds apart. A failure that repeats is logged once."""
    complaint = None
    while True:
        try:
            await work()
            complaint = None
        except Exception as error:
            if str(error) != complaint:
                complaint = str(error)
                log.warning("Cannot %s: %s", name, complaint)
        await asyncio.sleep(interval)


async def first_of(*works: Coroutine[Any, Any, object], seconds: float | None = None) -> None:
    """Run the coroutines until one ends or the time is up, and cancel the rest.

    If the one that ended failed, its error is raised.
    """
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
    """Lets tasks wait for changes.

    `async for _ in changes` runs its body at once, and again whenever `announce` has been called
    since the body last began.
    """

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
