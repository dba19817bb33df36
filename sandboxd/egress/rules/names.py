"""Parses host names. Rules and requests are normalised alike, so that they can be compared."""

import re
from dataclasses import dataclass
from functools import cache
from ipaddress import IPv4Address, IPv6Address
from typing import NamedTuple

import idna
from tldextract import TLDExtract

from sandboxd.addresses import Address, why_not_public
from sandboxd.errors import Invalid

WEB_PORTS = (80, 443)

_NAME = re.compile(r"(?:[a-z0-9_](?:[a-z0-9_-]{0,61}[a-z0-9_])?(?:\.(?!$)|$))+\Z")
# Resolvers read such a name as an IPv4 address: 2130706433, 0x7f.1, 127.1.
_ENDS_IN_NUMBER = re.compile(r"(?:^|\.)(?:[0-9]+|0x[0-9a-f]*)\Z")
_AUTHORITY = re.compile(r"(\[[^\]]*\]|[^:]*)(?::([0-9]{1,5}))?")
_SCHEME_PORTS = {"http": None, "https": None, "ws": None, "wss": None, "ssh": 22, "git": 9418}


def _invalid(text: str, cause: str) -> Invalid:
    return Invalid(f"{text[:100]!a} {cause}.")


def normalise(text: str) -> str:
    """Return the one standard spelling of a host, or raise `Invalid`.

    A name becomes lower-case ASCII without a final dot. An IPv6 address keeps its brackets.
    """
    if len(text) > 1000 or not text.isprintable() or "%" in text:
        raise _invalid(text, "is not a host name")
    if text.startswith("[") and text.endswith("]"):
        try:
            return f"[{IPv6Address(text[1:-1])}]"
        except ValueError:
            raise _invalid(text, "has brackets round something that is no IPv6 address") from None
    try:
        name = text.lower() if text.isascii() else idna.encode(text, uts46=True).decode()
    except UnicodeError:
        raise _invalid(text, "is not a valid international name") from None
    name = name.removesuffix(".")
    if len(name) > 253 or not _NAME.match(name):
        raise _invalid(text, "is not a host name")
    if _ENDS_IN_NUMBER.search(name):
        try:
            return str(IPv4Address(name))
        except ValueError:
            raise _invalid(text, "is neither a name nor an address in the form 192.0.2.1") from None
    return name


def address_of(host: str) -> Address | None:
    """Return the address that a normalised host spells, or None if the host is a name."""
    if host.startswith("["):
        return IPv6Address(host[1:-1])
    return IPv4Address(host) if _ENDS_IN_NUMBER.search(host) else None


def _split_port(text: str) -> tuple[str, int | None]:
    match = _AUTHORITY.fullmatch(text)
    if not match or (match[2] and not 0 < int(match[2]) < 65536):
        raise _invalid(text, "is not HOST or HOST:PORT (put an IPv6 address in brackets)")
    return match[1], int(match[2]) if match[2] else None


class Target(NamedTuple):
    """The normalised host and the port that a connection is for."""

    host: str
    port: int

    @classmethod
    def parse(cls, text: str, default_port: int | None = None) -> "Target":
        """Parse HOST:PORT as a client sends it to the proxy."""
        host, port = _split_port(text)
        if not (port := port or default_port):
            raise _invalid(text, "has no port")
        return cls(normalise(host), port)

    @classmethod
    def parse_typed(cls, text: str) -> "Target":
        """Parse a host or URL that a person typed. No port means 443, or 80 after http://."""
        pattern = Pattern.parse(text)
        usual = 80 if text.strip().lower().startswith("http://") else 443
        return cls(normalise(pattern.host), pattern.port or usual)

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"


@dataclass(frozen=True)
class Pattern:
    """The hosts that a rule is for: `example.com`, `*.example.com` or `*`.

    A pattern without a port covers ports 80 and 443.
    """

    host: str
    port: int | None = None

    @classmethod
    def parse(cls, entry: str) -> "Pattern":
        """Parse a pattern as people type or paste it, perhaps with a scheme and a final slash."""
        scheme, _, rest = entry.strip().rpartition("://")
        authority = rest.removesuffix("/")
        if re.search(r"[/?#]", authority):
            raise _invalid(entry, "has a path, and rules can be enforced only for whole hosts")
        if "@" in authority:
            raise Invalid(
                "An entry with a user name or password is not a host. Give the host alone."
            )
        host, port = _split_port(authority)
        if scheme and not port:
            if scheme.lower() not in _SCHEME_PORTS:
                raise _invalid(entry, "needs a port: write HOST:PORT")
            port = _SCHEME_PORTS[scheme.lower()]
        if host == "*":
            return cls(host, port)
        if "*" in host.removeprefix("*.") or host.startswith("."):
            raise _invalid(entry, "is no wildcard that we know: write *.example.com")
        name = normalise(host.removeprefix("*."))
        if not host.startswith("*."):
            return cls(name, port)
        if address_of(name):
            raise _invalid(entry, "puts a wildcard on an address")
        return cls(f"*.{name}", port)

    def covers_host(self, host: str) -> bool:
        """Whether the pattern covers this normalised host, whatever the port."""
        if self.host[0] != "*":
            return host == self.host
        # No address ends in a name's last label, so only `*` alone covers addresses.
        return host.endswith(self.host[1:])

    @property
    def ports(self) -> tuple[int, ...]:
        return (self.port,) if self.port else WEB_PORTS

    def covers(self, target: Target) -> bool:
        return target.port in self.ports and self.covers_host(target.host)

    def __str__(self) -> str:
        return f"{self.host}:{self.port}" if self.port else self.host


def _endings(name: str) -> list[str]:
    """Return what follows each dot of a name: `b.c` and `c` for `a.b.c`."""
    return [name[at + 1 :] for at, character in enumerate(name) if character == "."]


def hosts_covering(host: str) -> list[str]:
    """Return the `host` of every pattern that covers this host or wildcard, most exact first."""
    return [host, *(f"*.{ending}" for ending in _endings(host)), "*"]


@cache
def _public_suffixes() -> set[str]:
    """Return the entries of the Public Suffix List, and every domain above one.

    The list is the copy that tldextract ships, with its shared-hosting part. Nothing is fetched.
    """
    lister = TLDExtract(cache_dir=None, suffix_list_urls=(), include_psl_private_domains=True)
    listed = [suffix for suffix in lister.tlds if not suffix.startswith("!")]
    in_ascii = [suffix if suffix.isascii() else suffix.encode("idna").decode() for suffix in listed]
    return {ending for suffix in in_ascii for ending in _endings(f".{suffix}")}


def _is_shared(name: str) -> bool:
    """Whether anyone can get a name below this one, as with `co.uk` and `amazonaws.com`."""
    _, dot, parent = name.partition(".")
    return not dot or name in _public_suffixes() or f"*.{parent}" in _public_suffixes()


def parse_allowed(entry: str) -> Pattern:
    """Parse an entry of an allow list, or the host of a grant.

    Raises `Invalid` for a wildcard over names that anyone can register, and for an address that
    is not public.
    """
    pattern = Pattern.parse(entry)
    if pattern.host == "*" or (pattern.host[0] == "*" and _is_shared(pattern.host[2:])):
        raise _invalid(entry, "covers a public or shared-hosting suffix: name the hosts")
    if (address := address_of(pattern.host)) and (kind := why_not_public(address)):
        raise Invalid(f"{pattern.host} is {kind}. Only a name in the policy's [hosts] opens that.")
    return pattern
