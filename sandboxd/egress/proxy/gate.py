"""Admits connections, holds those that need a person, and ends those no longer allowed."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass

from sandboxd.egress.approvals.permissions import Permissions
from sandboxd.egress.approvals.questions import MAX_QUESTIONS, Questions
from sandboxd.egress.audit import Audit, Row
from sandboxd.egress.rules.names import Target
from sandboxd.egress.rules.policy import Decision
from sandboxd.sandboxes.lifecycle.sandbox import Sandbox
from sandboxd.tasks import first_of

from .dialler import Dialler, Server
from .origin import Origin
from .refusal import Refusal

_OUTCOMES = {"allow": "allowed", "deny": "denied"}


@dataclass(eq=False)
class Passage:
    """An admitted connection."""

    origin: Origin
    target: Target
    decision: Decision
    task: asyncio.Task[object]
    sent: int = 0
    received: int = 0
    address: str | None = None
    withdrawn: Decision | None = None


@dataclass
class Gate:
    permissions: Permissions
    questions: Questions
    audit: Audit
    dialler: Dialler
    hold_seconds: float
    find_sandbox: Callable[[str], Sandbox | None]

    def __post_init__(self) -> None:
        self._open: set[Passage] = set()
        self.permissions.on_change = self._review

    def _record(self, origin: Origin, target: Target, decision: Decision) -> Row:
        row = Row(*origin.sandbox.key, *target, decision.verdict, decision.rule, decision.by)
        return self.audit.record(row)

    @asynccontextmanager
    async def admit(self, origin: Origin, target: Target) -> AsyncIterator[Passage]:
        """The block is cancelled if the permission is withdrawn."""
        decision = self.permissions.decide(origin.sandbox, target)
        if decision.verdict == "ask":
            decision = await self._hold(origin, target, decision)
        if decision.verdict == "deny":
            raise await self._refuse(origin, target, Refusal(decision.rule), decision.by)
        task = asyncio.current_task()
        assert task
        passage = Passage(origin, target, decision, task)
        row, began = self._record(origin, target, decision), time.monotonic()
        try:
            self._open.add(passage)
            try:
                yield passage
            finally:
                self._open.discard(passage)
                self.audit.finish(row, time.monotonic() - began, passage.sent, passage.received)
        except Refusal as refusal:
            raise await self._refuse(origin, target, refusal) from None
        except asyncio.CancelledError:
            if passage.withdrawn and not task.uncancel():
                cause = Refusal(f"its permission was withdrawn: {passage.withdrawn.rule}")
                await self._refuse(origin, target, cause)
                raise ConnectionResetError from None
            raise

    async def _refuse(
        self, origin: Origin, target: Target, refusal: Refusal, by: str | None = None
    ) -> Refusal:
        failed = refusal.status >= 500
        verdict = "failed" if failed else "deny"
        self.audit.record(Row(*origin.sandbox.key, *target, verdict, refusal.for_log, by))
        reason = f"{target} {'cannot be reached' if failed else 'is refused'}: {refusal}"
        await origin.block(target, "refused", reason)  # Before the client hears, and ends.
        return Refusal(reason, refusal.status, recorded=True)

    async def _hold(self, origin: Origin, target: Target, asking: Decision) -> Decision:
        """Until a decision other than asking, or else it raises."""
        sandbox = origin.sandbox
        waiting = f"{target} is waiting for a person to allow it; try again once they have"
        command = ""
        if self.questions.has_room(sandbox.id, target):
            command = await origin.block(target, "waiting", waiting)
        if self.permissions.decide(sandbox, target).verdict == "ask":
            if not self.questions.has_room(sandbox.id, target):
                return Decision("deny", f"this thread has {MAX_QUESTIONS} unanswered questions")
            row, began = self._record(origin, target, asking), time.monotonic()
            try:
                pending = await self.questions.ask(sandbox.id, sandbox.key, target, command)
                ends = pending.closed.wait(), origin.wait_until_gone()
                await first_of(*ends, seconds=self.hold_seconds)
            finally:
                self.audit.finish(row, time.monotonic() - began)
        decision = self.permissions.decide(sandbox, target)
        if decision.verdict != "deny":
            # What a client sent before it gave up must not be delivered.
            present = await origin.release(target if decision.verdict == "allow" else None)
            decision = self.permissions.decide(sandbox, target)
            if decision.verdict == "ask" or not present:
                raise Refusal(waiting, recorded=True)
        return decision

    async def dial(self, passage: Passage, plain_http: bool = False) -> Server:
        policy = self.permissions.policy(passage.origin.sandbox)
        server = await self.dialler.dial(policy, passage.target, plain_http)
        passage.address = server.address
        return server

    def _review(self, only: Sandbox | None) -> None:
        for pending in self.questions.of(only.id) if only else self.questions.all():
            if sandbox := self.find_sandbox(pending.sandbox):
                verdict = self.permissions.decide(sandbox, pending.target).verdict
                if verdict != "ask":
                    self.questions.close(pending, _OUTCOMES[verdict])
        for passage in self._open:
            if only in (None, passage.origin.sandbox) and not passage.withdrawn:
                passage.withdrawn = self._objection(passage)
                if passage.withdrawn:
                    passage.task.cancel()

    def _objection(self, passage: Passage) -> Decision | None:
        sandbox = passage.origin.sandbox
        decision = self.permissions.decide(sandbox, passage.target)
        if decision.verdict != "allow":
            return decision
        if decision.hosts_entry != passage.decision.hosts_entry:
            return Decision("deny", "its entry in the policy's [hosts] changed")
        rule = passage.address and self.permissions.policy(sandbox).rule_denying(passage.address)
        return Decision("deny", str(rule)) if rule else None

    def forget(self, sandbox: Sandbox) -> None:
        for pending in self.questions.of(sandbox.id):
            self.questions.close(pending, "withdrawn")
        self.permissions.forget(sandbox)
