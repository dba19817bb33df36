"""Parses the first bytes that a client sends. A function returns None while it needs more bytes."""

import re
from typing import Literal

from .refusal import Refusal

MAX_HEAD = 64 * 1024
"""The most bytes that the head of an HTTP message or a TLS ClientHello may have."""

_CONNECT = re.compile(rb"CONNECT ([!-~\x80-\xff]+) HTTP/1\.[01]\r?\n")
_END_OF_HEAD = re.compile(rb"\n\r?\n")
_METHODS = (b"GET ", b"HEAD ", b"POST ", b"PUT ", b"DELETE ", b"OPTIONS ", b"PATCH ", b"TRACE ")
_REQUEST_LINE = re.compile(rb"[!-~]+ +[^\r\n]* HTTP/1\.[0-9][ \t]*\r?\n")
_HANDSHAKE, _CLIENT_HELLO, _SERVER_NAME = 22, 1, 0


def end_of_head(data: bytes) -> int | None:
    """Return the length of an HTTP message's head, with the blank line that ends it."""
    end = _END_OF_HEAD.search(data)
    return end.end() if end else None


def is_connect(data: bytes) -> bool | None:
    return None if len(data) < len(b"CONNECT ") else data.startswith(b"CONNECT ")


def connect_request(data: bytes) -> tuple[str, int] | None:
    """Return the HOST:PORT that a CONNECT request names, and the length of the request."""
    if not (end := end_of_head(data)):
        return None
    if not (match := _CONNECT.match(data)):
        raise Refusal("this is not a well-formed CONNECT request", 400)
    return match[1].decode(errors="replace"), end


def protocol(data: bytes) -> Literal["tls", "http", "other"] | None:
    """Tell which protocol the client speaks.

    Only bytes that begin like TLS or HTTP need more. Another client may be waiting for an answer.
    """
    if data[:1] == bytes([_HANDSHAKE]):
        return None if len(data) < 2 else "tls" if data[1] == 3 else "other"
    line = data.lstrip(b"\r\n")
    if b"\n" in line:
        return "http" if _REQUEST_LINE.match(line) else "other"
    if line and any(method.startswith(line[: len(method)]) for method in _METHODS):
        return None
    return "other"


class _Cursor:
    """Reads the fields of a TLS message in order. It is true while bytes remain."""

    def __init__(self, data: bytes) -> None:
        self._data, self._at = data, 0

    def __bool__(self) -> bool:
        return self._at < len(self._data)

    def take(self, size: int) -> bytes:
        self._at += size
        if self._at > len(self._data):
            raise Refusal("the TLS ClientHello is malformed")
        return self._data[self._at - size : self._at]

    def number(self, size: int) -> int:
        return int.from_bytes(self.take(size))

    def vector(self, length_size: int) -> bytes:
        """Read a field that starts with its own length, written in `length_size` bytes."""
        return self.take(self.number(length_size))


def client_hello(data: bytes) -> bytes | None:
    """Return the body of a TLS ClientHello, which may span several records (RFC 8446, 5.1)."""
    message, at = bytearray(), 0
    while len(message) < 4 or len(message) < 4 + int.from_bytes(message[1:4]):
        size = int.from_bytes(data[at + 3 : at + 5])
        if len(data) < at + 5 + size:
            return None
        if data[at] != _HANDSHAKE or not size:
            raise Refusal("the TLS ClientHello is malformed")
        message += data[at + 5 : at + 5 + size]
        at += 5 + size
    if message[0] != _CLIENT_HELLO or len(message) != 4 + int.from_bytes(message[1:4]):
        raise Refusal("the TLS handshake does not open with one ClientHello")
    return bytes(message[4:])


def server_names(hello: bytes) -> list[str]:
    """Return every server name in a ClientHello, as servers differ in which of several they use."""
    cursor = _Cursor(hello)
    cursor.take(2 + 32)  # version, random
    for length_size in (1, 2, 1):  # session id, cipher suites, compression methods
        cursor.vector(length_size)
    extensions = _Cursor(cursor.vector(2) if cursor else b"")
    names = []
    while extensions:
        kind, body = extensions.number(2), _Cursor(extensions.vector(2))
        if kind == _SERVER_NAME:
            entries = _Cursor(body.vector(2))
            while entries:
                entries.take(1)
                names.append(entries.vector(2).decode("ascii", errors="replace"))
            if body:
                raise Refusal("the TLS ClientHello is malformed")
    if cursor:
        raise Refusal("the TLS ClientHello is malformed")
    return names
