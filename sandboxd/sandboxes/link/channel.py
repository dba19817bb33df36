"""A socket on the event loop.

asyncio's streams read ahead into a buffer, so their sockets cannot be handed to a relay.
"""

import asyncio
import socket
from contextlib import suppress

_READS_PER_TURN = 8
"""How many reads of waiting bytes may go by before other tasks get a turn."""


class Channel:
    """One connection. The task that uses it closes it, and others may only `interrupt` it."""

    def __init__(self, sock: socket.socket) -> None:
        sock.setblocking(False)
        self.sock = sock
        self.unread = b""
        """Bytes that were taken from the socket, and that the next read returns first."""
        self._reads = 0
        self._waiter: asyncio.Future[None] | None = None
        self._loop = asyncio.get_running_loop()

    async def receive(self, most: int = 65536) -> bytes:
        """Return the next bytes that arrive, or `b""` once the peer has ended its output."""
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
        """Wake the reader. The socket stays registered, unlike with `loop.sock_recv`."""
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)
        else:
            self._loop.remove_reader(self.sock.fileno())

    def take_unread(self) -> bytes:
        data, self.unread = self.unread, b""
        return data

    def is_quiet(self) -> bool:
        """Whether the peer has neither sent anything nor closed the connection."""
        try:
            self.sock.recv(1, socket.MSG_PEEK)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    async def read(self, size: int) -> bytes:
        """Return exactly `size` bytes, or raise `ConnectionResetError`."""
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
