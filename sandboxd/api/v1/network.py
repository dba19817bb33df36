"""Routes for grants, questions and the audit log."""

from typing import Annotated, Self

from fastapi import APIRouter, Header, Query
from pydantic import Field, model_validator

from sandboxd.access import tokens as access
from sandboxd.api.route import ADMIN, Document
from sandboxd.api.services import MAX_OFFSET, SANDBOX, Services, Thread, ThreadFilter
from sandboxd.api.streaming import EventStream
from sandboxd.egress.approvals.permissions import holder_of
from sandboxd.egress.approvals.questions import Pending
from sandboxd.egress.rules.policy_file import allowed_pattern
from sandboxd.protocol.records import Grant, LogEntry, Page, Question, Role

GRANTS = SANDBOX + "/grants"
Host = Annotated[str, Field(max_length=1000, examples=["example.com"])]
Seconds = Annotated[
    float | None, Field(gt=0, le=366 * 86400, description="How long it lasts; else until revoked.")
]
EntryId = Annotated[int | None, Field(ge=0, lt=MAX_OFFSET)]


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


def add_routes(router: APIRouter, services: Services) -> None:
    sandboxes, gate = services.sandboxes, services.gate
    permissions, questions = gate.permissions, gate.questions

    @router.get(GRANTS)
    async def list_grants(thread: Thread) -> Page[Grant]:
        return Page(permissions.grants.of(holder_of(await sandboxes.get(thread))))

    @router.post(GRANTS)
    async def grant(thread: Thread, body: NewGrant) -> Grant:
        allowed_pattern(body.host)  # Before a sandbox is made for nothing.
        sandbox = await sandboxes.open(thread)
        return await permissions.grant(sandbox, body.host, access.member(), body.seconds)

    @router.delete(GRANTS, status_code=204)
    async def revoke(thread: Thread, host: Host) -> None:
        """Connections that relied on the grant are closed. No port means every port."""
        await permissions.revoke(await sandboxes.get(thread), host, access.member())

    @router.get("/v1/grants")
    async def list_grants_for_everyone() -> Page[Grant]:
        return Page(permissions.grants.of(holder_of(None)))

    @router.post("/v1/grants", openapi_extra=ADMIN)
    async def grant_everyone(body: NewGrant) -> Grant:
        return await permissions.grant(None, body.host, access.member(), body.seconds)

    @router.delete("/v1/grants", status_code=204, openapi_extra=ADMIN)
    async def revoke_for_everyone(host: Host) -> None:
        await permissions.revoke(None, host, access.member())

    def wanted(thread: str | None, pending: Pending) -> bool:
        return pending.workspace == access.workspace() and thread in (None, pending.question.thread)

    @router.get("/v1/questions")
    async def list_questions(thread: ThreadFilter = None) -> Page[Question]:
        return Page([pending.question for pending in questions.all() if wanted(thread, pending)])

    @router.get("/v1/questions/events", response_class=EventStream)
    async def watch_questions(thread: ThreadFilter = None) -> EventStream:
        """First the questions that are pending, then each change."""
        return EventStream(questions.watch(lambda pending: wanted(thread, pending)))

    @router.post("/v1/questions/{id}/answer")
    async def answer(id: str, body: Answer) -> Grant:
        if body.everyone:
            access.require(Role.ADMIN)
        pending = questions.get(id)
        holder = None if body.everyone else await sandboxes.get(pending.question.thread)
        target = str(pending.target)
        return await permissions.grant(holder, target, access.member(), body.seconds, body.allow)

    @router.get("/v1/log")
    async def read_log(
        thread: ThreadFilter = None,
        after: EntryId = None,
        limit: Annotated[int, Query(ge=1, le=1000)] = 100,
    ) -> Page[LogEntry]:
        """Oldest first. Without `after`, these are the latest entries."""
        await gate.audit.flush()
        entries = await gate.audit.read(thread, after, limit)
        more = after is not None and len(entries) == limit
        return Page(entries, str(entries[-1].id) if more else None)

    @router.get("/v1/log/events", response_class=EventStream)
    async def follow_log(
        thread: ThreadFilter = None,
        after: EntryId = None,
        last_event_id: Annotated[EntryId, Header()] = None,
    ) -> EventStream:
        """Every entry after that id, and then new ones as they come."""
        return EventStream(gate.audit.follow(thread, last_event_id or after or 0))
