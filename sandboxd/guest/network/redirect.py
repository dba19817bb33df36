"""Catches clients that ignore proxy variables: TCP to a made-up address comes to the guest."""

import fcntl
import os
import socket
import struct

from ..system.loop import EpollLoop
from . import dns

PORT = 3129
_SIOCSIFADDR, _SIOCSIFNETMASK, _SO_ORIGINAL_DST = 0x8916, 0x891C, 80
_RULES = (
    "table ip sandboxd { chain out { type nat hook output priority -100; "
    f"ip daddr {dns.FIRST_ADDRESS}/{dns.PREFIX_LENGTH} ip protocol tcp redirect to :{PORT}; }}; }}"
)


class Redirect:
    """The nftables rule and the DNS server that do the catching.

    Making it starts nft, and `finish` waits for nft, so that the guest can go on starting in
    between. Both need root.
    """

    def __init__(self) -> None:
        self._names = dns.Names()
        self.problem: str | None = None
        """Why such clients cannot be caught in this sandbox, if they cannot."""
        try:
            self._nft = os.posix_spawnp("nft", ["nft", _RULES], {})
        except OSError:
            self.problem = "the image has no nft program"

    def finish(self, loop: EpollLoop) -> None:
        """Wait for nft, then start the DNS server and point /etc/resolv.conf at it."""
        if not self.problem and os.waitpid(self._nft, 0)[1]:
            self.problem = "the kernel or the runtime has no nftables NAT"
        if self.problem:
            return
        try:
            _claim_range()
            dns.serve(loop, self._names)
            with open("/etc/resolv.conf", "w") as resolvers:
                resolvers.write("nameserver 127.0.0.1\n")
        except OSError as error:
            self.problem = f"the route could not be set up: {error.strerror}"

    def destination(self, client: socket.socket) -> tuple[bytes, int]:
        """Return the host name and port that a caught client meant to reach.

        An address that was not made up for a name is returned in place of the name.
        """
        original = client.getsockopt(socket.SOL_IP, _SO_ORIGINAL_DST, 16)
        port, address = struct.unpack_from("!2xH4s", original)
        return self._names.name(address) or socket.inet_ntoa(address).encode(), port


def _claim_range() -> None:
    """Make all the made-up addresses local, by giving the loopback device one in their network."""
    mask = (-1 << 32 - dns.PREFIX_LENGTH).to_bytes(4, "big", signed=True)
    with socket.socket() as sock:
        for request, value in (
            (_SIOCSIFADDR, socket.inet_aton(dns.FIRST_ADDRESS)),
            (_SIOCSIFNETMASK, mask),
        ):
            fcntl.ioctl(sock, request, struct.pack("16sH2x4s16x", b"lo:1", socket.AF_INET, value))
