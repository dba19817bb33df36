"""Policies and grants together: what a thread may reach now, and people's changes to that."""

import asyncio
from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime
from itertools import chain

from sandboxd.access.caller import Caller
from sandboxd.addresses import own_addresses
from sandboxd.egress.audit import Audit, Row
from sandboxd.egress.rules.names import Pattern, Target, hosts_covering, parse_allowed
from sandboxd.egress.rules.policy import Decision, Policy, decide, how_looser
from sandboxd.errors import Forbidden, NotFound
from sandboxd.protocol.records import Grant
from sandboxd.sandboxes.lifecycle.sandbox import Sandbox

from .grants import Grants, Holder
from .policies import Policies


def holder_of(sandbox: Sandbox) -> Holder:
    return Holder(sandbox.workspace, sandbox.id)


class Permissions:
    """Where a method takes a sandbox, None stands for everyone in the caller's workspace."""

    def __init__(self, policies: Policies, grants: Grants, audit: Audit) -> None:
        self.policies, self.grants, self._audit = policies, grants, audit
        self.on_change: Callable[[Sandbox | None], None] = lambda _: None
        self._learning: set[str] = set()
        self._expiry: asyncio.TimerHandle | None = None
        policies.on_change = self.changed

    def policy(self, sandbox: Sandbox) -> Policy:
        policy = self.policies.in_force(sandbox.policy)
        return replace(policy, unknown="ask", allow=()) if sandbox.id in self._learning else policy

    def decide(self, sandbox: Sandbox, target: Target) -> Decision:
        grants = self.grants.rules(holder_of(sandbox), target.host)
        if sandbox.id not in self._learning:
            grants = chain(grants, self.grants.rules(Holder(sandbox.workspace), target.host))
        return decide(self.policy(sandbox), grants, target, own_addresses())

    def surely_allowed(self, sandbox: Sandbox) -> list[Pattern]:
        """Those patterns that no denial cuts into."""
        policy = self.policy(sandbox)
        grants = self.grants.of(holder_of(sandbox)) + self.grants.of(Holder(sandbox.workspace))
        given = [(Pattern.parse(grant.host), grant.allowed) for grant in grants]
        given += [(rule.pattern, rule.allows) for rule in (*policy.allow, *policy.deny)]
        denied = {pattern.host for pattern, allows in given if not allows}
        over_denied = {host for each in denied for host in hosts_covering(each)}
        return [
            pattern
            for pattern, allows in given
            if allows
            and pattern.host not in over_denied
            and denied.isdisjoint(hosts_covering(pattern.host))
        ]

    def decide_for_new_thread(self, workspace: str, policy: str, target: Target) -> Decision:
        grants = self.grants.rules(Holder(workspace), target.host)
        return decide(self.policies.get(policy), grants, target, own_addresses())

    def how_looser(self, name: str, than: str) -> str | None:
        return how_looser(self.policies.in_force(name), self.policies.in_force(than))

    def check_choice(self, current: str, name: str, may_loosen: bool) -> str:
        chosen = self.policies.get(name)
        if not may_loosen and (how := how_looser(chosen, self.policies.in_force(current))):
            raise Forbidden(
                f"This token may not go from {current!r} to the looser {chosen.name!r}: {how}."
            )
        return chosen.name

    async def grant(
        self,
        caller: Caller,
        sandbox: Sandbox | None,
        host: str,
        seconds: float | None = None,
        allowed: bool = True,
    ) -> Grant:
        pattern = parse_allowed(host)
        if sandbox and allowed and (rule := self.policy(sandbox).rule_denying(pattern.host)):
            raise Forbidden(f"The policy forbids {pattern.host}: {rule}.")
        holder = holder_of(sandbox) if sandbox else Holder(caller.workspace)
        grant = await self.grants.add(holder, pattern, allowed, caller.member, seconds)
        lasting = f" for {seconds:g} s" if seconds else ""
        self._record(caller, sandbox, pattern, "granted" if allowed else "denied", lasting)
        self.changed(sandbox)
        return grant

    async def revoke(self, caller: Caller, sandbox: Sandbox | None, host: str) -> None:
        holder = holder_of(sandbox) if sandbox else Holder(caller.workspace)
        gone = self.grants.withdraw(holder, Pattern.parse(host))
        if not gone:
            whose = f"Thread {sandbox.thread!r} holds" if sandbox else "Everyone holds"
            name = Pattern.parse(host).host
            holders = dict.fromkeys([holder, Holder(caller.workspace)])
            wider = [str(rule) for holder in holders for rule in self.grants.rules(holder, name)]
            hint = f" These remain: {', '.join(wider)}." * bool(wider)
            raise NotFound(f"{whose} no grant for exactly {host!r}.{hint}")
        for pattern in gone:
            self._record(caller, sandbox, pattern, "revoked")
        self.changed(sandbox)
        await self.grants.erase(holder, gone)

    def _record(
        self,
        caller: Caller,
        sandbox: Sandbox | None,
        pattern: Pattern,
        verdict: str,
        lasting: str = "",
    ) -> None:
        rule = ("for this thread" if sandbox else "for everyone") + lasting
        row = Row(
            caller.workspace,
            sandbox.thread if sandbox else None,
            pattern.host,
            pattern.port,
            verdict,
            rule,
            caller.member,
        )
        self._audit.record(row, by_sandbox=False)

    def set_learning(self, sandbox: Sandbox, is_learning: bool) -> None:
        """Say whether to ask even about allowed hosts, and put the sandbox's policy into force."""
        self._learning.discard(sandbox.id)
        if is_learning:
            self._learning.add(sandbox.id)
        self.changed(sandbox)

    def changed(self, sandbox: Sandbox | None = None) -> None:
        expiry = self.grants.next_expiry()  # First, so that none slips by during the review.
        self.on_change(sandbox)
        if expiry:
            loop = asyncio.get_running_loop()
            when = loop.time() + (expiry - datetime.now(UTC)).total_seconds() + 0.01
            if not self._expiry or when < self._expiry.when():
                if self._expiry:
                    self._expiry.cancel()
                self._expiry = loop.call_at(when, self._on_expiry)

    def _on_expiry(self) -> None:
        self._expiry = None
        self.changed()

    def forget(self, sandbox: Sandbox) -> None:
        self.grants.forget(holder_of(sandbox))
        self._learning.discard(sandbox.id)
