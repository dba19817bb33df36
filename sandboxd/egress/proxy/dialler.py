"""Connects to the server of an allowed connection.

A name is resolved once, and only addresses that passed the checks are dialled, so a name that
resolves differently the second time gains nothing.
"""

import asyncio
import socket
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from ipaddress import ip_address
from typing import NamedTuple

import aiohappyeyeballs

from sandboxd import addresses
from sandboxd.addresses import PRIVATE, Address
from sandboxd.egress.rules.names import Target, address_of
from sandboxd.egress.rules.policy import Policy
from sandboxd.sandboxes.link.channel import Channel

from .refusal import Refusal
from .upstream import UpstreamProxy

_DIAL_SECONDS = 30
_FAMILIES = {4: socket.AF_INET, 6: socket.AF_INET6}
# Lookups block, and slow ones must not use up the threads that other work needs.
_RESOLVERS = ThreadPoolExecutor(64, thread_name_prefix="resolve")


class Server(NamedTuple):
    """An open connection to a server."""

    channel: Channel
    address: str | None = None
    """The server's address, written as in a rule. None if `[hosts]` or a proxy chose it."""
    proxy: UpstreamProxy | None = None
    """Set if the channel leads to this proxy, which takes plain requests with absolute URLs."""


def _as_host(address: Address) -> str:
    return f"[{address}]" if address.version == 6 else str(address)


def usable_addresses(policy: Policy, host: str) -> list[Address]:
    """Resolve a host, and return the addresses that the policy lets us dial. This blocks.

    Raises `Refusal` if there are none.
    """
    usable, causes = [], []
    for address, kind in addresses.resolve_and_screen(address_of(host) or host.encode()):
        if rule := policy.rule_denying(_as_host(address)):
            causes.append(f"an address under {rule}")
        elif kind and not (kind == PRIVATE and policy.hosts_entry(host) == "private"):
            causes.append(f"{kind}, which only the policy's [hosts] can open")
        else:
            usable.append(address)
    if not usable:
        raise Refusal(f"it resolves to {causes[0]}")
    return usable


async def _connect(found: list[Address], port: int) -> Channel:
    """Connect to whichever of the addresses answers first."""
    choices = [(_FAMILIES[a.version], socket.SOCK_STREAM, 0, "", (str(a), port)) for a in found]
    sock = await aiohappyeyeballs.start_connection(choices, happy_eyeballs_delay=0.25)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return Channel(sock)


async def _dial_through(proxy: UpstreamProxy, target: Target, plain_http: bool) -> Server:
    loop = asyncio.get_running_loop()
    found = await loop.run_in_executor(_RESOLVERS, addresses.resolve, proxy.host.encode())
    channel = await _connect(found, proxy.port)
    if plain_http:  # Proxies commonly refuse CONNECT to port 80.
        return Server(channel, proxy=proxy)
    try:
        await proxy.open_tunnel(channel, target)
    except BaseException:
        channel.close()
        raise
    return Server(channel)


@dataclass
class Dialler:
    api_port: int
    """The port of the daemon's own API, which no entry in `[hosts]` can open to a sandbox."""
    upstream: UpstreamProxy | None = None

    async def dial(self, policy: Policy, target: Target, plain_http: bool = False) -> Server:
        """Connect to the target, or raise `Refusal`.

        A name with no entry in `[hosts]` goes through the upstream proxy, if there is one. A name
        that `[hosts]` gives an address goes to that address. Any other is resolved and screened.
        `plain_http` says that the caller will send HTTP requests, and needs no tunnel.
        """
        try:
            async with asyncio.timeout(_DIAL_SECONDS):
                return await self._dial(policy, target, plain_http)
        except OSError as error:
            raise Refusal(error.strerror or "it timed out", 502) from None

    async def _dial(self, policy: Policy, target: Target, plain_http: bool) -> Server:
        entry = policy.hosts_entry(target.host)
        if entry is None and self.upstream:
            return await _dial_through(self.upstream, target, plain_http)
        if isinstance(entry, Address):
            if target.port == self.api_port and _may_be_this_machine(entry):
                raise Refusal("it is sandboxd's own API")
            return Server(await _connect([entry], target.port))
        loop = asyncio.get_running_loop()
        found = await loop.run_in_executor(_RESOLVERS, usable_addresses, policy, target.host)
        channel = await _connect(found, target.port)
        return Server(channel, _as_host(ip_address(channel.sock.getpeername()[0])))


def _may_be_this_machine(address: Address) -> bool:
    return addresses.why_not_public(address, set(addresses.own_addresses())) not in (None, PRIVATE)
