"""One output stream of a command, in bounded memory."""

from ...protocol.frames import MAX_PAYLOAD


class OutputBuffer:
    """Keeps a stream's first `head` bytes, and its last `tail` bytes in a ring behind them."""

    def __init__(self, head: int, tail: int) -> None:
        self._head, self.tail = head, tail
        self._buffer = bytearray()
        self.size = 0
        """How many bytes the stream has had in all, kept or not."""

    @property
    def memory(self) -> int:
        return len(self._buffer)

    def _position(self, offset: int) -> int:
        """Return where in the buffer the byte at this offset of the stream belongs."""
        return offset if offset < self._head else self._head + (offset - self._head) % self.tail

    def append(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            start = self._position(self.size)
            piece = rest[: self._head + self.tail - start]
            if start == len(self._buffer):
                self._buffer += piece
            else:
                memoryview(self._buffer)[start : start + len(piece)] = piece
            self.size += len(piece)
            rest = rest[len(piece) :]

    def read(self, offset: int) -> tuple[int, bytearray]:
        """Return the next kept bytes at or after `offset`, preceded by their own offset."""
        if not self._buffer:
            return max(offset, self.size), bytearray()
        tail_start = self.size - self.tail
        if offset >= self._head:
            offset = max(offset, tail_start)
        end = self._head if offset < self._head < tail_start else self.size
        start = self._position(offset)
        return offset, self._buffer[start : start + max(0, min(end - offset, MAX_PAYLOAD))]

    def forget(self) -> None:
        """Free the memory. The size stays, so a reader learns what it missed."""
        self._buffer = bytearray()


def stdout_and_stderr(most: int) -> list[OutputBuffer]:
    """Return two buffers that each keep `most` bytes: half from the start, half from the end."""
    return [OutputBuffer(most // 2, most - most // 2) for _ in range(2)]
