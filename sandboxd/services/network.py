"""Use cases for what sandboxes may reach: grants, questions and the audit log."""

from collections.abc import AsyncGenerator
from functools import partial
from typing import Self

from pydantic import Field, model_validator

from sandboxd.access.caller import Caller, takes
from sandboxd.egress.approvals.grants import Grantee
from sandboxd.egress.approvals.questions import Pending
from sandboxd.egress.audit import AuditEntry
from sandboxd.egress.proxy.gate import Gate
from sandboxd.egress.rules.names import Pattern, parse_allowed
from sandboxd.errors import Forbidden, NotFound
from sandboxd.protocol.records import Grant, LogEntry, Page, Question, QuestionEvent, Role
from sandboxd.sandboxes.lifecycle.manager import Sandboxes
from sandboxd.sandboxes.lifecycle.sandbox import Sandbox

from .inputs import Document, Host, Offset, PageSize, Seconds, Thread, ThreadFilter


class NewGrant(Document):
    host: Host
    seconds: Seconds = None


class Answer(Document):
    allow: bool
    seconds: Seconds = None
    everyone: bool = Field(default=False, description="For all sandboxes. This takes an admin.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.everyone and not self.allow:
            raise ValueError("to deny a host for everyone, put it in the policy")
        return self


def _is_shown(caller: Caller, thread: str | None, pending: Pending) -> bool:
    return pending.workspace == caller.workspace and thread in (None, pending.question.thread)


class NetworkService:
    def __init__(self, sandboxes: Sandboxes, gate: Gate) -> None:
        self.sandboxes, self.gate, self.grants = sandboxes, gate, gate.permissions.grants

    @takes(Role.VIEWER)
    async def list_grants(self, caller: Caller, thread: Thread) -> Page[Grant]:
        """List the hosts that people have allowed or denied for one sandbox."""
        return Page(self.grants.of(Grantee.of(await self.sandboxes.get(caller, thread))))

    @takes(Role.RUNNER)
    async def grant(self, caller: Caller, thread: Thread, body: NewGrant) -> Grant:
        """Let one sandbox reach a host."""
        parse_allowed(body.host)  # A bad host must not leave a new sandbox behind.
        sandbox = await self.sandboxes.open(caller, thread)
        return await self._grant(caller, sandbox, body.host, body.seconds, allowed=True)

    @takes(Role.RUNNER)
    async def revoke(self, caller: Caller, thread: Thread, host: Host) -> None:
        """Take a grant back, and close the connections that relied on it.

        A host without a port stands for its grants on every port.
        """
        await self._revoke(caller, await self.sandboxes.get(caller, thread), host)

    @takes(Role.VIEWER)
    async def list_grants_for_everyone(self, caller: Caller) -> Page[Grant]:
        """List the hosts that every sandbox in the workspace has been granted."""
        return Page(self.grants.of(Grantee(caller.workspace)))

    @takes(Role.ADMIN)
    async def grant_everyone(self, caller: Caller, body: NewGrant) -> Grant:
        """Let every sandbox in the workspace reach a host."""
        return await self._grant(caller, None, body.host, body.seconds, allowed=True)

    @takes(Role.ADMIN)
    async def revoke_for_everyone(self, caller: Caller, host: Host) -> None:
        """Take back a grant for the whole workspace, and close the connections that needed it."""
        await self._revoke(caller, None, host)

    @takes(Role.VIEWER)
    async def list_questions(self, caller: Caller, thread: ThreadFilter = None) -> Page[Question]:
        """List the connections that wait for a person to allow or deny them."""
        return Page([p.question for p in self.gate.questions.all() if _is_shown(caller, thread, p)])

    @takes(Role.VIEWER)
    async def watch_questions(
        self, caller: Caller, thread: ThreadFilter = None
    ) -> AsyncGenerator[QuestionEvent]:
        """Stream the questions that are pending, and then each change."""
        return self.gate.questions.watch(partial(_is_shown, caller, thread))

    @takes(Role.RUNNER)
    async def answer(self, caller: Caller, id: str, body: Answer) -> Grant:
        """Allow or deny the host and port that a question is about."""
        if body.everyone:
            caller.require(Role.ADMIN)
        pending = self.gate.questions.get(caller.workspace, id)
        asker = None if body.everyone else await self.sandboxes.get(caller, pending.question.thread)
        return await self._grant(caller, asker, str(pending.target), body.seconds, body.allow)

    @takes(Role.VIEWER)
    async def read_log(
        self,
        caller: Caller,
        thread: ThreadFilter = None,
        after: Offset | None = None,
        limit: PageSize = 100,
    ) -> Page[LogEntry]:
        """Read the audit log, oldest first. Without `after`, these are the latest entries."""
        await self.gate.audit.flush()
        entries = await self.gate.audit.read(caller.workspace, thread, after, limit)
        has_more = after is not None and len(entries) == limit
        return Page(entries, str(entries[-1].id) if has_more else None)

    @takes(Role.VIEWER)
    async def follow_log(
        self, caller: Caller, thread: ThreadFilter = None, after: int = 0
    ) -> AsyncGenerator[LogEntry]:
        """Stream the audit log's entries after this id, and then new ones as they come."""
        return self.gate.audit.follow(caller.workspace, thread, after)

    async def _grant(
        self, caller: Caller, sandbox: Sandbox | None, host: str, seconds: Seconds, allowed: bool
    ) -> Grant:
        """Allow or deny a host for a sandbox, or with None for the caller's whole workspace."""
        pattern, permissions = parse_allowed(host), self.gate.permissions
        if sandbox and allowed and (rule := permissions.policy(sandbox).rule_denying(pattern.host)):
            raise Forbidden(f"The policy forbids {pattern.host}: {rule}.")
        grantee = Grantee.of(sandbox) if sandbox else Grantee(caller.workspace)
        grant = await self.grants.add(grantee, pattern, allowed, caller.member, seconds)
        lasting = f" for {seconds:g} s" if seconds else ""
        self._record(caller, sandbox, pattern, "granted" if allowed else "denied", lasting)
        self.gate.review(sandbox)
        return grant

    async def _revoke(self, caller: Caller, sandbox: Sandbox | None, host: str) -> None:
        """Revoke a sandbox's grant, or with None one for the caller's whole workspace."""
        revoked, everyone = Pattern.parse(host), Grantee(caller.workspace)
        grantee = Grantee.of(sandbox) if sandbox else everyone
        withdrawn = self.grants.withdraw(grantee, revoked)
        if not withdrawn:
            whose = f"The sandbox {sandbox.thread!r} holds" if sandbox else "Everyone holds"
            grantees = [grantee, everyone] if sandbox else [everyone]
            rules = (rule for each in grantees for rule in self.grants.rules(each, revoked.host))
            wider = ", ".join(map(str, rules))
            hint = f" These remain: {wider}." if wider else ""
            raise NotFound(f"{whose} no grant for exactly {host!r}.{hint}")
        for pattern in withdrawn:
            self._record(caller, sandbox, pattern, "revoked", "")
        self.gate.review(sandbox)
        await self.grants.erase(grantee, withdrawn)

    def _record(
        self, caller: Caller, sandbox: Sandbox | None, pattern: Pattern, verdict: str, lasting: str
    ) -> None:
        """Record a change of grants in the audit log."""
        thread, whom = (sandbox.thread, "for this thread") if sandbox else (None, "for everyone")
        change = (pattern.host, pattern.port, verdict, whom + lasting, caller.member)
        self.gate.audit.record(AuditEntry(caller.workspace, thread, *change), by_sandbox=False)
