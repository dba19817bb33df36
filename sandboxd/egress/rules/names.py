"""Host names, normalised once and in the same way for rules and for requests."""

import re
from dataclasses import dataclass
from functools import cache
from ipaddress import IPv4Address, IPv6Address
from typing import NamedTuple

import idna
from tldextract import TLDExtract

from sandboxd.errors import Invalid

WEB_PORTS = (80, 443)

_NAME = re.compile(r"(?:[a-z0-9_](?:[a-z0-9_-]{0,61}[a-z0-9_])?(?:\.(?!$)|$))+\Z")
# Resolvers read such a name as an IPv4 address: 2130706433, 0x7f.1, 127.1.
_ENDS_IN_NUMBER = re.compile(r"(?:^|\.)(?:[0-9]+|0x[0-9a-f]*)\Z")
_AUTHORITY = re.compile(r"(\[[^\]]*\]|[^:]*)(?::([0-9]{1,5}))?")
_SCHEME_PORTS = {"http": None, "https": None, "ws": None, "wss": None, "ssh": 22, "git": 9418}


def _refuse(text: str, cause: str) -> Invalid:
    return Invalid(f"{text[:100]!a} {cause}.")


def normalise(text: str) -> str:
    """A lower-case ASCII name without a final dot, or an address in its one standard spelling."""
    if len(text) > 1000 or not text.isprintable() or "%" in text:
        raise _refuse(text, "is not a host name")
    if text.startswith("[") and text.endswith("]"):
        try:
            return f"[{IPv6Address(text[1:-1])}]"
        except ValueError:
            raise _refuse(text, "has brackets round something that is no IPv6 address") from None
    try:
        name = text.lower() if text.isascii() else idna.encode(text, uts46=True).decode()
    except UnicodeError:
        raise _refuse(text, "is not a valid international name") from None
    name = name.removesuffix(".")
    if len(name) > 253 or not _NAME.match(name):
        raise _refuse(text, "is not a host name")
    if _ENDS_IN_NUMBER.search(name):
        try:
            return str(IPv4Address(name))
        except ValueError:
            raise _refuse(text, "is neither a name nor an address in the form 192.0.2.1") from None
    return name


def address_of(host: str) -> IPv4Address | IPv6Address | None:
    """The address that a normalised host spells, if it is one."""
    if host.startswith("["):
        return IPv6Address(host[1:-1])
    return IPv4Address(host) if _ENDS_IN_NUMBER.search(host) else None


def split_port(text: str) -> tuple[str, int | None]:
    match = _AUTHORITY.fullmatch(text)
    if not match or (match[2] and not 0 < int(match[2]) < 65536):
        raise _refuse(text, "is not HOST or HOST:PORT (put an IPv6 address in brackets)")
    return match[1], int(match[2]) if match[2] else None


class Target(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: str, default_port: int | None = None) -> "Target":
        host, port = split_port(text)
        if not (port := port or default_port):
            raise _refuse(text, "has no port")
        return cls(normalise(host), port)

    @classmethod
    def typed(cls, text: str) -> "Target":
        """As a person asks about it. No port means 443, or 80 after http://."""
        pattern = Pattern.parse(text)
        usual = 80 if text.strip().lower().startswith("http://") else 443
        return cls(normalise(pattern.host), pattern.port or usual)

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"


@dataclass(frozen=True)
class Pattern:
    """`example.com`, `*.example.com` or `*`. Without a port it is for ports 80 and 443."""

    host: str
    port: int | None = None

    @classmethod
    def parse(cls, entry: str) -> "Pattern":
        """As people type or paste it."""
        scheme, _, rest = entry.strip().rpartition("://")
        authority = rest.removesuffix("/")
        if re.search(r"[/?#]", authority):
            raise _refuse(entry, "has a path, and rules can be enforced only for whole hosts")
        if "@" in authority:
            raise Invalid(
                "An entry with a user name or password is not a host. Give the host alone."
            )
        host, port = split_port(authority)
        if scheme and not port:
            if scheme.lower() not in _SCHEME_PORTS:
                raise _refuse(entry, "needs a port: write HOST:PORT")
            port = _SCHEME_PORTS[scheme.lower()]
        if host == "*":
            return cls(host, port)
        if "*" in host.removeprefix("*.") or host.startswith("."):
            raise _refuse(entry, "is no wildcard that we know: write *.example.com")
        name = normalise(host.removeprefix("*."))
        if not host.startswith("*."):
            return cls(name, port)
        if address_of(name):
            raise _refuse(entry, "puts a wildcard on an address")
        return cls(f"*.{name}", port)

    @classmethod
    def parse_allowed(cls, entry: str) -> "Pattern":
        """Also refuse a wildcard over names that anyone can register."""
        pattern = cls.parse(entry)
        if pattern.host == "*" or (pattern.host[0] == "*" and _is_shared(pattern.host[2:])):
            raise _refuse(entry, "covers a public or shared-hosting suffix: name the hosts")
        return pattern

    def covers_host(self, host: str) -> bool:
        """`host` is normalised, or is another pattern's."""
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
    """What follows each of its dots."""
    return [name[at + 1 :] for at, character in enumerate(name) if character == "."]


def hosts_covering(host: str) -> set[str]:
    """The `host` of every pattern that covers this one. Large policies are searched by these."""
    return {host, "*", *(f"*.{ending}" for ending in _endings(host))}


@cache
def _suffixes() -> set[str]:
    """The Public Suffix List that tldextract ships, with shared hosting, and all that lies above.

    Nothing is fetched.
    """
    lister = TLDExtract(cache_dir=None, suffix_list_urls=(), include_psl_private_domains=True)
    return {
        ending
        for suffix in lister.tlds
        if not suffix.startswith("!")
        for ending in _endings(
            "." + (suffix if suffix.isascii() else suffix.encode("idna").decode())
        )
    }


def _is_shared(name: str) -> bool:
    """Whether `name` is a suffix, or has one below it, as amazonaws.com has."""
    _, dot, parent = name.partition(".")
    return not dot or name in _suffixes() or f"*.{parent}" in _suffixes()
