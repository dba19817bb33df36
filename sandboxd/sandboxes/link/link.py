"""The daemon's end of one sandbox's socket."""

import asyncio
import os
import socket
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from sandboxd.errors import SandboxFailed, TooMany
from sandboxd.protocol.frames import CALL, CONTROL, DIAL, DIAL_IF_ROOM, TUNNEL
from sandboxd.protocol.layout import SOCKET_NAME
from sandboxd.tasks import Tasks

from .call import Body, GuestCall, parse, read_frame
from .channel import Channel

T = TypeVar("T")

MAX_CALLS = 256
MAX_TUNNELS = 1024
_MAX_CONNECTIONS = MAX_TUNNELS + 64  # Those that have a task here. Calls belong to their caller.
_MAX_SPARE = 4
_DIAL_SECONDS = 30
_SEND_BUFFER = 1 << 20
# Nobody waits for these, so at the limit of processes none is killed to make room for them.
_OUR_OWN = ("usage", "blocked", "released", "connected")


@dataclass
class _Hello:
    version: str
    redirect_problem: str | None = None


class Link:
    def __init__(
        self,
        directory: Path,
        on_tunnel: Callable[[Channel], Awaitable[None]],
        on_lost: Callable[[], None],
    ) -> None:
        self._on_tunnel, self._on_lost = on_tunnel, on_lost
        self._loop = asyncio.get_running_loop()
        self._tasks = Tasks()
        self._control: Channel | None = None
        self._spare: list[Channel] = []
        self._in_use: set[Channel] = set()
        self._waiters: deque[asyncio.Future[Channel | None]] = deque()
        self._calls = self._tunnels = 0
        self.connected = asyncio.Event()
        self.reporting = asyncio.Semaphore(2)  # Refused connections must not crowd out callers.
        self.hello = _Hello("")
        self._listener = _listen(directory)
        self._resume_accepting()

    def _resume_accepting(self) -> None:
        if self._listener.fileno() >= 0:
            self._loop.add_reader(self._listener, self._accept)

    def _accept(self) -> None:
        try:
            if len(self._tasks) >= _MAX_CONNECTIONS:
                raise ConnectionRefusedError
            sock, _ = self._listener.accept()
        except BlockingIOError:
            return
        except OSError:  # This sandbox has its share, or the daemon is out of descriptors.
            self._loop.remove_reader(self._listener)
            self._loop.call_later(0.05, self._resume_accepting)
            return
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SEND_BUFFER)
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
            self._drop_calls()
            self._on_lost()

    def _drop_calls(self) -> None:
        while self._spare:
            self._spare.pop().close()
        self.cut_off_calls()

    def cut_off_calls(self) -> None:
        for channel in self._in_use:
            channel.interrupt()
        while self._waiters:
            if not (waiter := self._waiters.popleft()).done():
                waiter.set_result(None)

    def _offer(self, channel: Channel) -> None:
        while self._waiters:
            if not (waiter := self._waiters.popleft()).done():
                waiter.set_result(channel)
                return
        if self._control and len(self._spare) < _MAX_SPARE:
            self._spare.append(channel)
        else:
            channel.close()

    async def _take(self, dial: bytes) -> Channel:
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
        if self._calls >= MAX_CALLS:
            raise TooMany(f"This sandbox is already serving {MAX_CALLS} calls.")
        self._calls += 1
        try:
            channel = await self._take(DIAL_IF_ROOM if call in _OUR_OWN else DIAL)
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
        """A call whose whole answer is one value."""
        async with self.call(call, body, **arguments) as exchange:
            return await exchange.value(kind)

    async def close(self) -> None:
        if self._listener.fileno() >= 0:
            self._loop.remove_reader(self._listener)
            self._listener.close()
        await self._tasks.cancel()


def _listen(directory: Path) -> socket.socket:
    """Open to all, because only the sandbox can reach it: the state directory is closed."""
    directory.mkdir(exist_ok=True)
    directory.chmod(0o755)
    (directory / SOCKET_NAME).unlink(missing_ok=True)
    listener = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
    fd = os.open(directory, os.O_PATH)
    try:
        listener.bind(f"/proc/self/fd/{fd}/{SOCKET_NAME}")  # An address holds only 107 bytes.
    finally:
        os.close(fd)
    (directory / SOCKET_NAME).chmod(0o666)
    listener.listen(4096)
    return listener
