"""Use cases for messages, the runs that they start, and the requests that runs wait for."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Annotated

from pydantic import Field

from sandboxd.access.caller import Caller, takes
from sandboxd.client import AsyncClient
from sandboxd.errors import Conflict, DiskFull, NotFound
from sandboxd.protocol.records import Page, Role
from sandboxd.services.inputs import Document
from sandboxd_agent.loop import inbox, open_requests
from sandboxd_agent.loop.run_config import load_config
from sandboxd_agent.loop.runs import Runs
from sandboxd_agent.records import Delivery, Message, Request, Run
from sandboxd_agent.storage import tables
from sandboxd_agent.storage.rows import record_of
from sandboxd_agent.threads.registry import Threads
from sandboxd_agent.threads.sources import Sources
from sandboxd_agent.workspace.specs import Dollars, Minutes, Steps

from .threads import ThreadId

MessageText = Annotated[
    str, Field(pattern=r"\S", max_length=200_000, examples=["Which city sold most?"])
]
_LIMIT = "A limit for the run that this message starts, if it starts one."


class NewMessage(Document):
    text: MessageText
    delivery: Delivery = "steer"
    timeout_minutes: Minutes | None = Field(default=None, description=_LIMIT)
    max_steps: Steps | None = Field(default=None, description=_LIMIT)
    max_cost: Dollars | None = Field(default=None, description=_LIMIT)
    attachments: list[str] | None = Field(
        default=None, max_length=1000, description="Names of sources. By default, the new ones."
    )
    quote: str | None = Field(default=None, max_length=20_000, description="Part of a past reply.")
    revision: int | None = Field(default=None, ge=1, lt=1 << 31, description="The agent's to use.")


class MessageEdit(Document):
    text: MessageText | None = None
    delivery: Delivery | None = None


class Stop(Document):
    keep_queue: bool = True


class RequestAnswer(Document):
    allow: bool = True
    text: str = Field(default="", max_length=200_000)


@dataclass
class MessageService:
    threads: Threads
    runs: Runs
    sources: Sources

    @takes(Role.RUNNER)
    async def send_message(
        self, caller: Caller, id: ThreadId, body: NewMessage, key: str | None = None
    ) -> Message:
        """Send a message. It starts a run, steers the active one, or waits for the next.

        An idempotency key that the thread has seen gets the first message back, and sends nothing.
        """
        async with self.threads.locked(caller.workspace, id) as thread:
            same_key = tables.messages.select().filter_by(thread=id, key=key)
            if key and (rows := await thread.database.read(same_key)):
                return record_of(Message, rows[0])
            await load_config(thread, self.runs.models, body.revision)  # The revision must exist.
            message = await inbox.add(thread, self.sources, key=key, by=caller.member, **vars(body))
            with suppress(DiskFull):  # The message is stored. Its run starts when there is room.
                await self.runs.advance(thread)
            if thread.run and message not in thread.inbox:
                return replace(message, state="delivered", run=thread.run.id)
            return message

    @takes(Role.VIEWER)
    async def list_waiting_messages(self, caller: Caller, id: ThreadId) -> Page[Message]:
        return Page((await self.threads.get(caller.workspace, id)).inbox)

    @takes(Role.RUNNER)
    async def edit_message(
        self, caller: Caller, id: ThreadId, message: str, body: MessageEdit
    ) -> Message:
        """Change the text or the delivery of a message that has not been delivered."""
        async with self.threads.locked(caller.workspace, id) as thread:
            edited = replace(inbox.get(thread, message), **body.model_dump(exclude_none=True))
            if body.delivery == "steer" and not inbox.may_steer(edited.attachments):
                raise Conflict(
                    "A message with a document waits for the next run. Only images may steer."
                )
            await inbox.save(thread, [edited])
            await self.runs.advance(thread)
            return edited

    @takes(Role.RUNNER)
    async def send_message_now(self, caller: Caller, id: ThreadId, message: str) -> None:
        """Stop the active run, if there is one, and start one with this waiting message."""
        async with self.threads.locked(caller.workspace, id) as thread:
            chosen = inbox.get(thread, message)
            await self.runs.stop(thread, f"{caller.member} sent another message.", "unchanged")
            await self.runs.start(thread, chosen)
            await self.runs.advance(thread)

    @takes(Role.RUNNER)
    async def remove_message(self, caller: Caller, id: ThreadId, message: str) -> None:
        """Remove a message that has not been delivered."""
        async with self.threads.locked(caller.workspace, id) as thread:
            await inbox.save(thread, [replace(inbox.get(thread, message), state="removed")])

    @takes(Role.RUNNER)
    async def clear_messages(self, caller: Caller, id: ThreadId) -> None:
        """Remove all messages that have not been delivered."""
        async with self.threads.locked(caller.workspace, id) as thread:
            await inbox.save(thread, [replace(each, state="removed") for each in thread.inbox])

    @takes(Role.VIEWER)
    async def list_runs(self, caller: Caller, id: ThreadId) -> Page[Run]:
        """List the thread's runs, oldest first."""
        thread = await self.threads.get(caller.workspace, id)
        query = tables.runs.select().filter_by(thread=id).order_by("started_at")
        return Page([record_of(Run, row) for row in await thread.database.read(query)])

    @takes(Role.RUNNER)
    async def stop_run(self, caller: Caller, id: ThreadId, body: Stop | None = None) -> None:
        """Stop the active run, and end its model call or its command at once.

        Waiting messages that are kept start no run until they are sent again.
        """
        keep, reason = (body or Stop()).keep_queue, f"{caller.member} stopped it."
        async with self.threads.locked(caller.workspace, id) as thread:
            await self.runs.stop(thread, reason, "kept" if keep else "removed")

    @takes(Role.VIEWER)
    async def list_requests(self, caller: Caller, id: ThreadId) -> Page[Request]:
        """List what the run waits for. A network request has the id of the sandbox's question."""
        return Page(list((await self.threads.get(caller.workspace, id)).history.requests.values()))

    @takes(Role.RUNNER)
    async def answer_request(
        self, caller: Caller, id: ThreadId, request: str, body: RequestAnswer, secret: str
    ) -> None:
        """Approve or decline a call, answer the agent's question, or allow or deny a domain."""
        async with self.threads.locked(caller.workspace, id) as thread:
            if not (asked := thread.history.requests.get(request)):
                raise NotFound(
                    f"The thread is not waiting for {request!r}. Someone may have answered it."
                )
            if asked.kind == "project":
                raise Conflict("The run goes on by itself once the other thread's run has ended.")
            if asked.kind == "network":
                # With the caller's own secret, the daemon checks their role and logs their name.
                url = self.threads.daemon_url
                async with AsyncClient(url, secret, workspace=caller.workspace) as client:
                    await client.network.answer(request, body.allow)
                await open_requests.sync_network(thread)
            else:
                answer = open_requests.answer_event(request, body.allow, body.text, caller.member)
                await open_requests.commit(thread, answer)
            await self.runs.advance(thread)
