"""Answers every name with a made-up address, from which the name can be told. No query leaves."""

from __future__ import annotations

import itertools
import socket
import struct
from contextlib import suppress

from ..system.loop import Loop

FIRST_ADDRESS, PREFIX_LENGTH = "198.18.0.1", 15  # Reserved for benchmarks by RFC 2544.
_BASE = int.from_bytes(socket.inet_aton(FIRST_ADDRESS), "big")
_MAX_NAMES = 8192
_HEADER = struct.Struct("!HHHHHH")  # id, flags, and the sizes of the four sections
_A_IN = b"\0\1\0\1"  # type A, class IN
_ANSWER = b"\xc0\x0c" + _A_IN + struct.pack("!IH", 5, 4)  # the asked name, seconds to live, length
_REPLY, _RECURSION_DESIRED, _NO_QUERY = 0x8480, 0x0100, 0xF800


class Names:
    def __init__(self) -> None:
        self._addresses: dict[bytes, bytes] = {}  # The least recently asked for comes first.
        self._names: dict[bytes, bytes] = {}
        self._offsets = itertools.count()

    def address(self, name: bytes) -> bytes:
        address = self._addresses.pop(name, None)
        while not address:
            offset = 1 + next(self._offsets) % ((1 << 32 - PREFIX_LENGTH) - 3)
            if (candidate := (_BASE + offset).to_bytes(4, "big")) not in self._names:
                address = candidate
        self._addresses[name], self._names[address] = address, name
        if len(self._addresses) > _MAX_NAMES:
            del self._names[self._addresses.pop(next(iter(self._addresses)))]
        return address

    def name(self, address: bytes) -> bytes | None:
        return self._names.get(address)


def answer(query: bytes, names: Names) -> bytes | None:
    """An address for type A, no records for other types, and nothing for what is no query."""
    if len(query) < _HEADER.size:
        return None
    id, flags, questions, *_ = _HEADER.unpack_from(query)
    labels, at = [], _HEADER.size
    while at < len(query) and 0 < query[at] < 64:
        labels.append(query[at + 1 : at + 1 + query[at]])
        at += 1 + query[at]
    name, end = b".".join(labels).lower(), at + 5
    if flags & _NO_QUERY or questions != 1 or end > len(query) or query[at] or len(name) > 253:
        return None
    records = [_ANSWER + names.address(name)] if name and query[at + 1 : end] == _A_IN else []
    header = _HEADER.pack(id, _REPLY | flags & _RECURSION_DESIRED, 1, len(records), 0, 0)
    return b"".join([header, query[_HEADER.size : end], *records])


def serve(loop: Loop, names: Names) -> None:
    server = socket.socket(socket.AF_INET, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
    server.bind(("127.0.0.1", 53))

    def on_query() -> None:
        with suppress(OSError):
            query, asker = server.recvfrom(1024)
            if reply := answer(query, names):
                server.sendto(reply, asker)

    loop.add_reader(server.fileno(), on_query)
