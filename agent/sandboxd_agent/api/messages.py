"""Routes for messages, runs and what runs wait for."""

from dataclasses import replace
from typing import Annotated

from fastapi import APIRouter, Header
from pydantic import Field

from sandboxd.access import tokens as access
from sandboxd.api.route import Document, Route
from sandboxd.client import AsyncClient
from sandboxd.protocol.records import Page
from sandboxd_agent.loop import inbox, waiting
from sandboxd_agent.records import Delivery, Message, Request, Run
from sandboxd_agent.storage.rows import record_of
from sandboxd_agent.storage.tables import runs
from sandboxd_agent.workspace.specs import Dollars, Minutes, Steps

from . import THREAD, AllThreads, OneThread

router = APIRouter(route_class=Route)

Said = Annotated[str, Field(pattern=r"\S", max_length=200_000, examples=["Which city sold most?"])]


class NewMessage(Document):
    text: Said
    delivery: Delivery = "steer"
    timeout_minutes: Minutes | None = Field(default=None, description="For a run that it starts.")
    max_steps: Steps | None = Field(default=None, description="For a run that it starts.")
    max_cost: Dollars | None = Field(default=None, description="For a run that it starts.")
    attachments: list[str] | None = Field(
        default=None, max_length=1000, description="Sources. By default, those that are new."
    )
    quote: str | None = Field(default=None, max_length=20_000, description="From an earlier reply.")
    revision: int | None = Field(default=None, ge=1, lt=1 << 31, description="Of the agent.")


class MessageEdit(Document):
    text: Said | None = None
    delivery: Delivery | None = None


class Stop(Document):
    keep_queue: bool = True


class RequestAnswer(Document):
    allow: bool = True
    text: str = Field(default="", max_length=200_000)


@router.post(THREAD + "/messages")
async def send_message(
    threads: AllThreads,
    thread: OneThread,
    body: NewMessage,
    idempotency_key: Annotated[str | None, Header(max_length=200)] = None,
) -> Message:
    """It starts a run, steers the active one at its next step, or waits for the next."""
    async with thread.lock:
        return await threads.runs.send(thread, idempotency_key, by=access.member(), **vars(body))


@router.get(THREAD + "/messages")
async def list_waiting_messages(thread: OneThread) -> Page[Message]:
    return Page(thread.inbox)


@router.patch(THREAD + "/messages/{message}")
async def edit_message(
    threads: AllThreads, thread: OneThread, message: str, body: MessageEdit
) -> Message:
    async with thread.lock:
        edited = await inbox.edit(thread, message, body.text, body.delivery)
        await threads.runs.advance(thread)
        return edited


@router.post(THREAD + "/messages/{message}/send", status_code=204)
async def send_message_now(threads: AllThreads, thread: OneThread, message: str) -> None:
    """Stop the active run, if there is one, and start one with this message."""
    async with thread.lock:
        await threads.runs.send_now(thread, message, access.member())


@router.delete(THREAD + "/messages/{message}", status_code=204)
async def remove_message(thread: OneThread, message: str) -> None:
    async with thread.lock:
        await inbox.save(thread, [replace(inbox.get(thread, message), state="removed")])


@router.delete(THREAD + "/messages", status_code=204)
async def clear_messages(thread: OneThread) -> None:
    async with thread.lock:
        await inbox.save(thread, [replace(message, state="removed") for message in thread.inbox])


@router.get(THREAD + "/runs")
async def list_runs(thread: OneThread) -> Page[Run]:
    """Oldest first."""
    rows = await thread.database.read(
        runs.select().filter_by(thread=thread.id).order_by("started_at")
    )
    return Page([record_of(Run, row) for row in rows])


@router.post(THREAD + "/stop", status_code=204)
async def stop_run(threads: AllThreads, thread: OneThread, body: Stop | None = None) -> None:
    """End the model call and the command at once. A kept queue starts nothing by itself."""
    async with thread.lock:
        await threads.runs.stop(
            thread, f"{access.member()} stopped it.", (body or Stop()).keep_queue
        )


@router.get(THREAD + "/requests")
async def list_requests(thread: OneThread) -> Page[Request]:
    """What the run is waiting for. A network request has the id of the sandbox's question."""
    return Page(list(thread.history.requests.values()))


@router.post(THREAD + "/requests/{request}/answer", status_code=204)
async def answer_request(
    threads: AllThreads,
    thread: OneThread,
    request: str,
    body: RequestAnswer,
    authorization: Annotated[str, Header(include_in_schema=False)],
) -> None:
    token = authorization.split()[-1]  # So that the audit log names who allowed a domain.
    async with (
        thread.lock,
        AsyncClient(
            threads.client_for(thread.workspace).url, token, workspace=thread.workspace
        ) as client,
    ):
        await waiting.answer(
            thread, request, body.allow, body.text, access.member(), client.network
        )
        await threads.runs.advance(thread)
