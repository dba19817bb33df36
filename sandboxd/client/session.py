"""Requests to one daemon: the token, JSON, problems, and riding out a restart."""

from __future__ import annotations

import json
import os
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import is_dataclass
from datetime import datetime
from enum import EnumType
from functools import cache, partial
from types import UnionType
from typing import Any, TypeVar, cast, get_args, get_origin, get_type_hints
from urllib.parse import quote, urlencode

from sandboxd.errors import ConnectionFailed, ConnectionLost, Invalid, SandboxdError, from_problem
from sandboxd.protocol.discovery import find_daemon

from .transport import Body, Transport

T = TypeVar("T")


def _converter(hint: Any) -> Callable[[Any], Any] | None:
    """From JSON to this type, where they differ."""
    if get_origin(hint) in (list, UnionType):
        inner = _converter(get_args(hint)[0])
        if inner and get_origin(hint) is list:
            return lambda items: [inner(item) for item in items]
        return inner
    if is_dataclass(hint):
        return partial(record, cast(type, hint))
    if isinstance(hint, EnumType):
        return hint
    return datetime.fromisoformat if hint is datetime else None


@cache
def _converters(kind: Any) -> dict[str, Callable[[Any], Any] | None]:
    return {name: _converter(hint) for name, hint in get_type_hints(kind).items()}


def record(kind: type[T], members: dict[str, Any]) -> T:
    """Members that a newer daemon has added are left out."""
    known = {}
    for name, convert in _converters(cast(Any, kind)).items():
        if name in members:
            value = members[name]
            known[name] = convert(value) if convert and value is not None else value
    return kind(**known)


def _locate(url: str | None, token: str | None) -> tuple[str, str]:
    url = (url or os.environ.get("SANDBOXD_URL", "")).strip().rstrip("/")
    token = (token or os.environ.get("SANDBOXD_TOKEN", "")).strip()
    if url and not url.startswith(("http://", "https://")):
        raise Invalid(f"The daemon's URL must start with http:// or https://, unlike {url!r}.")
    if not (token.isascii() and token.isprintable()):
        raise Invalid("The token has characters that no token has.")
    if url and token:
        return url, token
    if found := find_daemon(url or None):
        return found[0], token or found[1]
    raise ConnectionFailed(
        f"No local daemon is serving {url}. For another daemon, set SANDBOXD_TOKEN too."
        if url
        else "No local daemon is running. Start one with `sandboxd serve`, or set SANDBOXD_URL"
        " and SANDBOXD_TOKEN."
    )


class Session:
    def __init__(
        self,
        url: str | None,
        token: str | None,
        reconnect: float,
        workspace: str | None,
        transport: Callable[[str], Transport],
    ) -> None:
        self.url, self.token = _locate(url, token)
        self.transport = transport(self.url)
        self.headers = {"Authorization": f"Bearer {self.token}"}
        if workspace := (workspace or os.environ.get("SANDBOXD_WORKSPACE", "")).strip():
            self.headers["Sandboxd-Workspace"] = quote(workspace.lower())
        self._reconnect, self._given, self._new_transport = reconnect, (url, token), transport

    @asynccontextmanager
    async def stream(
        self,
        method: str,
        path: str,
        *,
        query: dict[str, object] | None = None,
        document: object = None,
        body: Body = None,
        headers: dict[str, str] | None = None,
    ) -> AsyncIterator[AsyncIterator[bytes]]:
        headers = self.headers | (headers or {})
        if document is not None:
            body, headers["Content-Type"] = json.dumps(document).encode(), "application/json"
        if given := {name: value for name, value in (query or {}).items() if value is not None}:
            path += "?" + urlencode(given)
        async with self.transport.request(method, path, headers, body) as response:
            if response.status >= 300:
                raise _error(response.status, await joined(response.pieces))
            yield response.pieces

    async def call(self, method: str, path: str, **options: Any) -> Any:
        """The answer's JSON, if it has any."""
        async with self.stream(method, path, **options) as pieces:
            content = await joined(pieces)
        return json.loads(content) if content else None

    async def get(self, kind: type[T], method: str, path: str, **options: Any) -> T:
        """The answer as a record."""
        return record(kind, await self.call(method, path, **options))

    async def events(self, path: str, /, **query: object) -> AsyncGenerator[Any]:
        """The data of server-sent events, resumed if the daemon restarts."""
        resume: dict[str, str] = {}
        while True:
            try:
                async with self.stream("GET", path, query=query, headers=resume) as pieces:
                    async for event in server_events(pieces):
                        if "id" in event:
                            resume["Last-Event-ID"] = event["id"]
                        if "data" in event:
                            yield json.loads(event["data"])
                return
            except ConnectionFailed as error:
                await self.wait_for_daemon(error)

    async def items(self, kind: type[T], path: str, /, **query: object) -> list[T]:
        """All pages of a list."""
        found = []
        while True:
            page = await self.call("GET", path, query=query)
            found += [record(kind, item) for item in page["items"]]
            if page["next"] is None:
                return found
            query["after"] = page["next"]

    async def persist(self, attempt: Callable[[], Awaitable[T]], under_way: bool = False) -> T:
        """For a call that is safe to repeat. `under_way` says that it continues earlier ones."""
        while True:
            try:
                return await attempt()
            except ConnectionFailed as error:
                if not (under_way or isinstance(error, ConnectionLost)):
                    raise
                await self.wait_for_daemon(error)

    async def wait_for_daemon(self, error: ConnectionFailed) -> None:
        deadline = time.monotonic() + self._reconnect
        while time.monotonic() < deadline:
            await self.transport.run_blocking(lambda: time.sleep(0.1))
            with suppress(ConnectionFailed):
                url, token = _locate(*self._given)
                if url != self.url and token == self.token:  # It has come back on another port.
                    self.url, self.transport = url, self._new_transport(url)
                await self.call("GET", "/healthz")
                return
        raise ConnectionLost(f"{error}. The daemon did not come back.") from None


async def server_events(pieces: AsyncIterator[bytes]) -> AsyncIterator[dict[str, str]]:
    """As the daemon writes them: each field on one line."""
    rest = b""
    async for piece in pieces:
        *events, rest = (rest + piece).split(b"\n\n")
        for event in events:
            yield dict(line.partition(": ")[::2] for line in event.decode().split("\n"))


async def joined(pieces: AsyncIterator[bytes]) -> bytes:
    return b"".join([piece async for piece in pieces])


def _error(status: int, content: bytes) -> Exception:
    try:
        return from_problem(json.loads(content))
    except (ValueError, AttributeError, TypeError):
        return SandboxdError(f"The server answered {status}: {content[:200]!r}")
