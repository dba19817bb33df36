"""Relays an admitted connection unread, once its first bytes are seen to be for the admitted host.

Many hosts share an address, so a client could otherwise reach one that it is not allowed.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from sandboxd.egress.rules.names import WEB_PORTS, Target, address_of, normalise
from sandboxd.errors import Invalid
from sandboxd.sandboxes.link.channel import Channel
from sandboxd.transfer.relay import Relay

from . import first_bytes
from .gate import Admission
from .refusal import Refusal

T = TypeVar("T")


async def peek(channel: Channel, parse: Callable[[bytes], T | None]) -> T | None:
    """Read until `parse` returns something, and return that, or None if the client ends first.

    The bytes are put back, so that the next read gets them again.
    """
    data = b""
    try:
        for reads in range(first_bytes.MAX_HEAD):
            if not (more := await channel.receive()):
                return None
            data += more
            if (found := parse(data)) is not None:
                return found
            if len(data) > first_bytes.MAX_HEAD:
                break
            if reads > 8:  # Each round parses from the start, so let a slow client's bytes gather.
                await asyncio.sleep(0.005)
    finally:
        channel.unread = data
    raise Refusal(f"its opening is longer than {first_bytes.MAX_HEAD // 1024} KiB", 431)


def _check_server_names(target: Target, names: list[str]) -> None:
    """Raise `Refusal` unless the server names in a TLS handshake fit the target."""
    if not names and target.port in WEB_PORTS and not address_of(target.host):
        raise Refusal("its TLS handshake names no server")
    for name in names:
        with suppress(Invalid):
            if normalise(name) == target.host:
                continue
        raise Refusal("its TLS handshake names another server")


async def _needs_http_checks(client: Channel, target: Target) -> bool:
    """Check the client's first bytes, and return whether it must be served as plain HTTP."""
    protocol = await peek(client, first_bytes.protocol)
    if protocol != "tls":
        # Nothing unchecked may reach a shared web server.
        return protocol == "http" or target.port in WEB_PORTS
    if (hello := await peek(client, first_bytes.client_hello)) is None:
        raise ConnectionResetError
    _check_server_names(target, first_bytes.server_names(hello))
    return False


async def run_tunnel(admission: Admission, server: Channel, checked: bool = False) -> bool:
    """Relay bytes both ways until the connection ends, and return True.

    Unless the connection is `checked` already, the client's first bytes are checked before any
    reach the server. If they must be served as plain HTTP, this returns False and leaves them
    unread. The server's bytes pass from the start, as it speaks first in SSH and MySQL.
    """
    client, ended = admission.requester.channel, asyncio.Event()
    relay = Relay(asyncio.get_running_loop(), client.sock, server.sock, ended.set)
    try:
        if from_server := server.take_unread():
            await client.send(from_server)
        relay.down.start()
        if not checked and await _needs_http_checks(client, admission.target):
            return False
        if from_client := client.take_unread():
            await server.send(from_client)
        admission.sent += len(from_client)
        admission.received += len(from_server)
        relay.up.start()
        await ended.wait()
        return True
    finally:
        relay.stop()
        admission.sent += relay.up.moved
        admission.received += relay.down.moved
