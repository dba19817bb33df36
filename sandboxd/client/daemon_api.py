"""Calls to one daemon: finding it, sending requests, and waiting while it restarts."""

import json
import os
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import IO, Any
from urllib.parse import quote, urlencode

from sandboxd.errors import ConnectionFailed, ConnectionLost, NoAnswer, SandboxdError, from_answer
from sandboxd.protocol.discovery import locate

from .decoding import record
from .transport import Body, HttpRequest, T, Transport, guarded

Progress = Callable[[int], object]
"""A function that is called with the size in bytes of each piece of a transfer."""
_Errors = type[ConnectionFailed] | tuple[()]
_THREE_PINGS = 45
"""The seconds of silence after which a stream of events counts as broken."""
_LONGEST_CHECK = 3600  # A client may wait for ever, but a socket takes no endless timeout.


class DaemonApi:
    """One daemon's HTTP API. Every call of the client goes through it.

    `new_transport` makes a transport for a URL. The other arguments are those of `AsyncClient`.
    """

    def __init__(
        self,
        url: str | None,
        token: str | None,
        reconnect: float,
        workspace: str | None,
        read_timeout: float | None,
        new_transport: Callable[[str], Transport],
    ) -> None:
        self._locate = partial(locate, url, token)
        self.url, self.token = self._locate()
        self.transport = new_transport(self.url)
        self.headers = {"Authorization": f"Bearer {self.token}"}
        if workspace := (workspace or os.environ.get("SANDBOXD_WORKSPACE", "")).strip():
            self.headers["Sandboxd-Workspace"] = quote(workspace.lower())
        self._reconnect, self._read_timeout = reconnect, read_timeout

    @asynccontextmanager
    async def stream(
        self,
        method: str,
        path: str,
        *,
        query: Mapping[str, object] | None = None,
        document: object = None,
        body: Body = None,
        headers: dict[str, str] | None = None,
        max_silence: float | None = None,
    ) -> AsyncIterator[AsyncIterator[bytes]]:
        """Send a request, and give the answer's body in pieces. An error status raises its error.

        `document` is sent as JSON, and `body` as it is. Members of `query` that are None are left
        out.

        Almost any call can rightly take long, if only because its sandbox must first be started.
        So silence alone does not end a call: the daemon is then asked on another connection
        whether it is alive. A request that is never rightly silent gives `max_silence` instead,
        and fails after so many seconds without a byte.
        """
        headers = self.headers | (headers or {})
        if document is not None:
            body = json.dumps(document).encode()
            headers["Content-Type"] = "application/json"
        if isinstance(body, Iterator):
            body = guarded(body)
        if given := {name: value for name, value in (query or {}).items() if value is not None}:
            path += "?" + urlencode(given)
        seconds = max_silence or self._read_timeout

        async def on_silence() -> None:
            if max_silence or not await self._answers_within(seconds or 0):
                raise NoAnswer(
                    f"The daemon at {self.url} took the connection, but has sent nothing for at"
                    f" least {seconds:g} seconds. It may be stopped, stuck or overloaded."
                )

        request = HttpRequest(method, path, headers, body, seconds, on_silence)
        async with self.transport.send(request) as (status, pieces):
            if status >= 300:
                raise from_answer(status, await _joined(pieces))
            yield pieces

    async def read(self, method: str, path: str, **options: Any) -> bytes:
        """Return the answer's whole body. The options are those of `stream`."""
        async with self.stream(method, path, **options) as pieces:
            return await _joined(pieces)

    async def pieces(self, method: str, path: str, **options: Any) -> AsyncIterator[bytes]:
        """Yield the answer's body in pieces. The options are those of `stream`."""
        async with self.stream(method, path, **options) as pieces:
            async for piece in pieces:
                yield piece

    async def save(
        self, method: str, path: str, file: IO[bytes], progress: Progress | None, **options: Any
    ) -> None:
        """Write the answer's body to `file` without holding up an event loop."""
        async with self.stream(method, path, **options) as pieces:
            async for piece in pieces:
                await self.transport.run_blocking(partial(file.write, piece))
                if progress:
                    progress(len(piece))

    async def call(self, method: str, path: str, *, retry_on: _Errors = (), **options: Any) -> Any:
        """Return the answer's JSON, or None if it has no body.

        After the error `retry_on`, the request is sent again once the daemon is back. Give it only
        for a request that is safe to repeat.
        """
        while True:
            try:
                return json.loads(await self.read(method, path, **options) or b"null")
            except retry_on as error:
                await self.wait_for_daemon(error)

    async def get(self, kind: type[T], method: str, path: str, **options: Any) -> T:
        """Return the answer as a record of this kind. The options are those of `call`."""
        return record(kind, await self.call(method, path, **options))

    async def items(self, kind: type[T], path: str, /, **query: object) -> list[T]:
        """Return the items on all pages of a list, as records of this kind."""
        found = []
        while True:
            page = await self.call("GET", path, query=query)
            found += [record(kind, item) for item in page["items"]]
            if page["next"] is None:
                return found
            query["after"] = page["next"]

    async def events(self, kind: type[T], path: str, /, **query: object) -> AsyncGenerator[T]:
        """Yield server-sent events as records of this kind, and resume if the connection breaks.

        The daemon pings every 15 seconds, so a stream that falls silent is broken too.
        """
        resume: dict[str, str] = {}
        limit = self._read_timeout and max(self._read_timeout, _THREE_PINGS)
        while True:
            was_working = False
            try:
                opening = self.stream("GET", path, query=query, headers=resume, max_silence=limit)
                async with opening as pieces:
                    async for event in server_events(pieces):
                        was_working = True
                        if "id" in event:
                            resume["Last-Event-ID"] = event["id"]
                        if "data" in event:
                            yield record(kind, json.loads(event["data"]))
                return
            except NoAnswer:
                if not was_working:
                    raise
            except ConnectionFailed as error:
                await self.wait_for_daemon(error)

    async def wait_for_daemon(self, error: ConnectionFailed) -> None:
        """Return once the daemon answers again after `error`, or raise if it does not in time.

        A `NoAnswer` is raised again at once, since the daemon has had its time already.
        """
        if isinstance(error, NoAnswer):
            raise error
        if not await self._answers_within(self._reconnect):
            raise ConnectionLost(f"{error}. The daemon did not come back.") from None

    async def _answers_within(self, seconds: float) -> bool:
        """Try the daemon's health check until it answers, for about so many seconds."""
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            await self.transport.run_blocking(partial(time.sleep, 0.1))
            with suppress(SandboxdError):  # While the daemon is down, a proxy answers 502.
                url, token = self._locate()
                if url != self.url and token == self.token:  # It has come back on another port.
                    self.url, self.transport = url, type(self.transport)(url)
                await self.read("GET", "/healthz", max_silence=min(left, _LONGEST_CHECK))
                return True
        return False


class ClientPart:
    """The base of each part of the client, whose calls go to the routes below `path`."""

    def __init__(self, api: DaemonApi, path: str = "/v1") -> None:
        self._api, self._path = api, path

    def _route(self, *parts: object) -> str:
        """Return the path below this one that is made of these parts, each quoted."""
        return "/".join([self._path, *(quote(str(part), safe="") for part in parts)])


async def server_events(pieces: AsyncIterator[bytes]) -> AsyncIterator[dict[str, str]]:
    """Yield the fields of each server-sent event by name. A ping has neither `id` nor `data`.

    This reads what the daemon writes, in which each field is one line.
    """
    rest = b""
    async for piece in pieces:
        *events, rest = (rest + piece).split(b"\n\n")
        for event in events:
            yield dict(line.partition(": ")[::2] for line in event.decode().split("\n"))


async def _joined(pieces: AsyncIterator[bytes]) -> bytes:
    return b"".join([piece async for piece in pieces])
