"""Reads the binary frames in which the daemon sends a command's output."""

from collections.abc import AsyncIterator

from sandboxd.protocol.frames import HEADER, MESSAGE
from sandboxd.protocol.records import FRAMES_TYPE, STREAMS, Chunk, Stream, unfinished

ACCEPT_FRAMES = {"Accept": FRAMES_TYPE}
"""The header that asks the daemon for frames instead of JSON."""


class Position:
    """How far stdout or stderr has been read, with what the next `Chunk` must carry over."""

    def __init__(self, name: Stream, offset: int) -> None:
        self._name, self.offset = name, offset
        self._skipped = 0
        self._lead = b""

    def skip_to(self, offset: int) -> None:
        """Note that the stream goes on at `offset`, as the bytes before it are no longer kept."""
        if offset != self.offset:
            self._skipped += offset - self.offset
            self.offset, self._lead = offset, b""

    def chunk(self, data: bytes) -> Chunk:
        """Return `data` as the stream's next chunk, and move past it."""
        chunk = Chunk(self._name, data, self.offset, self._skipped, self._lead)
        self.offset, self._skipped = self.offset + len(data), 0
        self._lead = unfinished(self._lead + data[-3:])
        return chunk


async def frames(pieces: AsyncIterator[bytes]) -> AsyncIterator[tuple[int, bytes]]:
    """Yield the kind and the payload of each frame.

    Output is passed on as it arrives, without waiting for the rest of its frame. Other frames are
    JSON, and are yielded whole.
    """
    buffer, kind, left = b"", MESSAGE, 0
    async for piece in pieces:
        buffer, at = buffer + piece, 0
        while True:
            if not left:
                if len(buffer) - at < HEADER.size:
                    break
                kind, left = HEADER.unpack_from(buffer, at)
                at += HEADER.size
            size = min(left, len(buffer) - at)
            if left and (not size or (size < left and kind not in STREAMS)):
                break
            yield kind, buffer[at : at + size]
            at, left = at + size, left - size
        buffer = buffer[at:]
