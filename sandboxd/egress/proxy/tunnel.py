"""Carries an admitted connection, once its opening is seen to be meant for the admitted host."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from sandboxd.egress.rules.names import WEB_PORTS, Target, address_of, normalise
from sandboxd.errors import Invalid
from sandboxd.sandboxes.link.channel import Channel
from sandboxd.transfer.relay import Relay

from . import openings
from .gate import Passage
from .refusal import Refusal

T = TypeVar("T")


async def peek(channel: Channel, parse: Callable[[bytes], T | None]) -> T | None:
    """Read until `parse` has an answer, and leave it all unread. None if the client ends first."""
    data = b""
    try:
        for reads in range(openings.MAX_OPENING):
            if not (more := await channel.receive()):
                return None
            data += more
            if (found := parse(data)) is not None:
                return found
            if len(data) > openings.MAX_OPENING:
                break
            if reads > 8:  # Each round parses from the start, so let a trickle gather.
                await asyncio.sleep(0.005)
    finally:
        channel.unread = data
    raise Refusal(f"its opening is longer than {openings.MAX_OPENING // 1024} KiB", 431)


def check_server_names(target: Target, names: list[str]) -> None:
    if not names and target.port in WEB_PORTS and not address_of(target.host):
        raise Refusal("its TLS handshake names no server")
    for name in names:
        with suppress(Invalid):
            if normalise(name) == target.host:
                continue
        raise Refusal("its TLS handshake names another server")


class Tunnel:
    """The server is heard from the start, as it speaks first in SSH and MySQL."""

    def __init__(self, passage: Passage, server: Channel) -> None:
        self._passage, self._client, self._server = passage, passage.origin.channel, server
        self._ended = asyncio.Event()
        loop = asyncio.get_running_loop()
        self._relay = Relay(loop, self._client.sock, server.sock, self._ended.set)

    async def run(self, checked: bool = False) -> bool:
        """False if the client turns out to speak HTTP, whose requests are checked one by one."""
        try:
            if early := self._server.take_unread():
                await self._client.send(early)
            self._relay.down.start()
            if not checked and await self._check_opening() == "http":
                return False
            if opening := self._client.take_unread():
                await self._server.send(opening)
            self._passage.sent += len(opening)
            self._passage.received += len(early)
            self._relay.up.start()
            await self._ended.wait()
            return True
        finally:
            self._relay.stop()
            self._passage.sent += self._relay.up.moved
            self._passage.received += self._relay.down.moved

    async def _check_opening(self) -> str | None:
        target = self._passage.target
        kind = await peek(self._client, openings.protocol)
        if kind == "tls":
            if (hello := await peek(self._client, openings.client_hello)) is None:
                raise ConnectionResetError
            check_server_names(target, openings.server_names(hello))
        elif target.port in WEB_PORTS:  # Nothing unchecked may reach a shared web server.
            return "http"
        return kind
