"""Which proxy, if any, the client uses to reach a daemon."""

import socket
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from urllib.parse import urlsplit

from sandboxd.errors import Invalid


def proxy_for(url: str) -> str | None:
    """Return the URL of the proxy for the daemon at `url`, or None to connect directly.

    The proxy is the one in HTTP_PROXY or HTTPS_PROXY, according to the scheme of `url`. NO_PROXY
    exempts domains and address ranges. The three names may also be in lower case.

    A daemon on this machine is never reached through a proxy, which would be given the token and
    would connect to its own machine instead.
    """
    parts = urlsplit(url)
    host = (parts.hostname or "").rstrip(".")
    address = _as_address(host)
    if f".{host}".endswith(".localhost") or (address and _is_this_machine(address)):
        return None
    from urllib.request import getproxies, proxy_bypass  # A local daemon is spared this import.

    proxies = getproxies()
    if parts.scheme not in proxies or proxy_bypass(parts.netloc):
        return None
    for entry in proxies.get("no", "").split(","):  # `proxy_bypass` does not know ranges.
        with suppress(ValueError):
            if address and address in ip_network(entry.strip(), strict=False):
                return None
    scheme, _, rest = proxies[parts.scheme].rpartition("://")
    if scheme.lower() not in ("", "http"):
        raise Invalid(
            f"{parts.scheme.upper()}_PROXY must start with http://, not {scheme}://. To reach the"
            f" daemon without a proxy, add {host} to NO_PROXY."
        )
    return f"http://{rest}"


def _as_address(host: str) -> IPv4Address | IPv6Address | None:
    """Read `host` as a resolver does, for which 127.1 is an address too. A name gives None."""
    with suppress(OSError, ValueError):
        return ip_address(host if ":" in host else socket.inet_aton(host))
    return None


def _is_this_machine(address: IPv4Address | IPv6Address) -> bool:
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_unspecified
