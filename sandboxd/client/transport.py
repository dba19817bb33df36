"""What the blocking and the asynchronous transport share. A transport carries HTTP requests."""

import re
import socket
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AbstractAsyncContextManager
from typing import NamedTuple, TypeVar

from sandboxd.errors import ConnectionFailed, ConnectionLost

from .proxies import proxy_for

T = TypeVar("T")
Body = bytes | Iterator[bytes] | None
Response = tuple[int, AsyncIterator[bytes]]
"""An answer's status, and its body in pieces."""


class HttpRequest(NamedTuple):
    """One HTTP request, and what to do while the daemon is silent.

    Whenever the connection has made no progress for `silence_seconds`, the transport awaits
    `on_silence`. If that returns, the transport goes on waiting. If it raises, the request fails.
    """

    method: str
    target: str
    headers: dict[str, str]
    body: Body
    silence_seconds: float | None
    on_silence: Callable[[], Awaitable[None]]


class Transport(ABC):
    """Carries requests to the daemon at `url`, and keeps connections for reuse."""

    CONNECT_SECONDS = 10
    KEEP_SECONDS = 60
    """How long an idle connection is kept for reuse. The daemon closes it after 75 seconds."""

    def __init__(self, url: str) -> None:
        self.url, self._proxy = url, proxy_for(url)

    @abstractmethod
    def send(self, request: HttpRequest) -> AbstractAsyncContextManager[Response]:
        """Send a request. The answer's body can be read until the block ends.

        Raises `ConnectionFailed` if nothing was sent, and `ConnectionLost` after that.
        """

    @abstractmethod
    async def run_blocking(self, work: Callable[[], T]) -> T:
        """Run `work`, such as a write to a local file, without holding up an event loop."""

    @abstractmethod
    async def close(self) -> None:
        """Close the connections that are kept for reuse."""

    def _unreachable(self, error: Exception) -> ConnectionFailed:
        route = " through the proxy" if self._proxy else ""
        return ConnectionFailed(f"No daemon answers at {self.url}{route}: {_reason(error)}")

    def _lost(self, error: BaseException) -> BaseException:
        """Return `ConnectionLost`, or the caller's own error if reading the body raised one."""
        cause: BaseException | None = error
        while cause and not isinstance(cause, BodyFailed):
            cause = cause.__cause__
        if cause and cause.__cause__:
            return cause.__cause__
        reason = _reason(error)
        return ConnectionLost(f"The connection to {self.url} broke during the call: {reason}")


def _reason(error: BaseException) -> str:
    """Return an error's text without the password in any URL, since aiohttp quotes the proxy's."""
    return re.sub(r"//[^/\s]*@", "//", str(error))


class BodyFailed(Exception):
    """Wraps an `OSError` of a request's body, so that it is not taken for one of the network."""


def guarded(body: Iterator[bytes]) -> Iterator[bytes]:
    """Yield the pieces of `body`. An `OSError`, as of an unreadable file, becomes `BodyFailed`."""
    try:
        yield from body
    except OSError as error:
        raise BodyFailed from error


def keep_alive(sock: socket.socket) -> socket.socket:
    """Turn on TCP's probes, which end a connection about a minute after its peer has vanished."""
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    idle = "TCP_KEEPIDLE" if hasattr(socket, "TCP_KEEPIDLE") else "TCP_KEEPALIVE"  # As on macOS.
    for option, value in {idle: 30, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 4}.items():
        sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)
    return sock
