"""Use cases for what sandboxes may reach: grants, questions and the audit log."""

from collections.abc import AsyncGenerator
from dataclasses import dataclass
from functools import partial
from typing import Self

from pydantic import Field, model_validator

from sandboxd.access.caller import Caller, takes
from sandboxd.egress.approvals.grants import Holder
from sandboxd.egress.approvals.permissions import Permissions, holder_of
from sandboxd.egress.approvals.questions import Pending, Questions
from sandboxd.egress.audit import Audit
from sandboxd.egress.rules.names import parse_allowed
from sandboxd.protocol.records import Grant, LogEntry, Page, Question, QuestionEvent, Role
from sandboxd.sandboxes.lifecycle.manager import Sandboxes

from .inputs import Document, Host, Offset, PageSize, Seconds, Thread, ThreadFilter


class NewGrant(Document):
    host: Host
    seconds: Seconds = None


class Answer(Document):
    allow: bool
    seconds: Seconds = None
    everyone: bool = Field(default=False, description="For all threads. This takes an admin.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.everyone and not self.allow:
            raise ValueError("to deny a host for everyone, put it in the policy")
        return self


def _is_shown(caller: Caller, thread: str | None, pending: Pending) -> bool:
    return pending.workspace == caller.workspace and thread in (None, pending.question.thread)


@dataclass
class NetworkService:
    sandboxes: Sandboxes
    permissions: Permissions
    questions: Questions
    audit: Audit

    @takes(Role.VIEWER)
    async def list_grants(self, caller: Caller, thread: Thread) -> Page[Grant]:
        return Page(self.permissions.grants.of(holder_of(await self.sandboxes.get(caller, thread))))

    @takes(Role.RUNNER)
    async def grant(self, caller: Caller, thread: Thread, body: NewGrant) -> Grant:
        """Let one sandbox reach a host."""
        parse_allowed(body.host)  # A bad host must not leave a new sandbox behind.
        sandbox = await self.sandboxes.open(caller, thread)
        return await self.permissions.grant(caller, sandbox, body.host, body.seconds)

    @takes(Role.RUNNER)
    async def revoke(self, caller: Caller, thread: Thread, host: Host) -> None:
        """Take a grant back, and close the connections that relied on it. No port means all."""
        await self.permissions.revoke(caller, await self.sandboxes.get(caller, thread), host)

    @takes(Role.VIEWER)
    async def list_grants_for_everyone(self, caller: Caller) -> Page[Grant]:
        return Page(self.permissions.grants.of(Holder(caller.workspace)))

    @takes(Role.ADMIN)
    async def grant_everyone(self, caller: Caller, body: NewGrant) -> Grant:
        """Let every sandbox in the workspace reach a host."""
        return await self.permissions.grant(caller, None, body.host, body.seconds)

    @takes(Role.ADMIN)
    async def revoke_for_everyone(self, caller: Caller, host: Host) -> None:
        await self.permissions.revoke(caller, None, host)

    @takes(Role.VIEWER)
    async def list_questions(self, caller: Caller, thread: ThreadFilter = None) -> Page[Question]:
        """List the connections that wait for a person to allow or deny them."""
        return Page([p.question for p in self.questions.all() if _is_shown(caller, thread, p)])

    @takes(Role.VIEWER)
    async def watch_questions(
        self, caller: Caller, thread: ThreadFilter = None
    ) -> AsyncGenerator[QuestionEvent]:
        """Stream the questions that are pending, and then each change."""
        return self.questions.watch(partial(_is_shown, caller, thread))

    @takes(Role.RUNNER)
    async def answer(self, caller: Caller, id: str, body: Answer) -> Grant:
        """Allow or deny the host and port that a question is about."""
        if body.everyone:
            caller.require(Role.ADMIN)
        pending = self.questions.get(caller.workspace, id)
        asker = None if body.everyone else await self.sandboxes.get(caller, pending.question.thread)
        target = str(pending.target)
        return await self.permissions.grant(caller, asker, target, body.seconds, body.allow)

    @takes(Role.VIEWER)
    async def read_log(
        self,
        caller: Caller,
        thread: ThreadFilter = None,
        after: Offset | None = None,
        limit: PageSize = 100,
    ) -> Page[LogEntry]:
        """Read the audit log, oldest first. Without `after`, these are the latest entries."""
        await self.audit.flush()
        entries = await self.audit.read(caller.workspace, thread, after, limit)
        has_more = after is not None and len(entries) == limit
        return Page(entries, str(entries[-1].id) if has_more else None)

    @takes(Role.VIEWER)
    async def follow_log(
        self, caller: Caller, thread: ThreadFilter = None, after: int = 0
    ) -> AsyncGenerator[LogEntry]:
        """Stream the audit log's entries after this id, and then new ones as they come."""
        return self.audit.follow(caller.workspace, thread, after)
