"""Leads one connection from a sandbox through the proxy: read, decide, dial and relay."""

import asyncio
from contextlib import closing, suppress
from functools import partial

from sandboxd.egress.audit import AuditEntry
from sandboxd.egress.rules.names import Target, normalise
from sandboxd.errors import Invalid
from sandboxd.protocol.frames import ROUTE
from sandboxd.sandboxes.lifecycle.sandbox import Sandbox
from sandboxd.sandboxes.link.channel import Channel

from . import first_bytes
from .dialler import Server
from .gate import Admission, Gate
from .plain_http import HttpForwarder
from .refusal import TLS_ALERT, Refusal
from .requester import Requester
from .tunnel import peek, run_tunnel

_ESTABLISHED = b"HTTP/1.1 200 Connection established\r\n\r\n"
_FIRST_BYTES_SECONDS = 0.3
_LINGER_SECONDS = 2


async def serve_connection(gate: Gate, sandbox: Sandbox, channel: Channel) -> None:
    """Serve a connection that the sandbox's guest passes on, until it ends or is refused.

    The guest first sends the host and port that the client dialled. The port is 0 if the client
    dialled the proxy itself, and will name its target in HTTP.
    """
    client_port, port, length = ROUTE.unpack(await channel.read(ROUTE.size))
    host = (await channel.read(length)).decode(errors="replace")
    connection = _Connection(gate, Requester(sandbox, channel, client_port))
    try:
        await connection.serve(host, port)
    except Invalid as error:
        await connection.refuse(Refusal(str(error), 400))
    except Refusal as refusal:
        await connection.refuse(refusal)


class _Connection:
    def __init__(self, gate: Gate, requester: Requester) -> None:
        self._gate, self._requester, self._channel = gate, requester, requester.channel
        self._speaks_http = True
        """Whether the client is known to expect an HTTP response at this point."""

    async def serve(self, host: str, port: int) -> None:
        """Serve a client that knows of no proxy, sends CONNECT, or sends absolute URLs."""
        if port:
            self._speaks_http = False
            await self._serve_tunnel(Target(normalise(host), port), b"")
        elif not await peek(self._channel, first_bytes.is_connect):
            await self._serve_absolute_urls()
        elif request := await peek(self._channel, first_bytes.connect_request):
            authority, length = request
            self._channel.unread = self._channel.unread[length:]
            await self._serve_tunnel(Target.parse(authority), _ESTABLISHED)

    async def _serve_absolute_urls(self) -> None:
        """Forward plain HTTP requests, deciding again whenever one is for another target."""
        forwarder = HttpForwarder(self._channel)
        await forwarder.read_request()
        while forwarder.target:
            async with self._gate.admit(self._requester, forwarder.target) as admission:
                await forwarder.serve(admission, partial(self._gate.dial, admission, True))

    async def _serve_tunnel(self, target: Target, greeting: bytes) -> None:
        """Decide on, dial and relay a connection to one target. `greeting` tells the client."""
        async with self._gate.admit(self._requester, target) as admission:
            if target.port == 80:
                await self._channel.send(greeting)
                await self._serve_http_in_tunnel(admission, [])
                return
            server = await self._gate.dial(admission)
            with closing(server.channel):
                await self._channel.send(greeting)
                self._speaks_http = False
                if not await run_tunnel(admission, server.channel):
                    await self._serve_http_in_tunnel(admission, [server])

    async def _serve_http_in_tunnel(self, admission: Admission, dialled: list[Server]) -> None:
        """Forward requests for the tunnel's target only, first to a server already `dialled`."""

        async def dial() -> Server:
            if dialled:
                return dialled.pop()
            return await self._gate.dial(admission, plain_http=admission.target.port == 80)

        self._speaks_http = True
        forwarder = HttpForwarder(self._channel, admission.target)
        await forwarder.read_request()
        await forwarder.serve(admission, dial)

    async def refuse(self, refusal: Refusal) -> None:
        """Record the refusal if the gate has not, and tell a client that speaks HTTP or TLS."""
        if not refusal.recorded:
            key = self._requester.sandbox.key
            self._gate.audit.record(AuditEntry(*key, "(none)", None, "deny", refusal.for_log, None))
        if not (self._speaks_http or self._channel.unread):
            with suppress(TimeoutError):
                async with asyncio.timeout(_FIRST_BYTES_SECONDS):
                    self._channel.unread = await self._channel.receive()
        protocol = "http" if self._speaks_http else first_bytes.protocol(self._channel.unread)
        if protocol != "other":
            await self._channel.send(TLS_ALERT if protocol == "tls" else refusal.as_http())
        self._channel.end_output()
        # A client that is still sending a body would otherwise see a reset, and not the reason.
        with suppress(TimeoutError):
            async with asyncio.timeout(_LINGER_SECONDS):
                while await self._channel.receive():
                    pass
