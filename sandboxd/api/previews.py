"""Serves preview links. Each has a host name of its own, so browsers keep it apart."""

from contextlib import suppress
from urllib.parse import urlsplit

import h11
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocket, WebSocketDisconnect
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import WebSocketException
from websockets.frames import CloseCode

from sandboxd.egress.proxy.plain_http import Peer
from sandboxd.errors import SandboxdError, SandboxFailed
from sandboxd.sandboxes.link.channel import Channel
from sandboxd.services.ports import PortService
from sandboxd.tasks import first_of

_HOP_BY_HOP = {b"connection", b"keep-alive", b"upgrade", b"expect"}
# Error reports and alternative services would make the browser call other hosts.
_DROPPED = {*_HOP_BY_HOP, b"transfer-encoding", b"date", b"nel", b"report-to", b"alt-svc"}
_OWN_SOURCES = "'self' 'unsafe-inline' 'unsafe-eval' data: blob:"


class Previews:
    """Takes the requests whose host name is that of a preview link, and passes on all others."""

    def __init__(self, app: ASGIApp, ports: PortService) -> None:
        self._app, self._ports = app, ports
        self._suffix = (urlsplit(ports.links.url).hostname or "").removeprefix("*").encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        host = dict(scope.get("headers", ())).get(b"host", b"").partition(b":")[0].lower()
        if not host.endswith(self._suffix):
            await self._app(scope, receive, send)
            return
        secret = host.removesuffix(self._suffix).decode("latin-1")
        try:
            await self._serve(secret, scope, receive, send)
        except SandboxdError as error:
            await PlainTextResponse(f"sandboxd: {error}\n", error.status)(scope, receive, send)

    async def _serve(self, secret: str, scope: Scope, receive: Receive, send: Send) -> None:
        connecting, allowed_hosts = self._ports.follow_preview(secret)
        async with connecting as server:
            if scope["type"] == "websocket":
                work = _websocket(WebSocket(scope, receive, send), server)
            else:
                work = _http(Request(scope, receive), send, server, _page_policy(allowed_hosts))
            await first_of(work, self._ports.links.wait_for_end(secret))


def _page_policy(hosts: list[str]) -> bytes:
    """Return the Content-Security-Policy that lets a page fetch only what its sandbox may reach."""
    sources = "".join(f" {scheme}://{host}" for host in hosts[:50] for scheme in ("https", "wss"))
    return f"default-src {_OWN_SOURCES}{sources}; form-action 'self'".encode()


def _target(scope: Scope) -> bytes:
    query: bytes = scope["query_string"]
    return bytes(scope["raw_path"] + (b"?" + query if query else b""))


async def _http(request: Request, send: Send, channel: Channel, policy: bytes) -> None:
    server, started = Peer(channel, h11.CLIENT), False

    async def upload() -> None:
        headers = [(name, value) for name, value in request.headers.raw if name not in _HOP_BY_HOP]
        target = _target(request.scope)
        await server.send(h11.Request(method=request.method, target=target, headers=headers))
        async for piece in request.stream():
            with suppress(OSError):  # The server may have answered already.
                await server.send(h11.Data(piece))
        with suppress(OSError):
            await server.send(h11.EndOfMessage())
        await request.receive()  # This returns when the browser leaves.

    async def download() -> None:
        nonlocal started
        while not isinstance(event := await server.next(), h11.EndOfMessage):
            if isinstance(event, h11.Response):
                headers = [(name, value) for name, value in event.headers if name not in _DROPPED]
                headers.append((b"content-security-policy", policy))
                headers.append((b"referrer-policy", b"same-origin"))
                started = True
                head = {"status": event.status_code, "headers": headers}
                await send({"type": "http.response.start", **head})
            elif isinstance(event, h11.Data):
                await send({"type": "http.response.body", "body": event.data, "more_body": True})
            elif not isinstance(event, h11.InformationalResponse):
                raise ConnectionResetError
        await send({"type": "http.response.body"})

    try:
        await first_of(upload(), download())
    except (h11.ProtocolError, OSError, ClientDisconnect, KeyError):
        if not started:
            raise SandboxFailed("The server in the sandbox did not answer in HTTP.") from None


async def _websocket(browser: WebSocket, channel: Channel) -> None:
    headers = [
        (name, value)
        for name, value in browser.headers.items()
        if name.encode() not in _HOP_BY_HOP and not name.startswith(("host", "sec-websocket-"))
    ]
    try:
        server = await connect(
            f"ws://{browser.headers['host']}{_target(browser.scope).decode('latin-1')}",
            sock=channel.sock.dup(),
            additional_headers=headers,
            user_agent_header=None,
            subprotocols=browser.scope["subprotocols"] or None,
            compression=None,
            ping_interval=None,
            max_size=16 << 20,
            max_queue=2,
        )
    except (WebSocketException, OSError, ValueError):
        raise SandboxFailed("The server in the sandbox did not accept the WebSocket.") from None
    async with server:
        await browser.accept(server.subprotocol)
        with suppress(WebSocketException, WebSocketDisconnect):
            await first_of(_to_server(browser, server), _to_browser(browser, server))


async def _to_server(browser: WebSocket, server: ClientConnection) -> None:
    while (message := await browser.receive())["type"] == "websocket.receive":
        await server.send(message["text"] if message.get("bytes") is None else message["bytes"])


async def _to_browser(browser: WebSocket, server: ClientConnection) -> None:
    with suppress(WebSocketException):
        async for message in server:
            if isinstance(message, str):
                await browser.send_text(message)
            else:
                await browser.send_bytes(message)
    # Our own close is the cause if the server sent none, as after a message that was too large.
    close = server.protocol.close_rcvd or server.protocol.close_sent
    if close and close.code != CloseCode.NO_STATUS_RCVD:
        await browser.close(close.code, close.reason)
    else:
        await browser.close()
