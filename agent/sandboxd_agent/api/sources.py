"""Routes for sources."""

import logging

from fastapi import APIRouter, Request

from sandboxd.api.openapi import TAKES_BYTES, gives
from sandboxd.api.route import Route
from sandboxd.api.streaming import Streamed
from sandboxd.errors import SandboxdError
from sandboxd.protocol.records import Page
from sandboxd_agent.loop.registry import Threads
from sandboxd_agent.records import Source
from sandboxd_agent.threads.sources import check_name
from sandboxd_agent.threads.thread import Thread

from . import THREAD, AllThreads, OneThread
from .downloads import attachment, download

log = logging.getLogger(__name__)
router = APIRouter(route_class=Route)

SOURCE = THREAD + "/sources/{name}"


async def _spread(threads: Threads, thread: Thread, sharers: list[str]) -> None:
    """A sandbox that cannot be reached now is brought up to date before its next run."""
    for id in sharers:
        try:
            await threads.sources.place(await threads.get(thread.workspace, id))
        except (SandboxdError, OSError) as error:
            log.warning("The sources of %s are not yet in its sandbox: %r", id, str(error))


@router.get(THREAD + "/sources")
async def list_sources(threads: AllThreads, thread: OneThread) -> Page[Source]:
    return Page(await threads.sources.listed(thread))


@router.put(SOURCE, openapi_extra=TAKES_BYTES)
async def upload_source(
    threads: AllThreads, thread: OneThread, name: str, request: Request
) -> Source:
    """The body is the file. A thread's sources may total 100,000,000 bytes."""
    name, length = check_name(name), request.headers.get("content-length")
    source = await threads.sources.put(
        thread, name, int(length) if length else None, request.stream()
    )
    await _spread(threads, thread, [thread.id])
    return source


@router.get(SOURCE, **gives("application/octet-stream"))
async def download_source(threads: AllThreads, thread: OneThread, name: str) -> Streamed:
    found, media_type = await threads.sources.get(thread, name), "application/octet-stream"
    return download(threads.sources.content, found.digest, found.size, media_type, attachment(name))


@router.delete(SOURCE, status_code=204)
async def delete_source(threads: AllThreads, thread: OneThread, name: str) -> None:
    """From the forks that share it too."""
    await _spread(threads, thread, await threads.sources.delete(thread, check_name(name)))
