"""The agent's routes. They are served on the daemon's port, behind its guard."""

from typing import Annotated

from fastapi import Depends, Path, Request

from sandboxd.access import tokens as access
from sandboxd.protocol.records import ID_PATTERN
from sandboxd_agent.loop.registry import Threads
from sandboxd_agent.threads.thread import Thread

THREAD = "/v1/threads/{id}"


async def _all_threads(request: Request) -> Threads:
    threads: Threads = request.app.state.threads
    return threads


AllThreads = Annotated[Threads, Depends(_all_threads)]


async def _one_thread(
    threads: AllThreads, id: Annotated[str, Path(pattern=f"^{ID_PATTERN}$")]
) -> Thread:
    return await threads.get(access.workspace(), id)


OneThread = Annotated[Thread, Depends(_one_thread)]
