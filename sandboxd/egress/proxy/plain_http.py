"""Forwards unencrypted HTTP.

Each request is parsed, checked and written anew, so the server cannot read it as a different one.
"""

import asyncio
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress

import h11

from sandboxd.egress.rules.names import Target
from sandboxd.errors import Invalid
from sandboxd.sandboxes.link.channel import Channel
from sandboxd.transfer.relay import Flow

from .dialler import Server
from .first_bytes import MAX_HEAD
from .gate import Admission
from .refusal import Refusal
from .tunnel import run_tunnel
from .upstream import UpstreamProxy

_ABSOLUTE = re.compile(rb"([a-z]+)://([^/?#]*)(.*)", re.IGNORECASE)
_HOP_BY_HOP = {
    b"connection",
    b"keep-alive",
    b"proxy-authorization",
    b"proxy-connection",
    b"upgrade",
}
_READ_SIZE = 64 * 1024
_SPLICE_ABOVE = 256 * 1024
"""The rest of a response's body is moved inside the kernel if it has more bytes than this."""

_Head = h11.Request | h11.Response | h11.InformationalResponse


class Peer:
    """A client or a server with which we exchange HTTP events, counting the bytes."""

    def __init__(self, channel: Channel, our_role: type[h11.CLIENT] | type[h11.SERVER]) -> None:
        self.channel = channel
        self.http = h11.Connection(our_role, max_incomplete_event_size=MAX_HEAD)
        self.bytes_in = self.bytes_out = 0

    async def next(self) -> object:
        """Return the next h11 event from the peer."""
        while (event := self.http.next_event()) is h11.NEED_DATA:
            data = await self.channel.receive(_READ_SIZE)
            self.bytes_in += len(data)
            self.http.receive_data(data)
        return event

    async def send(self, event: h11.Event) -> None:
        if data := self.http.send(event):
            self.bytes_out += len(data)
            await self.channel.send(data)

    async def splice_to(self, other: "Peer", length: int) -> None:
        """Move body bytes inside the kernel. h11 is told of them by their length alone."""
        ended = asyncio.Event()
        loop = asyncio.get_running_loop()
        flow = Flow(loop, self.channel.sock, other.channel.sock, ended.set, length)
        flow.start()
        try:
            await ended.wait()
        finally:
            flow.stop()
            self.bytes_in += flow.moved
        if flow.moved < length:
            raise ConnectionResetError
        other.http.send_with_data_passthrough(h11.Data(range(length)))  # type: ignore[arg-type]

    def next_cycle(self) -> bool:
        """Get ready for another request, and return whether the connection can carry one."""
        if reusable := self.http.states == {h11.CLIENT: h11.DONE, h11.SERVER: h11.DONE}:
            self.http.start_next_cycle()
        return reusable


def route(request: h11.Request, tunnel_to: Target | None) -> tuple[Target, bytes]:
    """Return a request's target and path, or raise `Refusal`.

    The URL, the Host header and the tunnel that carries the request must all name one target.
    """
    headers = dict(request.headers)
    if b"content-length" in headers and b"transfer-encoding" in headers:
        raise Refusal("the request has both Content-Length and Transfer-Encoding", 400)
    target, path = tunnel_to, request.target
    try:
        if absolute := _ABSOLUTE.fullmatch(path):
            if absolute[1].lower() != b"http":
                raise Refusal("only http:// URLs can be sent as they are: use CONNECT", 400)
            target = Target.parse(absolute[2].decode(), 80)
            path = absolute[3] if absolute[3].startswith(b"/") else b"/" + absolute[3]
        if not target or request.method == b"CONNECT" or not (path[:1] == b"/" or path == b"*"):
            raise Refusal("this is a proxy: send an absolute URL, or open with CONNECT", 400)
        named = headers.get(b"host", str(target).encode()).decode("ascii", errors="replace")
        if {Target.parse(named, target.port), tunnel_to or target} != {target}:
            raise Refusal("the request names another host than the one it is sent to")
    except Invalid as error:
        raise Refusal(str(error), 400) from None
    return target, path


def _has_body(request: h11.Request) -> bool:
    return any(name in (b"content-length", b"transfer-encoding") for name, _ in request.headers)


def _forwarded_headers(event: _Head) -> list[tuple[bytes, bytes]]:
    """Return the headers to pass on. Of all upgrades, only that to WebSocket is kept."""
    headers = [(n, v) for n, v in event.headers.raw_items() if n.lower() not in _HOP_BY_HOP]
    # After any other upgrade, such as h2c, requests could name hosts that we do not see.
    websocket = dict(event.headers).get(b"upgrade", b"").lower() == b"websocket"
    if websocket and not (isinstance(event, h11.Request) and _has_body(event)):
        headers += [(b"Connection", b"Upgrade"), (b"Upgrade", b"websocket")]
    return headers


class HttpForwarder:
    """Forwards the requests of one client connection, and their responses."""

    def __init__(self, channel: Channel, tunnel_to: Target | None = None) -> None:
        self._client = Peer(channel, h11.SERVER)
        self._tunnel_to = tunnel_to
        self._request: h11.Request | None = None
        self._path = b""
        self._proxy: UpstreamProxy | None = None
        self.target: Target | None = None
        """The target of the request that was read last, or None if there are no more."""

    async def read_request(self) -> None:
        """Read the head of the client's next request, and set `target`."""
        self.target = None
        try:
            request = await self._client.next()
        except h11.RemoteProtocolError as error:
            status = error.error_status_hint
            raise Refusal("this is not a well-formed HTTP request", status) from None
        if isinstance(request, h11.Request):
            self._request = request
            self.target, self._path = route(request, self._tunnel_to)

    async def serve(self, admission: Admission, dial: Callable[[], Awaitable[Server]]) -> None:
        """Forward requests for as long as they are for the admitted target, dialling as needed."""
        while self.target == admission.target:
            dialled = await dial()
            server, self._proxy = Peer(dialled.channel, h11.CLIENT), dialled.proxy
            try:
                await self._serve_on(admission, server)
            finally:
                admission.sent += server.bytes_out
                admission.received += server.bytes_in
                server.channel.close()

    async def _serve_on(self, admission: Admission, server: Peer) -> None:
        """Forward requests over one connection to the server, for as long as it can be reused."""
        fresh = True
        while self.target == admission.target and (fresh or server.channel.is_quiet()):
            try:
                await self._exchange(admission.target, server)
            except (h11.ProtocolError, OSError):
                # A server may close a reused connection. Closing ours makes the client retry.
                if fresh and self._client.http.our_state is h11.SEND_RESPONSE:
                    raise Refusal("the exchange with the server broke off", 502) from None
                raise ConnectionResetError from None
            fresh = False
            if server.http.our_state is h11.SWITCHED_PROTOCOL:
                self.target = None
                for peer in (self._client, server):
                    peer.channel.unread = peer.http.trailing_data[0]
                await run_tunnel(admission, server.channel, checked=True)
            elif not self._client.next_cycle():
                self.target = None
            else:
                await self.read_request()
                if not server.next_cycle() or server.http.trailing_data[0]:
                    return

    async def _exchange(self, target: Target, server: Peer) -> None:
        """Send the current request to the server, and its response to the client."""
        assert self._request
        headers = _forwarded_headers(self._request)
        authority, path = str(target).removesuffix(":80").encode(), self._path
        if b"host" not in dict(self._request.headers):
            headers.append((b"Host", authority))
        if self._proxy:
            headers += self._proxy.headers
            path = b"http://" + authority + path.removeprefix(b"*")
        await server.send(h11.Request(method=self._request.method, target=path, headers=headers))
        if not _has_body(self._request):
            await self._upload(server)
            await self._download(server)
            return
        # A response can come before the whole body has gone: 100 Continue, or an error.
        upload = asyncio.create_task(self._upload(server), name="forward a request's body")
        try:
            await self._download(server)
        finally:
            upload.cancel()
            await asyncio.wait([upload])

    async def _upload(self, server: Peer) -> None:
        """Forward the request's body. If the client breaks off, so does the server connection."""
        try:
            while isinstance(event := await self._client.next(), h11.Data):
                with suppress(OSError):  # The server may have answered already.
                    await server.send(event)
            with suppress(OSError):
                await server.send(h11.EndOfMessage())
        except (h11.ProtocolError, OSError):
            server.channel.interrupt()

    async def _download(self, server: Peer) -> None:
        """Forward any interim responses, and then the final one or a switch of protocols."""
        while isinstance(head := await server.next(), h11.Response | h11.InformationalResponse):
            headers = _forwarded_headers(head)
            copy = type(head)(status_code=head.status_code, reason=head.reason, headers=headers)
            await self._client.send(copy)
            if head.status_code == 101:
                return
            if isinstance(head, h11.Response):
                await self._download_body(server, head)
                return
        raise ConnectionResetError

    async def _download_body(self, server: Peer, head: h11.Response) -> None:
        headers = dict(head.headers)
        left = 0 if b"transfer-encoding" in headers else int(headers.get(b"content-length", 0))
        while isinstance(event := await server.next(), h11.Data):
            await self._client.send(event)
            if (left := left - len(event.data)) > _SPLICE_ABOVE:
                await server.splice_to(self._client, left)
                break
        await self._client.send(h11.EndOfMessage())
