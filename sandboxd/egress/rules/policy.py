"""A policy, and the one pure function that decides."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Generic, Literal, TypeVar

from sandboxd.addresses import Address, objection
from sandboxd.protocol.records import Explanation

from .names import Pattern, Target, address_of, hosts_covering

T = TypeVar("T")
Verdict = Literal["allow", "deny", "ask"]
Place = Address | Literal["private"]


@dataclass(frozen=True)
class Rule:
    pattern: Pattern
    source: str
    """A file and line, or the kind of grant."""
    allows: bool = True
    by: str | None = None

    def __str__(self) -> str:
        return f"{'allow' if self.allows else 'deny'} {self.pattern} ({self.source})"


class _Index(Generic[T]):
    """Entries by host, since a policy may have tens of thousands."""

    def __init__(self, entries: Iterable[tuple[Pattern, T]]) -> None:
        self._by_host: dict[str, dict[int | None, tuple[int, T]]] = {}
        for position, (pattern, value) in enumerate(entries):
            self._by_host.setdefault(pattern.host, {}).setdefault(pattern.port, (position, value))

    def covering(self, host: str, ports: Iterable[int | None] = (None,)) -> list[T]:
        """Those whose pattern covers the host and has one of these ports, in their first order."""
        by_port = [self._by_host[name] for name in hosts_covering(host) if name in self._by_host]
        return [v for _, v in sorted(each[p] for p in ports for each in by_port if p in each)]


@dataclass(frozen=True)
class Policy:
    name: str
    source: str
    unknown: Literal["ask", "deny"] = "ask"
    allow: tuple[Rule, ...] = ()
    deny: tuple[Rule, ...] = ()
    hosts: tuple[tuple[Pattern, Place], ...] = ()

    @cached_property
    def _allow(self) -> _Index[Rule]:
        return _Index((rule.pattern, rule) for rule in self.allow)

    @cached_property
    def _deny(self) -> _Index[Rule]:
        return _Index((rule.pattern, rule) for rule in self.deny)

    @cached_property
    def _hosts(self) -> _Index[tuple[Pattern, Place]]:
        return _Index((entry[0], entry) for entry in self.hosts)

    def allowing(self, target: Target) -> list[Rule]:
        rules = self._allow.covering(target.host, (None, target.port))
        return [rule for rule in rules if rule.pattern.covers(target)]

    def denial(self, host: str) -> Rule | None:
        return next(iter(self._deny.covering(host)), None)

    def place(self, host: str) -> Place | None:
        """Where `[hosts]` puts this name. The most exact entry wins."""
        found = self._hosts.covering(host)
        return max(found, key=lambda e: len(e[0].host.lstrip("*")))[1] if found else None


@dataclass(frozen=True)
class Decision:
    verdict: Verdict
    rule: str
    by: str | None = None
    place: Place | None = None


def decide(
    policy: Policy, grants: Iterable[Rule], target: Target, own: Iterable[Address] = ()
) -> Decision:
    """The policy's denials, the address rules, the grants in order, its allows, its `unknown`."""
    if rule := policy.denial(target.host):
        return Decision("deny", str(rule))
    place = policy.place(target.host)
    if (address := address_of(target.host)) and (kind := objection(address, set(own))):
        return Decision("deny", f"it is {kind}")
    if not place and f".{target.host}".endswith(".localhost"):
        return Decision("deny", "it is a loopback address")
    for rule in (*grants, *policy.allowing(target)):
        if rule.pattern.covers(target):
            return Decision("allow" if rule.allows else "deny", str(rule), rule.by, place)
    return Decision(policy.unknown, f'no rule, and unknown = "{policy.unknown}" ({policy.source})')


def explain(policy: str, target: Target, decision: Decision) -> Explanation:
    address = str(decision.place) if decision.place else None
    return Explanation(*target, policy, decision.verdict, decision.rule, decision.by, address)


def looser(new: Policy, old: Policy) -> str | None:
    """A way in which `new` could let through what `old` does not."""
    if new.denial("*"):
        return None
    for rule in old.deny:
        if not new.denial(rule.pattern.host):
            return f"it does not deny {rule.pattern}"
    if (new.unknown, old.unknown) == ("ask", "deny"):
        return "it asks about unknown hosts"
    for pattern in (rule.pattern for rule in new.allow if not new.denial(rule.pattern.host)):
        for port in pattern.ports:
            if not old.allowing(Target(pattern.host, port)):
                return f"it allows {pattern}"
    # An entry that is dropped can bring its names under a wider one.
    for pattern, _ in (*new.hosts, *old.hosts):
        if new.place(pattern.host) not in (None, old.place(pattern.host)):
            return f"its [hosts] opens {pattern}"
    return None
