"""Lists and calls the tools of the MCP servers that a workspace is connected to.

Each call opens an MCP session of its own. A connection's credentials are used only here, and
reach neither the model nor a sandbox.
"""

from __future__ import annotations

import asyncio
import hashlib
import logging
import os
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING, Any, TypeVar

from sandboxd.addresses import resolve_and_screen
from sandboxd.errors import Conflict, Forbidden, SandboxdError

from .specs import Connection

if TYPE_CHECKING:
    import httpx2
    import mcp

T = TypeVar("T")

_LIST_SECONDS, _CALL_SECONDS, _MAX_TOOLS = 30, 600, 200
_MAX_RECEIVED = 32 << 20
for _name in ("mcp", "client", "httpx2"):  # They log URLs, which may hold a key.
    logging.getLogger(_name).setLevel(logging.CRITICAL)


class CallNotMade(Conflict):
    """The server did not take the call, so it had no effect."""


def scrub(connection: Connection, text: str) -> str:
    """Return the text with the connection's credentials hidden."""
    secrets = [*connection.headers.values(), *connection.env.values()]
    secrets += [value.split()[-1] for value in secrets if value.split()]  # Without "Bearer".
    if url := connection.url:
        secrets += [str(url), url.password or "", *(value for _, value in url.query_params())]
    for secret in sorted((s for s in secrets if len(s) >= 8), key=len, reverse=True):
        text = text.replace(secret, "[hidden]")
    return text


def _public_only() -> httpx2.AsyncBaseTransport:
    """Return a transport that refuses a host unless all of its addresses are public."""
    import httpx2

    class Transport(httpx2.AsyncHTTPTransport):
        async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
            """Resolve the host once, and send the request to an address that was screened."""
            url, host = request.url, request.url.raw_host.decode()
            screened = await asyncio.to_thread(resolve_and_screen, host)
            for _, kind in screened:
                if kind:
                    raise Forbidden(f"{host} is {kind}. An admin can mark the connection internal.")
            request.url = url.copy_with(host=str(screened[0][0]))
            request.extensions = {**request.extensions, "sni_hostname": host}
            try:
                return await super().handle_async_request(request)
            finally:
                request.url = url

    return Transport()


class _ResponseWatcher:
    """Watches a server's HTTP responses, for their size and for refused credentials.

    It ends a session whose server sends too much, since the MCP library would keep it all.
    """

    def __init__(self, deadline: asyncio.Timeout) -> None:
        self._deadline, self._received = deadline, 0
        self.refused_status: int | None = None
        """The status with which the server refused the credentials. The MCP library hides it."""

    @property
    def exceeded(self) -> bool:
        return self._received > _MAX_RECEIVED

    def _count(self, size: int) -> None:
        self._received += size
        if self.exceeded and not self._deadline.expired():
            self._deadline.reschedule(0)  # An error from a stream would only be retried.

    async def watch(self, response: httpx2.Response) -> None:
        import httpx2

        if response.status_code in (401, 403) and response.request.method == "POST":
            self.refused_status = response.status_code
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
        response.headers.pop("content-encoding", None)  # Decompressed, it could have any size.


async def _in_session(
    connection: Connection, seconds: float, work: Callable[[mcp.Client], Awaitable[T]]
) -> T:
    """Run `work` in a new session with the server. Every failure becomes a `SandboxdError`."""
    import httpx2
    import mcp
    from mcp.client.stdio import stdio_client
    from mcp.client.streamable_http import streamable_http_client

    watcher, connected = _ResponseWatcher(deadline := asyncio.timeout(seconds)), False
    try:
        async with deadline, AsyncExitStack() as stack:
            if connection.url:
                make_transport = httpx2.AsyncHTTPTransport if connection.internal else _public_only
                http = httpx2.AsyncClient(
                    headers={"Accept-Encoding": "identity"} | connection.headers,
                    event_hooks={"response": [watcher.watch]},
                    transport=make_transport(),
                    timeout=seconds,
                )
                await stack.enter_async_context(http)
                streams = streamable_http_client(str(connection.url), http_client=http)
            else:
                program, *args = connection.command
                server = mcp.StdioServerParameters(command=program, args=args, env=connection.env)
                streams = stdio_client(server, stack.enter_context(open(os.devnull, "w")))  # noqa: ASYNC230, SIM115
            client = await stack.enter_async_context(mcp.Client(streams))
            connected = True
            return await work(client)
    except Exception as error:  # The MCP library raises many kinds of error, also in groups.
        if watcher.exceeded:
            raise Conflict(f"The server sent more than {_MAX_RECEIVED >> 20} MiB.") from None
        if status := watcher.refused_status:
            raise CallNotMade(
                f"The server refused the connection's credentials (HTTP {status}). A builder must"
                " save the connection again with ones that are valid and allow this."
            ) from None
        cause: BaseException = error
        while isinstance(cause, BaseExceptionGroup):
            cause = cause.exceptions[0]
        if isinstance(cause, SandboxdError):
            raise cause from None
        text = scrub(connection, f"{type(cause).__name__}: {cause}")[:500]
        raise (Conflict if connected else CallNotMade)(f"The connection failed ({text}).") from None


async def list_tools(connection: Connection) -> list[dict[str, Any]]:
    """Return the name, description and input schema of each of the server's tools."""

    async def work(client: mcp.Client) -> list[dict[str, Any]]:
        tools: list[dict[str, Any]] = []
        cursor = None
        while len(tools) <= _MAX_TOOLS:
            page = await client.list_tools(cursor=cursor)
            for tool in page.tools:
                about = tool.description or ""
                tools.append({"name": tool.name, "description": about, "schema": tool.input_schema})
            if not (cursor := page.next_cursor) and len(tools) <= _MAX_TOOLS:
                return tools
        raise Conflict(f"The server has more than {_MAX_TOOLS} tools.")

    return await _in_session(connection, _LIST_SECONDS, work)


async def call(
    connection: Connection, name: str, given: dict[str, Any]
) -> mcp.types.CallToolResult:
    """Call one of the server's tools. After `CallNotMade`, it is safe to try again."""
    return await _in_session(
        connection, _CALL_SECONDS, lambda client: client.call_tool(name, given)
    )


def tool_names(tools: list[tuple[str, str]]) -> list[str]:
    """Return a unique name that model providers accept for each pair of connection and tool."""
    names = [re.sub(r"[^A-Za-z0-9_-]", "_", "__".join(tool))[:64] for tool in tools]
    for index, name in enumerate(names):
        if name in names[index + 1 :]:  # The last tool keeps the name: agents' settings mean it.
            digest = hashlib.sha256(repr(tools[index]).encode()).hexdigest()
            names[index] = f"{name[:57]}_{digest[:6]}"
    return names
