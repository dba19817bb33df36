"""How requests travel, and the asynchronous way: over aiohttp."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import TYPE_CHECKING, NamedTuple, Protocol, TypeVar

from sandboxd.errors import ConnectionFailed, ConnectionLost

if TYPE_CHECKING:
    import aiohttp

T = TypeVar("T")
Body = bytes | Iterator[bytes] | None

CONNECT_SECONDS = 10
KEEP_SECONDS = 60  # The daemon closes an idle connection after 75.
_READ_SIZE = 1 << 20


class Response(NamedTuple):
    status: int
    pieces: AsyncIterator[bytes]


class Transport(Protocol):
    def request(
        self, method: str, target: str, headers: dict[str, str], body: Body
    ) -> AbstractAsyncContextManager[Response]:
        """Raises `ConnectionFailed` if nothing was sent, else `ConnectionLost`."""

    async def run_blocking(self, work: Callable[[], T]) -> T: ...

    async def close(self) -> None: ...


class BodyFailed(Exception):
    """Carries the caller's own error, such as an unreadable file, past the network's handlers."""


def guarded(body: Iterator[bytes]) -> Iterator[bytes]:
    try:
        yield from body
    except OSError as error:
        raise BodyFailed from error


def unreachable(url: str, error: object) -> ConnectionFailed:
    return ConnectionFailed(f"No daemon answers at {url}: {error}")


def lost(url: str, error: BaseException) -> BaseException:
    cause: BaseException | None = error
    while cause and not isinstance(cause, BodyFailed):
        cause = cause.__cause__
    if cause and cause.__cause__:
        return cause.__cause__
    return ConnectionLost(f"The connection to {url} broke during the call: {error!r}")


class AsyncTransport:
    """It imports what it needs when first used, so that the CLI starts quickly."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._session: aiohttp.ClientSession | None = None

    @asynccontextmanager
    async def request(
        self, method: str, target: str, headers: dict[str, str], body: Body
    ) -> AsyncIterator[Response]:
        import aiohttp

        self._session = self._session or aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=KEEP_SECONDS),
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=CONNECT_SECONDS),
            read_bufsize=_READ_SIZE,
        )
        if isinstance(body, bytes) and len(body) > _READ_SIZE:
            whole = body
            body = (whole[at : at + _READ_SIZE] for at in range(0, len(whole), _READ_SIZE))
        data = body if body is None or isinstance(body, bytes) else self._off_loop(guarded(body))
        try:
            async with self._session.request(
                method, self._url + target, headers=headers, data=data, allow_redirects=False
            ) as response:
                yield Response(response.status, response.content.iter_any())
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            raise unreachable(self._url, error) from None
        except aiohttp.ClientError as error:
            raise lost(self._url, error) from None

    async def run_blocking(self, work: Callable[[], T]) -> T:
        import asyncio

        return await asyncio.to_thread(work)

    async def close(self) -> None:
        if self._session:
            await self._session.close()
            self._session = None

    async def _off_loop(self, body: Iterator[bytes]) -> AsyncIterator[bytes]:
        while (piece := await self.run_blocking(lambda: next(body, None))) is not None:
            yield piece
