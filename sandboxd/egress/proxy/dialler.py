"""Resolves an allowed name once, checks the addresses, and connects to one of those."""

import asyncio
import socket
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from ipaddress import ip_address
from typing import NamedTuple

import aiohappyeyeballs

from sandboxd.addresses import PRIVATE, Address, objection, own_addresses
from sandboxd.egress.rules.names import Target, address_of
from sandboxd.egress.rules.policy import Policy
from sandboxd.sandboxes.link.channel import Channel

from .refusal import Refusal
from .upstream import Upstream

_DIAL_SECONDS = 30


class Server(NamedTuple):
    channel: Channel
    address: str | None = None
    """Where a lookup led, spelt as in a rule."""
    proxy: Upstream | None = None
    """Set if the channel leads to this proxy, which takes plain requests with absolute URLs."""


def _spelt(address: Address) -> str:
    return f"[{address}]" if address.version == 6 else str(address)


def screen(policy: Policy, host: str, found: list[Address], own: set[Address]) -> list[Address]:
    """Those of a name's addresses that may be dialled."""
    usable, causes = [], []
    for address in found:
        kind = objection(address, own)
        if rule := policy.denial(_spelt(address)):
            causes.append(f"an address under {rule}")
        elif kind and not (kind == PRIVATE and policy.place(host) == "private"):
            causes.append(f"{kind}, which only the policy's [hosts] can open")
        else:
            usable.append(address)
    if not usable:
        raise Refusal(f"it resolves to {causes[0]}")
    return usable


class Dialler:
    def __init__(self, api_port: int, upstream: Upstream | None = None) -> None:
        self._api_port, self._upstream = api_port, upstream
        # Lookups block, and slow ones must not use up the threads that other work needs.
        self._resolvers = ThreadPoolExecutor(64, thread_name_prefix="resolve")

    def resolve(self, name: str) -> list[Address]:
        found = socket.getaddrinfo(name.encode(), None, type=socket.SOCK_STREAM)
        return [ip_address(str(entry[4][0]).partition("%")[0]) for entry in found]

    async def connect(self, addresses: list[Address], port: int) -> Channel:
        choices = [
            (
                socket.AF_INET6 if a.version == 6 else socket.AF_INET,
                socket.SOCK_STREAM,
                0,
                "",
                (str(a), port),
            )
            for a in addresses
        ]
        sock = await aiohappyeyeballs.start_connection(choices, happy_eyeballs_delay=0.25)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return Channel(sock)

    async def dial(self, policy: Policy, target: Target, plain_http: bool = False) -> Server:
        try:
            async with asyncio.timeout(_DIAL_SECONDS):
                return await self._dial(policy, target, plain_http)
        except OSError as error:
            raise Refusal(error.strerror or "it timed out", 502) from None

    async def _dial(self, policy: Policy, target: Target, plain_http: bool) -> Server:
        place = policy.place(target.host)
        if place is None and self._upstream:
            return await self._through(self._upstream, target, plain_http)
        if place is None or isinstance(place, str):
            found = await self._off_loop(self._look_up, policy, target.host)
            channel = await self.connect(found, target.port)
            return Server(channel, _spelt(ip_address(channel.sock.getpeername()[0])))
        if target.port == self._api_port and objection(place, set(own_addresses())) not in (
            None,
            PRIVATE,
        ):
            raise Refusal("it is sandboxd's own API")
        return Server(await self.connect([place], target.port))

    async def _through(self, proxy: Upstream, target: Target, plain_http: bool) -> Server:
        channel = await self.connect(await self._off_loop(self.resolve, proxy.host), proxy.port)
        if plain_http:  # Proxies commonly refuse CONNECT to port 80.
            return Server(channel, proxy=proxy)
        try:
            await proxy.open_tunnel(channel, target)
        except BaseException:
            channel.close()
            raise
        return Server(channel)

    async def _off_loop(self, look: Callable[..., list[Address]], *args: object) -> list[Address]:
        return await asyncio.get_running_loop().run_in_executor(self._resolvers, look, *args)

    def _look_up(self, policy: Policy, host: str) -> list[Address]:
        address = address_of(host)
        found = [address] if address else self.resolve(host)
        return screen(policy, host, found, set(own_addresses()))
