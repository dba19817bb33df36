"""Use cases that read and change a thread: its settings, its events and the model's context."""

from collections.abc import AsyncGenerator, AsyncIterator
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field

from sandboxd.access.caller import Caller, takes
from sandboxd.errors import Conflict, Invalid
from sandboxd.protocol.records import ID_PATTERN, Page, Role
from sandboxd.services.inputs import Document, Offset, PageSize
from sandboxd_agent.loop import compaction, toolset
from sandboxd_agent.loop.run_config import load_config
from sandboxd_agent.loop.runs import NO_MODEL, check_model
from sandboxd_agent.models import Models, family_of
from sandboxd_agent.models.records import ModelFailed
from sandboxd_agent.records import ContextUse, Event, ThreadInfo
from sandboxd_agent.threads import reading, search
from sandboxd_agent.threads.registry import Threads
from sandboxd_agent.tools.people import MAX_DOCUMENT
from sandboxd_agent.workspace.specs import ThreadOverrides

ThreadId = Annotated[str, Field(pattern=f"^{ID_PATTERN}$")]
Title = Annotated[str | None, Field(min_length=1, max_length=200)]
Live = Annotated[bool, Field(description="Also send text and output while they are being written.")]


class ThreadChoices(ThreadOverrides):
    title: Title = None


class Text(Document):
    text: str = Field(max_length=MAX_DOCUMENT)


@dataclass
class ThreadService:
    threads: Threads
    models: Models

    @takes(Role.VIEWER)
    async def list_threads(
        self,
        caller: Caller,
        q: Annotated[str, Field(max_length=500, description="Words to search for.")] = "",
        session: str | None = None,
        project: str | None = None,
        after: Offset = 0,
        limit: PageSize = 100,
    ) -> Page[ThreadInfo]:
        """List the workspace's threads, the most recently used first."""
        found = await self.threads.database.transact(
            search.find, caller.workspace, q, after, limit + 1, session=session, project=project
        )
        return Page(found[:limit], str(after + limit) if len(found) > limit else None)

    @takes(Role.VIEWER)
    async def inspect_thread(self, caller: Caller, id: ThreadId) -> ThreadInfo:
        return (await self.threads.get(caller.workspace, id)).info()

    @takes(Role.RUNNER)
    async def change_thread(self, caller: Caller, id: ThreadId, body: ThreadChoices) -> ThreadInfo:
        """Change the thread's title, or its settings from the next run on.

        A setting that is left out stays as it is, and one that is null goes back to the default.
        """
        async with self.threads.locked(caller.workspace, id) as thread:
            agent = (await load_config(thread, self.models)).spec
            await thread.database.transact(toolset.check_choices, caller.workspace, agent, body)
            if body.model:
                await check_model(thread, self.models, body.model)
            merged = thread.row["settings"] | body.model_dump(exclude_unset=True, exclude={"title"})
            row: dict[str, Any] = {"settings": {k: v for k, v in merged.items() if v is not None}}
            if body.title:
                row |= {"title": body.title, "named_by_person": True}
            await thread.commit(("changed", {"what": "thread"}), row=row)
            return thread.info()

    @takes(Role.VIEWER)
    async def list_models(self, caller: Caller, id: ThreadId) -> Page[str]:
        """List the offered models that this thread can use. Its first run binds it to a family."""
        family = (await self.threads.get(caller.workspace, id)).row["family"]
        return Page([name for name in self.models.offered if family in (None, family_of(name))])

    @takes(Role.VIEWER)
    async def list_tools(self, caller: Caller, id: ThreadId) -> dict[str, str]:
        """List the tools whose mode the thread can set, each with the mode that its agent gives."""
        thread = await self.threads.get(caller.workspace, id)
        agent = (await load_config(thread, self.models)).spec
        tools = await thread.database.transact(toolset.tools_of, caller.workspace, agent)
        return {name: tool.mode for name, tool in tools.items() if name not in toolset.ALWAYS_ON}

    @takes(Role.VIEWER)
    async def follow_thread(
        self, caller: Caller, id: ThreadId, after: int = 0, live: Live = False
    ) -> AsyncGenerator[Event]:
        """Stream the thread's events after this id, and then new ones as they come."""
        return reading.follow(await self.threads.get(caller.workspace, id), after, live)

    @takes(Role.VIEWER)
    async def read_transcript(
        self,
        caller: Caller,
        id: ThreadId,
        after: Offset | None = None,
        before: Offset | None = None,
        limit: PageSize = 200,
    ) -> Page[Event]:
        """Read events, oldest first. Without `after`, these are the last ones, up to `before`."""
        thread = await self.threads.get(caller.workspace, id)
        events = await reading.page(thread, after, before, limit)
        has_more = after is not None and len(events) == limit
        return Page(events, str(events[-1].id) if has_more else None)

    @takes(Role.VIEWER)
    async def export_thread(self, caller: Caller, id: ThreadId) -> AsyncIterator[bytes]:
        """Export the whole conversation as Markdown."""
        return reading.markdown(await self.threads.get(caller.workspace, id))

    @takes(Role.VIEWER)
    async def inspect_context(self, caller: Caller, id: ThreadId) -> ContextUse:
        """Tell how much of the model's window the thread fills."""
        thread = await self.threads.get(caller.workspace, id)
        config = await load_config(thread, self.models)
        window = (await self.models.abilities(config.model)).window
        used, document = thread.history.tokens, thread.row["document"]
        return ContextUse(window, config.tokens, used, config.compact_at, document)

    @takes(Role.RUNNER)
    async def compact_context(self, caller: Caller, id: ThreadId) -> ContextUse:
        """Replace the older context with a summary. An active run does so before its next step."""
        thread = await self.threads.get(caller.workspace, id)
        if thread.run:
            thread.compact_soon = True
        elif model := (await load_config(thread, self.models)).model:
            try:
                window = (await self.models.find_abilities(model)).window
                await compaction.compact(thread, self.models, model, window)
            except ModelFailed as error:
                raise Conflict(str(error)) from None
        else:
            raise Invalid(NO_MODEL)
        return await self.inspect_context(caller, id)

    @takes(Role.RUNNER)
    async def write_document(self, caller: Caller, id: ThreadId, body: Text) -> None:
        """Replace the Thread Context Document, and tell the model its new text."""
        changed = ("document", {"text": body.text, "by": caller.member})
        note = ("note", {"text": f"The user changed the Thread Context Document to:\n{body.text}"})
        async with self.threads.locked(caller.workspace, id) as thread:
            await thread.commit(changed, note, row={"document": body.text})
