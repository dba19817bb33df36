"""The transport of `Client`, built on http.client. Its coroutines block and never suspend.

Every command of the CLI imports this. http.client takes 25 ms less to import than urllib3 or httpx.
"""

import io
import os
import select
import socket
import time
from binascii import b2a_base64
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from typing import Any
from urllib.parse import unquote_to_bytes, urlsplit

from .blocking import finish
from .transport import BodyFailed, HttpRequest, Response, T, Transport, keep_alive

_MAX_IDLE = 16
_PIECE_SIZE = 128 * 1024
_FAILURES = (OSError, HTTPException, BodyFailed)


class _PatientSocket(io.RawIOBase):
    """The socket that http.client sees during one request. It can go on waiting after a timeout.

    With a plain socket, the first timeout would end the request, even if the daemon is at work.
    """

    def __init__(self, sock: socket.socket, request: HttpRequest) -> None:
        self._sock, self._on_silence = sock, request.on_silence
        sock.settimeout(request.silence_seconds)

    def _wait(self, transfer: Callable[[Any], int], buffer: Any) -> int:
        while True:
            try:
                return transfer(buffer)
            except TimeoutError as error:
                if error.errno:  # The kernel has given the connection up.
                    raise
            finish(self._on_silence())

    def sendall(self, data: bytes) -> None:
        rest = memoryview(data).cast("B")
        while rest:
            rest = rest[self._wait(self._sock.send, rest) :]

    def readinto(self, buffer: Any) -> int:
        return self._wait(self._sock.recv_into, buffer)

    def readable(self) -> bool:
        return True

    def makefile(self, mode: str) -> io.BufferedReader:
        return io.BufferedReader(self)

    def close(self) -> None:
        """Leave the real socket open: the transport closes it or keeps it for reuse."""


class BlockingTransport(Transport):
    """May be shared between threads, and used on both sides of a fork."""

    def __init__(self, url: str) -> None:
        super().__init__(url)
        self._parts = urlsplit(url)
        self._idle: list[tuple[socket.socket, float, int]] = []
        """Each idle socket, when it was last used, and the id of the process that used it."""

    def _take_socket(self) -> socket.socket:
        """Return an idle socket of this process that the daemon has not closed, or a new one."""
        with suppress(IndexError):
            while True:
                sock, since, pid = self._idle.pop()
                poll = select.poll()
                poll.register(sock, select.POLLIN)
                recent = time.monotonic() - since < self.KEEP_SECONDS
                if pid == os.getpid() and recent and not poll.poll(0):
                    return sock
                sock.close()
        try:
            return self._connect()
        except (OSError, ValueError, HTTPException) as error:
            raise self._unreachable(error) from None

    def _connect(self) -> socket.socket:
        secure = self._parts.scheme == "https"
        first_hop = urlsplit(self._proxy or self.url)
        port = first_hop.port or (443 if first_hop.scheme == "https" else 80)
        kind = HTTPSConnection if secure else HTTPConnection
        connection = kind(first_hop.hostname or "", port, timeout=self.CONNECT_SECONDS)
        if secure and self._proxy:
            connection.set_tunnel(self._parts.netloc, headers=self._proxy_login())
        connection.connect()
        return keep_alive(connection.sock)

    def _proxy_login(self) -> dict[str, str]:
        """Return the header with the user name and password in the proxy's URL, if it has them."""
        proxy = urlsplit(self._proxy or "")
        login = unquote_to_bytes(f"{proxy.username}:{proxy.password or ''}")
        credentials = b2a_base64(login, newline=False).decode()
        return {"Proxy-Authorization": f"Basic {credentials}"} if proxy.username else {}

    def _exchange(self, sock: socket.socket, request: HttpRequest) -> HTTPResponse:
        """Write the request, and read the answer as far as the end of its headers."""
        target, headers = self._parts.path + request.target, {"Host": self._parts.netloc}
        if self._proxy and self._parts.scheme == "http":
            target, headers = self.url + request.target, headers | self._proxy_login()
        connection = HTTPConnection("")
        connection.sock = _PatientSocket(sock, request)
        # A server that refuses the request may close before the body's end. Its answer says why.
        with suppress(BrokenPipeError, ConnectionResetError):
            connection.request(request.method, target, request.body, headers | request.headers)
        return connection.getresponse()

    @asynccontextmanager
    async def send(self, request: HttpRequest) -> AsyncIterator[Response]:
        sock, reusable = self._take_socket(), False

        async def pieces() -> AsyncIterator[bytes]:
            nonlocal reusable
            try:
                while piece := response.read1(_PIECE_SIZE):
                    yield piece
                if response.length:  # Unlike `read`, `read1` does not report a short body.
                    raise ConnectionResetError("The answer was cut off.")
            except _FAILURES as error:
                raise self._lost(error) from None
            reusable = not response.will_close

        try:
            try:
                response = self._exchange(sock, request)
            except _FAILURES as error:
                raise self._lost(error) from None
            yield response.status, pieces()
        finally:
            if reusable and len(self._idle) < _MAX_IDLE:
                self._idle.append((sock, time.monotonic(), os.getpid()))
            else:
                sock.close()

    async def run_blocking(self, work: Callable[[], T]) -> T:
        return work()

    async def close(self) -> None:
        while self._idle:
            self._idle.pop()[0].close()
