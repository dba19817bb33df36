"""A raw socket on the event loop. Raw, so that it can be handed to a relay without a buffer."""

import asyncio
import socket
from contextlib import suppress

# Bytes that have come are read without a turn of the loop, but a flood must not starve others.
_READS_PER_TURN = 8


class Channel:
    """The task that uses a channel closes it. Others may only `interrupt` it."""

    def __init__(self, sock: socket.socket) -> None:
        sock.setblocking(False)
        self.sock = sock
        self.unread = b""
        self._reads = 0
        self._waiter: asyncio.Future[None] | None = None
        self._loop = asyncio.get_running_loop()

    async def receive(self, most: int = 65536) -> bytes:
        """Whatever comes next, or nothing at the end."""
        if self.unread:
            return self.take_unread()
        self._reads += 1
        if not self._reads % _READS_PER_TURN:
            await asyncio.sleep(0)
        while True:
            try:
                return self.sock.recv(most)
            except BlockingIOError:
                self._waiter = self._loop.create_future()
            self._loop.add_reader(self.sock.fileno(), self._on_readable)
            await self._waiter

    def _on_readable(self) -> None:
        """The socket stays registered between reads, which `loop.sock_recv` does anew for each."""
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)
        else:
            self._loop.remove_reader(self.sock.fileno())

    def take_unread(self) -> bytes:
        data, self.unread = self.unread, b""
        return data

    def is_quiet(self) -> bool:
        """Whether the peer has neither spoken nor left."""
        try:
            self.sock.recv(1, socket.MSG_PEEK)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    async def read(self, size: int) -> bytes:
        """Exactly `size` bytes."""
        parts = []
        while size:
            data = await self.receive(max(size, 4096))
            if not data:
                raise ConnectionResetError("The connection ended early.")
            parts.append(data[:size])
            self.unread = data[size:]
            size -= len(parts[-1])
        return b"".join(parts)

    async def send(self, data: bytes | memoryview) -> None:
        await self._loop.sock_sendall(self.sock, data)

    def end_output(self) -> None:
        self.sock.shutdown(socket.SHUT_WR)

    def interrupt(self) -> None:
        with suppress(OSError):
            self.sock.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        if self._waiter and self.sock.fileno() >= 0:
            self._loop.remove_reader(self.sock.fileno())
        self.sock.close()
