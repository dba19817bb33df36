"""Resolves host names, and tells public addresses from those of this machine or its network.

The proxy screens a sandbox's connections with this, and the agent its connections to MCP servers.
"""

import socket
from collections.abc import Collection, Iterator
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

import psutil

Address = IPv4Address | IPv6Address

PRIVATE = "a private address"

# The first match wins. Python's `is_global` misses some of these, and varies with its version.
_RANGES = [
    (ip_network(network), kind)
    for kind, networks in {
        "a cloud metadata address": "169.254.169.254 100.100.100.200 168.63.129.16 192.0.0.192"
        " fd00:ec2::/32 fd20:ce::254",
        "a loopback address": "127.0.0.0/8 ::1",
        "a link-local address": "169.254.0.0/16 fe80::/10",
        "a multicast address": "224.0.0.0/4 ff00::/8",
        "a translated address": "::ffff:0:0/96 ::ffff:0:0:0/96 64:ff9b::/96 64:ff9b:1::/48"
        " 2002::/16 2001::/32 192.88.99.0/24",
        "a reserved address": "0.0.0.0/8 192.0.0.0/24 240.0.0.0/4 2001::/23",
        # With the shared, benchmarking and documentation ranges, which companies also use inside.
        PRIVATE: "10.0.0.0/8 172.16.0.0/12 192.168.0.0/16 100.64.0.0/10 198.18.0.0/15 192.0.2.0/24"
        " 198.51.100.0/24 203.0.113.0/24 fc00::/7 fec0::/10 2001:db8::/32 3fff::/20",
    }.items()
    for network in networks.split()
]
_PUBLIC_IPV6 = ip_network("2000::/3")


def why_not_public(address: Address, own: Collection[Address] = ()) -> str | None:
    """Return what kind of address this is, such as "a loopback address", or None if it is public.

    `own` holds this machine's addresses, which never count as public.
    """
    kind = next((kind for network, kind in _RANGES if address in network), None)
    if kind in (None, PRIVATE) and address in own:
        return "an address of this host"
    if kind is None and address.version == 6 and address not in _PUBLIC_IPV6:
        return "a reserved address"
    return kind


def own_addresses() -> Iterator[Address]:
    """Yield the addresses of this machine's network interfaces."""
    for entries in psutil.net_if_addrs().values():
        for entry in entries:
            if entry.family in (socket.AF_INET, socket.AF_INET6):
                yield ip_address(entry.address.partition("%")[0])


def resolve(name: str | bytes) -> list[Address]:
    """Look up a name's addresses, without screening them. This blocks."""
    found = socket.getaddrinfo(name, None, type=socket.SOCK_STREAM)
    return [ip_address(str(entry[4][0]).partition("%")[0]) for entry in found]


def resolve_and_screen(host: str | bytes | Address) -> list[tuple[Address, str | None]]:
    """Return each of a host's addresses with what `why_not_public` says of it. This blocks.

    Connect to one of these addresses and never to the name, which may resolve differently again.
    """
    found = [host] if isinstance(host, Address) else resolve(host)
    own = set(own_addresses())
    return [(address, why_not_public(address, own)) for address in found]
