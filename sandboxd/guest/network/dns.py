"""A DNS server that gives each name a made-up address of its own. No query leaves the sandbox."""

import itertools
import socket
import struct
from contextlib import suppress

from ..system.loop import EpollLoop

FIRST_ADDRESS, PREFIX_LENGTH = "198.18.0.1", 15  # Reserved for benchmarks by RFC 2544.
_BASE = int.from_bytes(socket.inet_aton(FIRST_ADDRESS), "big")
_MAX_NAMES = 8192
_HEADER = struct.Struct("!HHHHHH")  # id, flags, and the sizes of the four sections
_A_IN = b"\0\1\0\1"  # type A, class IN
_ANSWER = b"\xc0\x0c" + _A_IN + struct.pack("!IH", 5, 4)  # the asked name, seconds to live, length
_REPLY, _RECURSION_DESIRED, _NO_QUERY = 0x8480, 0x0100, 0xF800


class Names:
    """Maps names to made-up addresses and back. It forgets the least recently used names."""

    def __init__(self) -> None:
        self._addresses: dict[bytes, bytes] = {}  # The least recently asked for comes first.
        self._names: dict[bytes, bytes] = {}
        self._offsets = itertools.count()

    def address(self, name: bytes) -> bytes:
        """Return the four bytes of this name's address, making one up if it has none."""
        address = self._addresses.pop(name, None)
        while not address:
            offset = 1 + next(self._offsets) % ((1 << 32 - PREFIX_LENGTH) - 3)
            if (candidate := (_BASE + offset).to_bytes(4, "big")) not in self._names:
                address = candidate
        self._addresses[name] = address
        self._names[address] = name
        if len(self._addresses) > _MAX_NAMES:
            del self._names[self._addresses.pop(next(iter(self._addresses)))]
        return address

    def name(self, address: bytes) -> bytes | None:
        """Return the name that has this address, or None."""
        return self._names.get(address)


def answer(query: bytes, names: Names) -> bytes | None:
    """Return the reply to a packet, or None if it is not a valid query.

    A query of type A gets an address, and one of any other type gets no records.
    """
    if len(query) < _HEADER.size:
        return None
    id, flags, questions, *_ = _HEADER.unpack_from(query)
    labels = []
    at = _HEADER.size
    while at < len(query) and 0 < query[at] < 64:
        labels.append(query[at + 1 : at + 1 + query[at]])
        at += 1 + query[at]
    name = b".".join(labels).lower()
    end = at + 5  # Past the final zero, the type and the class.
    if flags & _NO_QUERY or questions != 1 or end > len(query) or query[at] or len(name) > 253:
        return None
    records = [_ANSWER + names.address(name)] if name and query[at + 1 : end] == _A_IN else []
    header = _HEADER.pack(id, _REPLY | flags & _RECURSION_DESIRED, 1, len(records), 0, 0)
    return b"".join([header, query[_HEADER.size : end], *records])


def serve(loop: EpollLoop, names: Names) -> None:
    """Answer queries on 127.0.0.1:53, from the event loop."""
    server = socket.socket(socket.AF_INET, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
    server.bind(("127.0.0.1", 53))

    def on_query() -> None:
        with suppress(OSError):
            query, asker = server.recvfrom(1024)
            if reply := answer(query, names):
                server.sendto(reply, asker)

    loop.add_reader(server.fileno(), on_query)
