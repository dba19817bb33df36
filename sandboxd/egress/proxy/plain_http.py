"""Plain HTTP. Each request is checked and written anew, so the server reads what we read."""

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
from .gate import Passage
from .openings import MAX_OPENING
from .refusal import Refusal
from .tunnel import Tunnel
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
_BULK = 256 * 1024

Headers = list[tuple[bytes, bytes]]


class Peer:
    def __init__(self, channel: Channel, our_role: type[h11.CLIENT] | type[h11.SERVER]) -> None:
        self.channel = channel
        self.http = h11.Connection(our_role, max_incomplete_event_size=MAX_OPENING)
        self.bytes_in = self.bytes_out = 0

    async def next(self) -> object:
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
        if reusable := self.http.states == {h11.CLIENT: h11.DONE, h11.SERVER: h11.DONE}:
            self.http.start_next_cycle()
        return reusable


def route(request: h11.Request, tunnel_to: Target | None) -> tuple[Target, bytes]:
    """Where a request goes and the path it asks for. All that names a host must agree."""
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


def _end_to_end(event: h11.Request | h11.Response | h11.InformationalResponse) -> Headers:
    headers = [(n, v) for n, v in event.headers.raw_items() if n.lower() not in _HOP_BY_HOP]
    # After any other upgrade, such as h2c, requests could name hosts that we do not see.
    websocket = dict(event.headers).get(b"upgrade", b"").lower() == b"websocket"
    if websocket and not (isinstance(event, h11.Request) and _has_body(event)):
        headers += [(b"Connection", b"Upgrade"), (b"Upgrade", b"websocket")]
    return headers


class Conversation:
    """A client's requests over one connection."""

    def __init__(self, channel: Channel, tunnel_to: Target | None = None) -> None:
        self._client = Peer(channel, h11.SERVER)
        self._tunnel_to = tunnel_to
        self._request: h11.Request | None = None
        self._path = b""
        self._proxy: UpstreamProxy | None = None
        self.target: Target | None = None

    async def advance(self) -> None:
        """Read the next request. At the end of the connection, `target` becomes None."""
        self.target = None
        try:
            request = await self._client.next()
        except h11.RemoteProtocolError as error:
            raise Refusal(
                "this is not a well-formed HTTP request", error.error_status_hint
            ) from None
        if isinstance(request, h11.Request):
            self._request = request
            self.target, self._path = route(request, self._tunnel_to)

    async def serve(self, passage: Passage, dial: Callable[[], Awaitable[Server]]) -> None:
        """Forward requests for as long as they are for this passage's target."""
        while self.target == passage.target:
            dialled = await dial()
            server, self._proxy = Peer(dialled.channel, h11.CLIENT), dialled.proxy
            try:
                await self._serve_on(passage, server)
            finally:
                passage.sent += server.bytes_out
                passage.received += server.bytes_in
                server.channel.close()

    async def _serve_on(self, passage: Passage, server: Peer) -> None:
        fresh = True
        while self.target == passage.target and (fresh or server.channel.is_quiet()):
            try:
                await self._exchange(passage.target, server)
            except (h11.ProtocolError, OSError):
                # On a used connection, closing tells the client to retry, as the server's did.
                if fresh and self._client.http.our_state is h11.SEND_RESPONSE:
                    raise Refusal("the exchange with the server broke off", 502) from None
                raise ConnectionResetError from None
            fresh = False
            if server.http.our_state is h11.SWITCHED_PROTOCOL:
                self.target = None
                for peer in (self._client, server):
                    peer.channel.unread = peer.http.trailing_data[0]
                await Tunnel(passage, server.channel).run(checked=True)
            elif not self._client.next_cycle():
                self.target = None
            else:
                await self.advance()
                if not server.next_cycle() or server.http.trailing_data[0]:
                    return

    async def _exchange(self, target: Target, server: Peer) -> None:
        assert self._request
        headers = _end_to_end(self._request)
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
        # Beside the response, which may come before the body has gone: 100 Continue, or a refusal.
        upload = asyncio.create_task(self._upload(server), name="forward a request's body")
        try:
            await self._download(server)
        finally:
            upload.cancel()
            await asyncio.wait([upload])

    async def _upload(self, server: Peer) -> None:
        try:
            while isinstance(event := await self._client.next(), h11.Data):
                with suppress(OSError):  # The server may have answered already.
                    await server.send(event)
            with suppress(OSError):
                await server.send(h11.EndOfMessage())
        except (h11.ProtocolError, OSError):
            server.channel.interrupt()

    async def _download(self, server: Peer) -> None:
        while isinstance(head := await server.next(), h11.Response | h11.InformationalResponse):
            headers = _end_to_end(head)
            await self._client.send(
                type(head)(status_code=head.status_code, reason=head.reason, headers=headers)
            )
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
            if (left := left - len(event.data)) > _BULK:
                await server.splice_to(self._client, left)
                break
        await self._client.send(h11.EndOfMessage())
