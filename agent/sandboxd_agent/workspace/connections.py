"""Outside tools over MCP. A session lasts for one call. Credentials go no further than this."""

from __future__ import annotations

import asyncio
import hashlib
import logging
import os
import re
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack
from ipaddress import ip_address
from typing import TYPE_CHECKING, Any, TypeVar

from sandboxd.addresses import objection, own_addresses
from sandboxd.errors import Conflict, Forbidden, SandboxdError

from .specs import Connection

if TYPE_CHECKING:
    import httpx2
    import mcp

T = TypeVar("T")

_LIST_SECONDS, _CALL_SECONDS, _MAX_TOOLS = 30, 600, 200
_MAX_ANSWER = 32 << 20
for _name in ("mcp", "client", "httpx2"):  # They log URLs, which may hold a key.
    logging.getLogger(_name).setLevel(logging.CRITICAL)


class CallNotMade(Conflict):
    """The server did not take the call, so it had no effect."""


def scrub(connection: Connection, text: str) -> str:
    secrets = [*connection.headers.values(), *connection.env.values()]
    secrets += [value.split()[-1] for value in secrets if value.split()]  # Without "Bearer".
    if url := connection.url:
        secrets += [str(url), url.password or "", *(value for _, value in url.query_params())]
    for secret in sorted((s for s in secrets if len(s) >= 8), key=len, reverse=True):
        text = text.replace(secret, "[hidden]")
    return text


def _public_only() -> httpx2.AsyncBaseTransport:
    import httpx2

    class Transport(httpx2.AsyncHTTPTransport):
        async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
            """Resolve once, check, and dial that address, as for a sandbox."""
            url, host = request.url, request.url.raw_host.decode()
            found = await asyncio.get_running_loop().getaddrinfo(
                host, None, type=socket.SOCK_STREAM
            )
            addresses = [ip_address(str(entry[4][0]).partition("%")[0]) for entry in found]
            for address in addresses:
                if kind := objection(address, set(own_addresses())):
                    raise Forbidden(f"{host} is {kind}. An admin can mark the connection internal.")
            request.url = url.copy_with(host=str(addresses[0]))
            request.extensions = {**request.extensions, "sni_hostname": host}
            try:
                return await super().handle_async_request(request)
            finally:
                request.url = url

    return Transport()


class _Meter:
    """Ends a session whose server sends too much. The library would keep it all."""

    def __init__(self, deadline: asyncio.Timeout) -> None:
        self._deadline, self._received = deadline, 0
        self.denial: int | None = None
        """The status with which the server refused the credentials. The library hides it."""

    @property
    def exceeded(self) -> bool:
        return self._received > _MAX_ANSWER

    def _count(self, size: int) -> None:
        self._received += size
        if self.exceeded and not self._deadline.expired():
            self._deadline.reschedule(0)  # An error from a stream would only be retried.

    async def watch(self, response: httpx2.Response) -> None:
        import httpx2

        if response.status_code in (401, 403) and response.request.method == "POST":
            self.denial = response.status_code
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        original, count = response.stream, self._count

        class Counted(httpx2.AsyncByteStream):
            async def __aiter__(self) -> AsyncIterator[bytes]:
                async for piece in original:
                    count(len(piece))
                    yield piece

            async def aclose(self) -> None:
                await original.aclose()

        response.stream = Counted()
        response.headers.pop("content-encoding", None)  # We asked for none: it could hide any size.


async def _use(
    connection: Connection, seconds: float, work: Callable[[mcp.Client], Awaitable[T]]
) -> T:
    import httpx2
    import mcp
    from mcp.client.stdio import stdio_client
    from mcp.client.streamable_http import streamable_http_client

    meter, connected = _Meter(deadline := asyncio.timeout(seconds)), False
    try:
        async with deadline, AsyncExitStack() as stack:
            if connection.url:
                http = httpx2.AsyncClient(
                    headers={"Accept-Encoding": "identity"} | connection.headers,
                    event_hooks={"response": [meter.watch]},
                    transport=httpx2.AsyncHTTPTransport()
                    if connection.internal
                    else _public_only(),
                    timeout=seconds,
                )
                await stack.enter_async_context(http)
                streams = streamable_http_client(str(connection.url), http_client=http)
            else:
                program, *arguments = connection.command
                server = mcp.StdioServerParameters(
                    command=program, args=arguments, env=connection.env
                )
                streams = stdio_client(server, stack.enter_context(open(os.devnull, "w")))  # noqa: ASYNC230, SIM115
            client = await stack.enter_async_context(mcp.Client(streams))
            connected = True
            return await work(client)
    except Exception as error:  # The library raises many kinds, and in groups.
        if meter.exceeded:
            raise Conflict(f"The server sent more than {_MAX_ANSWER >> 20} MiB.") from None
        if meter.denial:
            raise CallNotMade(
                f"The server refused the connection's credentials (HTTP {meter.denial}). A builder"
                " must save the connection again with ones that are valid and allow this."
            ) from None
        cause: BaseException = error
        while isinstance(cause, BaseExceptionGroup):
            cause = cause.exceptions[0]
        if isinstance(cause, SandboxdError):
            raise cause from None
        text = scrub(connection, f"{type(cause).__name__}: {cause}")[:500]
        raise (Conflict if connected else CallNotMade)(f"The connection failed ({text}).") from None


async def list_tools(connection: Connection) -> list[dict[str, Any]]:
    async def work(client: mcp.Client) -> list[dict[str, Any]]:
        tools: list[dict[str, Any]] = []
        cursor = None
        while len(tools) <= _MAX_TOOLS:
            page = await client.list_tools(cursor=cursor)
            tools += [
                {"name": t.name, "description": t.description or "", "schema": t.input_schema}
                for t in page.tools
            ]
            if not (cursor := page.next_cursor) and len(tools) <= _MAX_TOOLS:
                return tools
        raise Conflict(f"The server has more than {_MAX_TOOLS} tools.")

    return await _use(connection, _LIST_SECONDS, work)


async def call(
    connection: Connection, name: str, given: dict[str, Any]
) -> mcp.types.CallToolResult:
    return await _use(connection, _CALL_SECONDS, lambda client: client.call_tool(name, given))


def tool_names(tools: list[tuple[str, str]]) -> list[str]:
    """For each connection and tool, a name of its own that providers take."""
    names = [re.sub(r"[^A-Za-z0-9_-]", "_", "__".join(tool))[:64] for tool in tools]
    for index, name in enumerate(names):
        if name in names[index + 1 :]:  # Agents' settings for that name mean the last that has it.
            digest = hashlib.sha256(repr(tools[index]).encode()).hexdigest()
            names[index] = f"{name[:57]}_{digest[:6]}"
    return names
