"""The guest's end of one call connection."""

from __future__ import annotations

import json
import os
import socket
from collections.abc import Iterator

from ...protocol.frames import END, EVENT, HEADER

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class Refused(Exception):
    """A call that cannot be served, under one of the API's problem codes."""

    def __init__(self, code: str, detail: str) -> None:
        super().__init__(detail)
        self.code = code


class Hangup(Exception):
    """The daemon closed the connection."""


class Connection:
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
        kind, size = HEADER.unpack(self._read(HEADER.size))
        return kind, self._read(size)

    def request(self) -> Any:
        return json.loads(self.receive()[1])

    def data(self) -> Iterator[bytes]:
        """The data that follows a request. It ends normally only if all of it came."""
        while True:
            kind, payload = self.receive()
            if kind == END:
                return
            yield payload

    def send(self, kind: int, payload: bytes | bytearray) -> None:
        """Buffered, so that a small answer leaves in one write."""
        self._outgoing.write(HEADER.pack(kind, len(payload)))
        self._outgoing.write(payload)

    def send_json(self, value: object, kind: int = EVENT) -> None:
        self.send(kind, json.dumps(value).encode())

    def flush(self) -> None:
        self._outgoing.flush()


def to_link(path: str) -> str:
    """In a checkpoint, a path is its bytes read as Latin-1, as a name need not be UTF-8."""
    return os.fsencode(path).decode("latin-1")


def from_link(path: str) -> str:
    return os.fsdecode(path.encode("latin-1"))


def readable(text: str) -> str:
    """A name from the file system, which need not be UTF-8, made fit for JSON."""
    return text.encode(errors="surrogateescape").decode(errors="replace")
