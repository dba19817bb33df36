"""Combines a sandbox's policy and grants to say what it may reach."""

from dataclasses import dataclass, field, replace
from itertools import chain

from sandboxd.addresses import own_addresses
from sandboxd.egress.rules.names import Pattern, Target, hosts_covering
from sandboxd.egress.rules.policy import Decision, Policy, decide, how_looser
from sandboxd.errors import Forbidden
from sandboxd.sandboxes.lifecycle.sandbox import Sandbox

from .grants import Grantee, Grants
from .policies import Policies


@dataclass
class Permissions:
    policies: Policies
    grants: Grants
    learning: set[str] = field(default_factory=set)
    """The ids of the sandboxes that ask about every host for which they have no grant of their own.

    `sandboxd policy learn` uses this to find out which hosts a command needs.
    """

    def policy(self, sandbox: Sandbox) -> Policy:
        """Return the policy that applies to the sandbox at this moment."""
        policy = self.policies.in_force(sandbox.policy)
        return replace(policy, unknown="ask", allow=()) if sandbox.id in self.learning else policy

    def decide(self, sandbox: Sandbox, target: Target) -> Decision:
        """Decide on a connection. The sandbox's own grants come before its workspace's."""
        grants = self.grants.rules(Grantee.of(sandbox), target.host)
        if sandbox.id not in self.learning:
            grants = chain(grants, self.grants.rules(Grantee(sandbox.workspace), target.host))
        return decide(self.policy(sandbox), grants, target, own_addresses())

    def decide_for_new_sandbox(self, workspace: str, policy: str, target: Target) -> Decision:
        """Decide as for a sandbox that has this policy and no grants of its own."""
        grants = self.grants.rules(Grantee(workspace), target.host)
        return decide(self.policies.get(policy), grants, target, own_addresses())

    def surely_allowed(self, sandbox: Sandbox) -> list[Pattern]:
        """Return the patterns that the sandbox may reach, without those that overlap a denial."""
        policy = self.policy(sandbox)
        grants = self.grants.of(Grantee.of(sandbox)) + self.grants.of(Grantee(sandbox.workspace))
        given = [(Pattern.parse(grant.host), grant.allowed) for grant in grants]
        given += [(rule.pattern, rule.allows) for rule in (*policy.allow, *policy.deny)]
        denied = {pattern.host for pattern, allows in given if not allows}
        covering_denied = {host for each in denied for host in hosts_covering(each)}
        allowed = [each for each, allows in given if allows and each.host not in covering_denied]
        return [each for each in allowed if denied.isdisjoint(hosts_covering(each.host))]

    def how_looser(self, name: str, than: str) -> str | None:
        """Describe one way in which the policy `name` allows more than another, or return None."""
        return how_looser(self.policies.in_force(name), self.policies.in_force(than))

    def check_choice(self, current: str, name: str, may_loosen: bool) -> str:
        """Check a change from the policy `current` to `name`, and return the latter's own name.

        Raises `NotFound` if there is no such policy, and `Forbidden` if it allows more than the
        current one and `may_loosen` is false.
        """
        chosen = self.policies.get(name)
        if not may_loosen and (how := how_looser(chosen, self.policies.in_force(current))):
            raise Forbidden(
                f"This token may not go from {current!r} to the looser {chosen.name!r}: {how}."
            )
        return chosen.name

    def forget(self, sandbox: Sandbox) -> None:
        self.grants.forget(Grantee.of(sandbox))
        self.learning.discard(sandbox.id)
