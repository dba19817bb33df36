"""The transport of `AsyncClient`, built on aiohttp.

Importing this module imports asyncio and aiohttp, which takes long, so only `AsyncClient` does.
"""

import asyncio
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager

import aiohttp
from aiohttp import ClientConnectorError, ClientHttpProxyError, ConnectionTimeoutError

from .transport import HttpRequest, Response, T, Transport, keep_alive

_PIECE_SIZE = 1 << 20
_NOTHING_SENT = (ClientConnectorError, ClientHttpProxyError, ConnectionTimeoutError)


class AsyncTransport(Transport):
    """Belongs to the event loop in which it sends its first request."""

    _http: aiohttp.ClientSession | None = None

    @asynccontextmanager
    async def send(self, request: HttpRequest) -> AsyncIterator[Response]:
        self._http = self._http or aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(
                limit=0,
                keepalive_timeout=self.KEEP_SECONDS,
                socket_factory=lambda address: keep_alive(socket.socket(*address[:3])),
            ),
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=self.CONNECT_SECONDS),
            read_bufsize=_PIECE_SIZE,
            proxy=self._proxy,
        )
        body = request.body
        if isinstance(body, bytes) and len(body) > _PIECE_SIZE:
            whole = body
            body = (whole[at : at + _PIECE_SIZE] for at in range(0, len(whole), _PIECE_SIZE))
        data = body if body is None or isinstance(body, bytes) else self._off_loop(body)
        url = self.url + request.target
        sending = self._http.request(
            request.method, url, headers=request.headers, data=data, allow_redirects=False
        )
        try:
            async with await _wait(sending, request) as response:
                yield response.status, _pieces(response.content, request)
        except _NOTHING_SENT as error:
            raise self._unreachable(error) from None
        except aiohttp.ClientError as error:
            raise self._lost(error) from None

    async def run_blocking(self, work: Callable[[], T]) -> T:
        return await asyncio.to_thread(work)

    async def close(self) -> None:
        if self._http:
            await self._http.close()
            self._http = None

    async def _off_loop(self, body: Iterator[bytes]) -> AsyncIterator[bytes]:
        """Yield the pieces of `body`, reading each in a thread, since it may come from a disk."""
        while (piece := await asyncio.to_thread(next, body, None)) is not None:
            yield piece


async def _wait(step: Awaitable[T], request: HttpRequest) -> T:
    """Await one step of a request, and call its `on_silence` for as long as that takes."""
    task = asyncio.ensure_future(step)
    try:
        while not (await asyncio.wait([task], timeout=request.silence_seconds))[0]:
            await request.on_silence()
        return task.result()
    finally:
        if task.cancel():  # Until it has let go of its connection, `close` would wait for that.
            await asyncio.wait([task])


async def _pieces(content: aiohttp.StreamReader, request: HttpRequest) -> AsyncIterator[bytes]:
    while not content.at_eof():
        if piece := content.read_nowait() or await _wait(content.readany(), request):
            yield piece
