"""Makes calls to one sandbox's guest, and hands its outgoing connections to the proxy."""

import asyncio
import socket
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import TypeVar

from sandboxd.errors import SandboxFailed, TooMany
from sandboxd.protocol.frames import CALL, CONTROL, DIAL, DIAL_IF_ROOM, TUNNEL
from sandboxd.runtime import Runtime
from sandboxd.tasks import Tasks

from .call import Body, GuestCall, parse, read_frame
from .channel import Channel

T = TypeVar("T")
ServeTunnel = Callable[[Channel], Awaitable[None]]

MAX_CALLS = 256
MAX_TUNNELS = 1024
_MAX_CONNECTIONS = MAX_TUNNELS + 64
"""The most that are served at once. Call connections do not count, as their callers serve them."""
_MAX_SPARE = 4
_DIAL_SECONDS = 30
_BACKGROUND_CALLS = ("usage", "blocked", "released", "connected")
"""Calls that no user waits for. At the limit of processes, none is killed to make room for them."""


@dataclass
class _Hello:
    """The first message of a guest."""

    version: str
    redirect_problem: str | None = None
    """Why clients that ignore the proxy variables cannot get out, if they cannot."""


class Link:
    """All connections from one guest. The guest opens each, and its first byte says what it is for.

    One control connection shows that the guest is alive, and asks it to open more. A call
    connection serves one call at a time and is then reused. A tunnel leads to the outside.
    """

    def __init__(
        self, runtime: Runtime, id: str, on_tunnel: ServeTunnel, on_lost: Callable[[], None]
    ) -> None:
        """`on_lost` is called when the guest has gone, as when its container stops."""
        self._on_tunnel, self._on_lost = on_tunnel, on_lost
        self._loop = asyncio.get_running_loop()
        self._tasks = Tasks()
        self._control: Channel | None = None
        self._spare: list[Channel] = []
        self._in_use: set[Channel] = set()
        self._waiters: deque[asyncio.Future[Channel | None]] = deque()
        self._calls = self._tunnels = 0
        self.connected = asyncio.Event()
        self.reporting = asyncio.Semaphore(2)
        """Bounds the calls that report refused connections, so they cannot crowd out users'."""
        self.hello = _Hello("")
        self._stop_listening = runtime.listen(id, self._on_connection, self._has_room)

    def _has_room(self) -> bool:
        return len(self._tasks) < _MAX_CONNECTIONS

    def _on_connection(self, sock: socket.socket) -> None:
        self._tasks.start("serve a sandbox's connection", self._serve(Channel(sock)))

    async def _serve(self, channel: Channel) -> None:
        purpose = None
        try:
            with suppress(OSError, SandboxFailed):
                purpose = await channel.read(1)
                if purpose == CALL:
                    self._offer(channel)
                elif purpose == CONTROL and not self._control:
                    await self._serve_control(channel)
                elif purpose == TUNNEL and self._tunnels < MAX_TUNNELS:
                    await self._serve_tunnel(channel)
        finally:
            if purpose != CALL:
                channel.close()

    async def _serve_tunnel(self, channel: Channel) -> None:
        self._tunnels += 1
        try:
            await self._on_tunnel(channel)
        finally:
            self._tunnels -= 1

    async def _serve_control(self, channel: Channel) -> None:
        self._control = channel
        try:
            self.hello = parse(_Hello, (await read_frame(channel))[1])
            await channel.send(DIAL)  # So that the first call need not wait for one.
            self.connected.set()
            await channel.receive()  # The guest says no more, so this returns when it is gone.
        finally:
            self._control = None
            self.connected.clear()
            while self._spare:
                self._spare.pop().close()
            self.cut_off_calls()
            self._on_lost()

    def cut_off_calls(self) -> None:
        """Make each call that is under way, or waiting for a connection, fail."""
        for channel in self._in_use:
            channel.interrupt()
        while self._waiters:
            if not (waiter := self._waiters.popleft()).done():
                waiter.set_result(None)

    def _offer(self, channel: Channel) -> None:
        """Give a free call connection to a caller who waits for one, or keep it for later."""
        while self._waiters:
            if not (waiter := self._waiters.popleft()).done():
                waiter.set_result(channel)
                return
        if self._control and len(self._spare) < _MAX_SPARE:
            self._spare.append(channel)
        else:
            channel.close()

    async def _take(self, dial: bytes) -> Channel:
        """Return a spare call connection, or send `dial` to have the guest open a new one."""
        if self._spare:
            return self._spare.pop()
        if self._control:
            waiter: asyncio.Future[Channel | None] = self._loop.create_future()
            with suppress(OSError):  # TimeoutError is one.
                self._control.sock.send(dial)
                self._waiters.append(waiter)
                async with asyncio.timeout(_DIAL_SECONDS):
                    if channel := await waiter:
                        return channel
        raise SandboxFailed("The sandbox does not answer.")

    @asynccontextmanager
    async def call(
        self, call: str, /, body: Body | None = None, **arguments: object
    ) -> AsyncIterator[GuestCall]:
        """Send a call to the guest, whose answer the block then reads.

        `call` is the name of a method in guest/calls/, which gets the `arguments` and the `body`.
        """
        if self._calls >= MAX_CALLS:
            raise TooMany(f"This sandbox is already serving {MAX_CALLS} calls.")
        self._calls += 1
        try:
            channel = await self._take(DIAL_IF_ROOM if call in _BACKGROUND_CALLS else DIAL)
            self._in_use.add(channel)
            exchange = GuestCall(channel)
            try:
                await exchange.send({"call": call, **arguments}, body)
                yield exchange
            finally:
                self._in_use.discard(channel)
                if exchange.complete:
                    self._offer(channel)
                else:
                    channel.close()
        finally:
            self._calls -= 1

    async def ask(
        self, kind: type[T], call: str, /, body: Body | None = None, **arguments: object
    ) -> T:
        """Make a call whose whole answer is one value, and check that it is of this `kind`."""
        async with self.call(call, body, **arguments) as exchange:
            return await exchange.value(kind)

    async def close(self) -> None:
        self._stop_listening()
        await self._tasks.cancel()
