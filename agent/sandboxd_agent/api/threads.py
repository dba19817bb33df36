"""Routes for threads as a whole."""

from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Header, Query
from fastapi.responses import StreamingResponse
from pydantic import Field

from sandboxd.access import tokens as access
from sandboxd.api.openapi import gives
from sandboxd.api.route import Document, Route
from sandboxd.api.streaming import EventStream
from sandboxd.errors import Conflict
from sandboxd.protocol.records import Page
from sandboxd_agent.loop.run_setup import check, settable_tools, setup_of
from sandboxd_agent.models import ModelFailed, family_of
from sandboxd_agent.records import ContextUse, Event, ThreadInfo
from sandboxd_agent.threads import reading, search
from sandboxd_agent.tools.people import MAX_DOCUMENT
from sandboxd_agent.workspace.specs import ThreadOverrides, ThreadSettings

from . import THREAD, AllThreads, OneThread

router = APIRouter(route_class=Route)

EventId = Annotated[int | None, Field(ge=0, lt=1 << 62)]


Title = Annotated[str | None, Field(min_length=1, max_length=200)]


class ThreadChoices(ThreadOverrides):
    title: Title = None


class NewThread(ThreadSettings):
    title: Title = None


class ForkPoint(Document):
    at: EventId | Annotated[str, Field(max_length=100)] = Field(
        default=None, description="An event's id or a message's. Without it, the end."
    )


class Text(Document):
    text: str = Field(max_length=MAX_DOCUMENT)


@router.post("/v1/threads")
async def create_thread(threads: AllThreads, body: NewThread | None = None) -> ThreadInfo:
    body = body or NewThread()
    if body.model:
        await threads.runs.check_model(None, body.model)
    return (await threads.create(access.workspace(), body.title or "", body)).info()


@router.get("/v1/threads")
async def list_threads(
    threads: AllThreads,
    q: Annotated[str, Query(max_length=500, description="Words to search for.")] = "",
    session: str | None = None,
    project: str | None = None,
    after: Annotated[int, Query(ge=0, lt=1 << 62)] = 0,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
) -> Page[ThreadInfo]:
    """The latest used first."""
    find = partial(search.find, workspace=access.workspace(), session=session, project=project)
    found = await threads.database.transact(partial(find, words=q, skip=after, limit=limit + 1))
    return Page(found[:limit], str(after + limit) if len(found) > limit else None)


@router.get(THREAD)
async def inspect_thread(thread: OneThread) -> ThreadInfo:
    return thread.info()


@router.patch(THREAD)
async def change_thread(threads: AllThreads, thread: OneThread, body: ThreadChoices) -> ThreadInfo:
    """What is left out stays, and null goes back to the default. It holds from the next run."""
    agent = (await setup_of(thread, threads.runs.models)).spec
    await threads.database.transact(lambda db: check(db, thread.workspace, agent, body))
    async with thread.lock:
        if body.model:
            await threads.runs.check_model(thread, body.model)
        merged = thread.row["settings"] | body.model_dump(exclude_unset=True, exclude={"title"})
        row: dict[str, Any] = {"settings": {k: v for k, v in merged.items() if v is not None}}
        row |= {"title": body.title, "named_by_person": True} if body.title else {}
        await thread.commit(("changed", {"what": "thread"}), row=row)
    return thread.info()


@router.delete(THREAD, status_code=204)
async def delete_thread(threads: AllThreads, thread: OneThread) -> None:
    """With its sandbox. It is refused while a run is active."""
    await threads.delete(thread)


@router.post(THREAD + "/fork")
async def fork_thread(
    threads: AllThreads, thread: OneThread, body: ForkPoint | None = None
) -> ThreadInfo:
    return (await threads.fork(thread, body.at if body else None)).info()


@router.get(THREAD + "/models")
async def list_models(threads: AllThreads, thread: OneThread) -> Page[str]:
    """Those on offer that this thread can use."""
    family = thread.row["family"]
    return Page([name for name in threads.runs.models.offered if family in (None, family_of(name))])


@router.get(THREAD + "/tools")
async def list_tools(threads: AllThreads, thread: OneThread) -> dict[str, str]:
    """The mode of each tool that the thread can set, as its agent has it."""
    agent = (await setup_of(thread, threads.runs.models)).spec
    return await threads.database.transact(lambda db: settable_tools(db, thread.workspace, agent))


@router.get(THREAD + "/events", response_class=EventStream)
async def follow_thread(
    thread: OneThread,
    after: EventId = None,
    live: Annotated[bool, Query(description="Also text and output as they come.")] = False,
    last_event_id: Annotated[EventId, Header()] = None,
) -> EventStream:
    """Every event after that id, and then new ones as they come."""
    return EventStream(reading.follow(thread, last_event_id or after or 0, live))


@router.get(THREAD + "/transcript")
async def read_transcript(
    thread: OneThread,
    after: EventId = None,
    before: EventId = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 200,
) -> Page[Event]:
    """Oldest first. Without `after`, these are the last events, or the last before an id."""
    events = await reading.page(thread, after, before, limit)
    return Page(events, str(events[-1].id) if after is not None and len(events) == limit else None)


@router.get(THREAD + "/markdown", **gives("text/markdown"))
async def export_thread(thread: OneThread) -> StreamingResponse:
    return StreamingResponse(reading.markdown(thread), media_type="text/markdown")


@router.get(THREAD + "/context")
async def inspect_context(threads: AllThreads, thread: OneThread) -> ContextUse:
    setup = await setup_of(thread, threads.runs.models)
    window, tokens = (
        (await threads.runs.models.abilities(setup.model)).window,
        thread.history.tokens,
    )
    return ContextUse(window, setup.tokens, tokens, setup.compact_at, thread.row["document"])


@router.post(THREAD + "/context/compact")
async def compact_context(threads: AllThreads, thread: OneThread) -> ContextUse:
    """During a run, this is done before its next step."""
    try:
        await threads.runs.compact(thread)
    except ModelFailed as error:
        raise Conflict(str(error)) from None
    return await inspect_context(threads, thread)


@router.put(THREAD + "/context/document", status_code=204)
async def write_document(thread: OneThread, body: Text) -> None:
    note = {"text": f"The user changed the Thread Context Document to:\n{body.text}"}
    async with thread.lock:
        changed = ("document", {"text": body.text, "by": access.member()})
        await thread.commit(changed, ("note", note), row={"document": body.text})
