"""A network policy, and the function that decides whether a connection may be made."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from typing import Literal

from sandboxd.addresses import Address, why_not_public

from .names import WEB_PORTS, Pattern, Target, address_of, hosts_covering

HostsEntry = Address | Literal["private"]
"""What a policy's `[hosts]` table gives a name.

An address is dialled in place of looking the name up. "private" lets the name resolve to a
private address.
"""


@dataclass(frozen=True)
class Rule:
    """One entry of a policy's `allow` or `deny` list, or one grant."""

    pattern: Pattern
    source: str
    """Where the rule comes from: a file and line, or whom the grant is for."""
    allows: bool = True
    by: str | None = None
    """The member who made the grant."""

    def __str__(self) -> str:
        return f"{'allow' if self.allows else 'deny'} {self.pattern} ({self.source})"


class _RuleIndex:
    """Finds rules by host and port, since a policy may have tens of thousands."""

    def __init__(self, rules: Iterable[Rule]) -> None:
        self._rules: dict[tuple[str, int | None], tuple[int, Rule]] = {}
        for position, rule in enumerate(rules):
            self._rules.setdefault((rule.pattern.host, rule.pattern.port), (position, rule))

    def first(self, host: str, ports: Iterable[int | None]) -> Rule | None:
        """Return the earliest rule that covers the host and was written with one of these ports."""
        keys = product(hosts_covering(host), ports)
        found = [self._rules[key] for key in keys if key in self._rules]
        return min(found)[1] if found else None


@dataclass(frozen=True)
class Policy:
    """The rules of one policy file, with those of the bundles that it includes."""

    name: str
    source: str
    """The file and line that set `unknown`."""
    unknown: Literal["ask", "deny"] = "ask"
    """The verdict on a host that no rule covers."""
    allow: tuple[Rule, ...] = ()
    deny: tuple[Rule, ...] = ()
    hosts: dict[str, HostsEntry] = field(default_factory=dict)
    """The `[hosts]` table. A key is a name or a wildcard."""

    @cached_property
    def _allow(self) -> _RuleIndex:
        return _RuleIndex(self.allow)

    @cached_property
    def _deny(self) -> _RuleIndex:
        return _RuleIndex(self.deny)

    def rule_allowing(self, target: Target) -> Rule | None:
        """Return the first allow rule that covers the target, even if a deny rule does too."""
        ports = [target.port, None] if target.port in WEB_PORTS else [target.port]
        return self._allow.first(target.host, ports)

    def rule_denying(self, host: str) -> Rule | None:
        """Return the first deny rule that covers the host. A deny rule holds for every port."""
        return self._deny.first(host, [None])

    def hosts_entry(self, host: str) -> HostsEntry | None:
        """Return what `[hosts]` gives this name. The most exact entry wins."""
        return next((self.hosts[key] for key in hosts_covering(host) if key in self.hosts), None)


@dataclass(frozen=True)
class Decision:
    verdict: Literal["allow", "deny", "ask"]
    rule: str
    """The reason for the verdict, as the audit log and a refusal give it."""
    by: str | None = None
    """The member whose grant decided."""
    hosts_entry: HostsEntry | None = None


def decide(
    policy: Policy, grants: Iterable[Rule], target: Target, own: Iterable[Address] = ()
) -> Decision:
    """Decide whether a connection is allowed, is denied, or needs a person's answer.

    The first step that applies gives the verdict:

    1. A deny rule of the policy covers the host: deny. No grant overrides this.
    2. The host is an address that is not public, or is among this machine's `own`: deny.
    3. The host is `localhost` or a name below it, and has no entry in `[hosts]`: deny.
    4. A grant covers the host and port: allow or deny, as the first such grant says.
    5. An allow rule of the policy covers the host and port: allow.
    6. Otherwise ask or deny, as the policy's `unknown` says.

    No name is resolved here. The proxy's dialler screens the addresses of an allowed name.
    """
    if rule := policy.rule_denying(target.host):
        return Decision("deny", str(rule))
    if (address := address_of(target.host)) and (kind := why_not_public(address, set(own))):
        return Decision("deny", f"it is {kind}")
    hosts_entry = policy.hosts_entry(target.host)
    if not hosts_entry and f".{target.host}".endswith(".localhost"):
        return Decision("deny", "it is a loopback address")
    grant = next((grant for grant in grants if grant.pattern.covers(target)), None)
    if rule := grant or policy.rule_allowing(target):
        return Decision("allow" if rule.allows else "deny", str(rule), rule.by, hosts_entry)
    return Decision(policy.unknown, f'no rule, and unknown = "{policy.unknown}" ({policy.source})')


def how_looser(new: Policy, old: Policy) -> str | None:
    """Describe one way in which `new` could let through more than `old`, or return None."""
    if new.rule_denying("*"):
        return None
    for rule in old.deny:
        if not new.rule_denying(rule.pattern.host):
            return f"it does not deny {rule.pattern}"
    if (new.unknown, old.unknown) == ("ask", "deny"):
        return "it asks about unknown hosts"
    for pattern in (rule.pattern for rule in new.allow if not new.rule_denying(rule.pattern.host)):
        for port in pattern.ports:
            if not old.rule_allowing(Target(pattern.host, port)):
                return f"it allows {pattern}"
    # The old entries count too: dropping one can bring its names under a wider entry.
    for host in (*new.hosts, *old.hosts):
        if new.hosts_entry(host) not in (None, old.hosts_entry(host)):
            return f"its [hosts] opens {host}"
    return None
