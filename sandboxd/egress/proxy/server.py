"""Serves one connection from a sandbox."""

import asyncio
from contextlib import closing, suppress
from functools import partial

from sandboxd.egress.audit import Row
from sandboxd.egress.rules.names import Target, normalise
from sandboxd.errors import Invalid
from sandboxd.protocol.frames import ROUTE
from sandboxd.sandboxes.lifecycle.sandbox import Sandbox
from sandboxd.sandboxes.link.channel import Channel

from . import openings
from .dialler import Server
from .gate import Gate, Passage
from .origin import Origin
from .plain_http import Conversation
from .refusal import TLS_ALERT, Refusal
from .tunnel import Tunnel, peek

_CONNECT = b"CONNECT "
_ESTABLISHED = b"HTTP/1.1 200 Connection established\r\n\r\n"
_FIRST_WORD_SECONDS = 0.3
_LINGER_SECONDS = 2


async def serve_connection(gate: Gate, sandbox: Sandbox, channel: Channel) -> None:
    client_port, port, length = ROUTE.unpack(await channel.read(ROUTE.size))
    name = (await channel.read(length)).decode(errors="replace")
    await _Connection(gate, Origin(sandbox, channel, client_port)).serve(name, port)


class _Connection:
    def __init__(self, gate: Gate, origin: Origin) -> None:
        self._gate, self._origin, self._channel = gate, origin, origin.channel
        self._speaks_http = True

    async def serve(self, name: str, port: int) -> None:
        """A port is given if the client knows of no proxy."""
        try:
            try:
                if port:
                    self._speaks_http = False
                    await self._tunnel(Target(normalise(name), port), b"")
                elif await peek(self._channel, _is_connect):
                    await self._connect()
                else:
                    await self._forward_requests()
            except Invalid as error:
                raise Refusal(str(error), 400) from None
        except Refusal as refusal:
            if not refusal.recorded:
                key = self._origin.sandbox.key
                self._gate.audit.record(Row(*key, "(none)", None, "deny", refusal.for_log, None))
            await self._refuse(refusal)

    async def _forward_requests(self) -> None:
        conversation = Conversation(self._channel)
        await conversation.advance()
        while conversation.target:
            async with self._gate.admit(self._origin, conversation.target) as passage:
                await conversation.serve(passage, partial(self._gate.dial, passage, True))

    async def _connect(self) -> None:
        if request := await peek(self._channel, openings.connect_request):
            authority, length = request
            self._channel.unread = self._channel.unread[length:]
            await self._tunnel(Target.parse(authority), _ESTABLISHED)

    async def _tunnel(self, target: Target, greeting: bytes) -> None:
        async with self._gate.admit(self._origin, target) as passage:
            if target.port == 80:
                await self._channel.send(greeting)
                await self._converse(passage, [])
                return
            server = await self._gate.dial(passage)
            with closing(server.channel):
                await self._channel.send(greeting)
                self._speaks_http = False
                if not await Tunnel(passage, server.channel).run():
                    await self._converse(passage, [server])

    async def _converse(self, passage: Passage, unused: list[Server]) -> None:
        async def dial() -> Server:
            if unused:
                return unused.pop()
            return await self._gate.dial(passage, plain_http=passage.target.port == 80)

        self._speaks_http = True
        conversation = Conversation(self._channel, passage.target)
        await conversation.advance()
        await conversation.serve(passage, dial)

    async def _refuse(self, refusal: Refusal) -> None:
        """In the client's own protocol, where we know a way."""
        if not (self._speaks_http or self._channel.unread):
            with suppress(TimeoutError):
                async with asyncio.timeout(_FIRST_WORD_SECONDS):
                    self._channel.unread = await self._channel.receive()
        protocol = "http" if self._speaks_http else openings.protocol(self._channel.unread)
        if protocol != "other":
            await self._channel.send(TLS_ALERT if protocol == "tls" else refusal.as_http())
        self._channel.end_output()
        # A client that is still sending a body would otherwise see a reset, and not the reason.
        with suppress(TimeoutError):
            async with asyncio.timeout(_LINGER_SECONDS):
                while await self._channel.receive():
                    pass


def _is_connect(data: bytes) -> bool | None:
    return None if len(data) < len(_CONNECT) else data.startswith(_CONNECT)
