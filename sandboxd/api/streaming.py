"""Answers that take long or come in pieces. They stop when their client leaves."""

import asyncio
import logging
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager

from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from sandboxd.errors import SandboxdError

log = logging.getLogger(__name__)

_WATCH_AFTER = 0.05
"""Seconds before a task starts to watch the client. Most calls are over by then."""


@asynccontextmanager
async def while_connected(receive: Receive) -> AsyncIterator[None]:
    """Cancel the block if the client leaves. The request's body must not be read within it."""
    watcher: list[asyncio.Task[None]] = []

    async def watch() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        limit.reschedule(0)

    timer = asyncio.get_running_loop().call_later(
        _WATCH_AFTER, lambda: watcher.append(asyncio.create_task(watch(), name="watch a client"))
    )
    try:
        async with asyncio.timeout(None) as limit:
            yield
    except TimeoutError:
        if limit.expired():
            raise ClientDisconnect from None
        raise
    finally:
        timer.cancel()
        for task in watcher:
            task.cancel()


class Streamed(Response):
    """A streamed answer whose status is sent only when its first piece is ready.

    So a failure before that is an ordinary problem document. A later one cuts the body off.
    """

    def __init__(self, pieces: AsyncGenerator[bytes], media_type: str) -> None:
        self._pieces, self.media_type = pieces, media_type
        self.status_code, self.background = 200, None
        self.init_headers({"X-Content-Type-Options": "nosniff", "Cache-Control": "no-store"})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        head = {"type": "http.response.start", "status": 200, "headers": self.raw_headers}
        started = False
        try:
            async with aclosing(self._pieces) as pieces, while_connected(receive):
                piece: bytes | None = await anext(pieces, b"")
                await send(head)
                started = True
                while piece is not None:
                    await send({"type": "http.response.body", "body": piece, "more_body": True})
                    piece = await anext(pieces, None)
            await send({"type": "http.response.body"})
        except (SandboxdError, ClientDisconnect) as error:
            if not started:
                raise
            if isinstance(error, SandboxdError):
                log.warning("Cut off %s: %r", scope["path"], str(error))
