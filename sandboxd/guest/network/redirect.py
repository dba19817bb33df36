"""Catches clients that ignore proxy variables: TCP to a made-up address comes to the guest."""

from __future__ import annotations

import fcntl
import os
import socket
import struct

from ..system.loop import Loop
from . import dns

PORT = 3129
_SIOCSIFADDR, _SIOCSIFNETMASK, _SO_ORIGINAL_DST = 0x8916, 0x891C, 80
_RULES = (
    "table ip sandboxd { chain out { type nat hook output priority -100; "
    f"ip daddr {dns.FIRST_ADDRESS}/{dns.PREFIX_LENGTH} ip protocol tcp redirect to :{PORT}; }}; }}"
)


class Redirect:
    """Set up as root, in two steps so that the guest can go on starting while nft runs."""

    def __init__(self) -> None:
        self.names = dns.Names()
        self.problem: str | None = None
        try:
            self._nft = os.posix_spawnp("nft", ["nft", _RULES], {})
        except OSError:
            self.problem = "the image has no nft program"

    def finish(self, loop: Loop) -> None:
        if not self.problem and os.waitpid(self._nft, 0)[1]:
            self.problem = "the kernel or the runtime has no nftables NAT"
        if self.problem:
            return
        try:
            _claim_range()
            dns.serve(loop, self.names)
            with open("/etc/resolv.conf", "w") as resolvers:
                resolvers.write("nameserver 127.0.0.1\n")
        except OSError as error:
            self.problem = f"the route could not be set up: {error.strerror}"

    def destination(self, client: socket.socket) -> tuple[bytes, int]:
        """The name and port that a caught client meant, or the address if we made up none such."""
        original = client.getsockopt(socket.SOL_IP, _SO_ORIGINAL_DST, 16)
        port, address = struct.unpack_from("!2xH4s", original)
        return self.names.name(address) or socket.inet_ntoa(address).encode(), port


def _claim_range() -> None:
    """An address on the loopback device makes its whole network local."""
    mask = (-1 << 32 - dns.PREFIX_LENGTH).to_bytes(4, "big", signed=True)
    with socket.socket() as sock:
        for request, value in (
            (_SIOCSIFADDR, socket.inet_aton(dns.FIRST_ADDRESS)),
            (_SIOCSIFNETMASK, mask),
        ):
            fcntl.ioctl(sock, request, struct.pack("16sH2x4s16x", b"lo:1", socket.AF_INET, value))
