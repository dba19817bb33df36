"""One connection on which the daemon makes calls, and how file names are written on it."""

import json
import os
import socket
from collections.abc import Iterator

from ...protocol.frames import END, EVENT, HEADER


class Refused(Exception):
    """A call cannot be served. `code` is one of the API's problem codes, such as "conflict"."""

    def __init__(self, code: str, detail: str) -> None:
        super().__init__(detail)
        self.code = code


class Hangup(Exception):
    """The connection is over, so no answer is sent. Usually the daemon has closed it."""


class Connection:
    """Blocking reads and buffered writes of frames. It serves one call after another."""

    def __init__(self, sock: socket.socket) -> None:
        self.sock = sock
        self._incoming = sock.makefile("rb")
        self._outgoing = sock.makefile("wb")

    def _read(self, size: int) -> bytes:
        data = self._incoming.read(size)
        if len(data) < size:
            raise Hangup
        return data

    def receive(self) -> tuple[int, bytes]:
        """Wait for the next frame, and return its kind and its payload."""
        kind, size = HEADER.unpack(self._read(HEADER.size))
        return kind, self._read(size)

    def data(self) -> Iterator[bytes]:
        """Yield the data that follows a request. Raise Hangup if it is cut off before its end."""
        while (frame := self.receive())[0] != END:
            yield frame[1]

    def send(self, kind: int, payload: bytes | bytearray) -> None:
        """Add a frame to the buffer, so that a small answer leaves in one write at `flush`."""
        self._outgoing.write(HEADER.pack(kind, len(payload)))
        self._outgoing.write(payload)

    def send_json(self, value: object, kind: int = EVENT) -> None:
        self.send(kind, json.dumps(value).encode())

    def flush(self) -> None:
        self._outgoing.flush()


def to_link(path: str) -> str:
    """Return a path as checkpoints write it: its bytes read as Latin-1, as it need not be UTF-8."""
    return os.fsencode(path).decode("latin-1")


def from_link(path: str) -> str:
    """Undo `to_link`."""
    return os.fsdecode(path.encode("latin-1"))


def readable(text: str) -> str:
    """Return a name from the file system with any bytes that are not UTF-8 replaced, for JSON."""
    return text.encode(errors="surrogateescape").decode(errors="replace")
