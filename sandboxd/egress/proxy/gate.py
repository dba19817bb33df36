"""Admits connections, holds those that need a person's answer, and ends those that lose permission.

Each verdict is recorded in the audit log.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import UTC, datetime

from sandboxd.egress.approvals.permissions import Permissions
from sandboxd.egress.approvals.questions import MAX_QUESTIONS, Questions
from sandboxd.egress.audit import Audit, AuditEntry
from sandboxd.egress.rules.names import Target
from sandboxd.egress.rules.policy import Decision
from sandboxd.sandboxes.lifecycle.sandbox import Sandbox
from sandboxd.tasks import first_of

from .dialler import Dialler, Server
from .refusal import Refusal
from .requester import Requester


@dataclass(eq=False)
class Admission:
    """A connection that has been allowed and is still open."""

    requester: Requester
    target: Target
    decision: Decision
    task: asyncio.Task[object]
    """The task that serves the connection. Cancelling it closes the connection."""
    sent: int = 0
    """How many bytes have gone to the server."""
    received: int = 0
    """How many bytes have come from the server."""
    address: str | None = None
    """The address that the target's name resolved to, which a later deny rule may cover."""
    withdrawn_because: str | None = None


@dataclass
class Gate:
    permissions: Permissions
    questions: Questions
    audit: Audit
    dialler: Dialler
    hold_seconds: float
    """How long a connection waits for a person's answer. The question stays open after that."""
    find_sandbox: Callable[[str], Sandbox | None]

    def __post_init__(self) -> None:
        self._open: set[Admission] = set()
        self._expiry_timer: asyncio.TimerHandle | None = None

    @asynccontextmanager
    async def admit(self, requester: Requester, target: Target) -> AsyncIterator[Admission]:
        """Run the block if the connection is allowed, perhaps after a person's answer.

        Otherwise this raises `Refusal`. A `Refusal` from the block is recorded and reported too.
        If the permission is withdrawn, the block is cancelled and `ConnectionResetError` raised.
        """
        decision = self.permissions.decide(requester.sandbox, target)
        if decision.verdict == "ask":
            decision = await self._hold(requester, target, decision)
        if decision.verdict == "deny":
            raise await self._report(requester, target, Refusal(decision.rule), decision.by)
        task = asyncio.current_task()
        assert task
        admission = Admission(requester, target, decision, task)
        entry, began = self._record(requester, target, decision), time.monotonic()
        try:
            self._open.add(admission)
            try:
                yield admission
            finally:
                self._open.discard(admission)
                self.audit.finish(entry, began, admission.sent, admission.received)
        except Refusal as refusal:
            raise await self._report(requester, target, refusal) from None
        except asyncio.CancelledError:
            if admission.withdrawn_because and not task.uncancel():
                cause = Refusal(f"its permission was withdrawn: {admission.withdrawn_because}")
                await self._report(requester, target, cause)
                raise ConnectionResetError from None
            raise

    def _record(self, requester: Requester, target: Target, decision: Decision) -> AuditEntry:
        verdict, rule, by = decision.verdict, decision.rule, decision.by
        return self.audit.record(AuditEntry(*requester.sandbox.key, *target, verdict, rule, by))

    async def _report(
        self, requester: Requester, target: Target, refusal: Refusal, by: str | None = None
    ) -> Refusal:
        """Record a refusal and tell the command about it. Return the one to send to the client."""
        failed = refusal.status >= 500
        verdict = "failed" if failed else "deny"
        self.audit.record(AuditEntry(*requester.sandbox.key, *target, verdict, refusal.for_log, by))
        reason = f"{target} {'cannot be reached' if failed else 'is refused'}: {refusal}"
        # The command must be told first, as it may end as soon as its client is refused.
        await requester.report_blocked(target, "refused", reason)
        return Refusal(reason, refusal.status, recorded=True)

    async def _hold(self, requester: Requester, target: Target, asking: Decision) -> Decision:
        """Ask a person, wait for the answer, and return a decision to allow or to deny.

        Raises `Refusal` if nobody answers in time, or if the client has left. Permissions can
        change during any wait, so the connection is decided again after each.
        """
        sandbox = requester.sandbox
        waiting = f"{target} is waiting for a person to allow it; try again once they have"
        command = ""
        if self.questions.has_room(sandbox.id, target):
            command = await requester.report_blocked(target, "waiting", waiting)
        if self.permissions.decide(sandbox, target).verdict == "ask":
            if not self.questions.has_room(sandbox.id, target):
                return Decision("deny", f"this thread has {MAX_QUESTIONS} unanswered questions")
            entry, began = self._record(requester, target, asking), time.monotonic()
            try:
                pending = await self.questions.ask(sandbox, target, command)
                ends = pending.closed.wait(), requester.wait_until_gone()
                await first_of(*ends, seconds=self.hold_seconds)
            finally:
                self.audit.finish(entry, began)
        decision = self.permissions.decide(sandbox, target)
        if decision.verdict != "deny":
            # What a client sent before it gave up must not be delivered.
            present = await requester.report_released(target, decision.verdict == "allow")
            decision = self.permissions.decide(sandbox, target)
            if decision.verdict == "ask" or not present:
                raise Refusal(waiting, recorded=True)
        return decision

    async def dial(self, admission: Admission, plain_http: bool = False) -> Server:
        """Connect to an admitted connection's server, and note its address for later reviews."""
        policy = self.permissions.policy(admission.requester.sandbox)
        server = await self.dialler.dial(policy, admission.target, plain_http)
        admission.address = server.address
        return server

    def review(self, only: Sandbox | None = None) -> None:
        """Put a change of policies or grants into force, for one sandbox or for all.

        This closes the questions that have an answer, and the connections that have lost their
        permission. Call it after each change, with no `await` in between.
        """
        self._review_at_next_expiry()  # First, so that no grant expires unnoticed meanwhile.
        for pending in self.questions.of(only.id) if only else self.questions.all():
            if sandbox := self.find_sandbox(pending.sandbox):
                verdict = self.permissions.decide(sandbox, pending.target).verdict
                if verdict != "ask":
                    self.questions.close(pending, "allowed" if verdict == "allow" else "denied")
        for admission in self._open:
            if only in (None, admission.requester.sandbox) and not admission.withdrawn_because:
                admission.withdrawn_because = self._reason_to_withdraw(admission)
                if admission.withdrawn_because:
                    admission.task.cancel()

    def _review_at_next_expiry(self) -> None:
        """Set the timer for the next grant that expires, unless it is set for sooner."""
        if expiry := self.permissions.grants.next_expiry():
            loop = asyncio.get_running_loop()
            when = loop.time() + (expiry - datetime.now(UTC)).total_seconds() + 0.01
            if not self._expiry_timer or when < self._expiry_timer.when():
                if self._expiry_timer:
                    self._expiry_timer.cancel()
                self._expiry_timer = loop.call_at(when, self._on_expiry)

    def _on_expiry(self) -> None:
        self._expiry_timer = None
        self.review()

    def _reason_to_withdraw(self, admission: Admission) -> str | None:
        sandbox = admission.requester.sandbox
        decision = self.permissions.decide(sandbox, admission.target)
        if decision.verdict != "allow":
            return decision.rule
        if decision.hosts_entry != admission.decision.hosts_entry:
            return "its entry in the policy's [hosts] changed"
        policy = self.permissions.policy(sandbox)
        rule = admission.address and policy.rule_denying(admission.address)
        return str(rule) if rule else None

    def forget(self, sandbox: Sandbox) -> None:
        """Withdraw a deleted sandbox's questions, and drop its grants from memory."""
        for pending in self.questions.of(sandbox.id):
            self.questions.close(pending, "withdrawn")
        self.permissions.forget(sandbox)
