"""Use cases that make, fork and delete threads, together with their sandboxes.

A sandbox that has no thread, because its thread is being deleted or its fork is not complete, is
listed in the `orphans` table. If the daemon dies at that point, its next start deletes the sandbox.
"""

import asyncio
import secrets
from dataclasses import dataclass, field
from typing import Annotated, Any

from pydantic import Field
from sqlalchemy import Connection

from sandboxd.access.caller import Caller, takes
from sandboxd.errors import Conflict, NotFound, SandboxdError
from sandboxd.protocol.records import Role
from sandboxd.services.inputs import Document
from sandboxd_agent.loop import toolset
from sandboxd_agent.loop.runs import closing_events
from sandboxd_agent.models import Models
from sandboxd_agent.records import ThreadInfo
from sandboxd_agent.storage import tables
from sandboxd_agent.storage.rows import now
from sandboxd_agent.threads import forking
from sandboxd_agent.threads.registry import Threads
from sandboxd_agent.threads.sources import Sources
from sandboxd_agent.threads.thread import Thread
from sandboxd_agent.workspace import resources
from sandboxd_agent.workspace.specs import Agent, ThreadOverrides, ThreadSettings

from .resources import Name
from .threads import ThreadId, Title

_FORKED = "This is a fork. It has files of its own, but no Python variables, processes or grants."


class NewThread(ThreadSettings):
    title: Title = None


class ForkPoint(Document):
    at: Annotated[int | None, Field(ge=0, lt=1 << 62)] | Annotated[str, Field(max_length=100)] = (
        Field(default=None, description="An event's id or a message's. By default, the end.")
    )


def _new_row() -> dict[str, Any]:
    """Return the columns that start afresh in every new thread, also in a fork."""
    row = {"id": f"t{secrets.token_hex(8)}", "created_at": now(), "updated_at": now()}
    return row | {"summary": "", "tags": [], "document": "", "status": None}


def _insert_thread(db: Connection, workspace: str, given: NewThread) -> str:
    """Check what the new thread names, store the thread, and return its id."""
    agent = resources.get(db, workspace, "agents", given.agent or resources.DEFAULT)
    toolset.check_choices(db, workspace, Agent(**agent.spec), given)
    if given.project:
        resources.get(db, workspace, "projects", given.project)
    row = _new_row()
    row |= {"workspace": workspace, "session": row["id"], "project": given.project}
    row |= {"agent": agent.name, "template": agent.spec["template"]}
    row |= {"title": given.title or "", "named_by_person": bool(given.title)}
    row["settings"] = given.model_dump(exclude_none=True, include=set(ThreadOverrides.model_fields))
    db.execute(tables.threads.insert(), row)
    return str(row["id"])


@dataclass
class LifecycleService:
    threads: Threads
    models: Models
    sources: Sources
    _leaving_project: asyncio.Lock = field(default_factory=asyncio.Lock)
    """Keeps a project's last two threads from being deleted at the same time."""

    @takes(Role.RUNNER)
    async def create_thread(self, caller: Caller, body: NewThread | None = None) -> ThreadInfo:
        body = body or NewThread()
        if body.model:
            await self.models.load(body.model)
        id = await self.threads.database.transact(_insert_thread, caller.workspace, body)
        thread = await self.threads.get(caller.workspace, id)
        try:
            await thread.ensure_sandbox()
        except SandboxdError:
            await self._remove(thread)
            raise
        return thread.info()

    @takes(Role.RUNNER)
    async def fork_thread(
        self, caller: Caller, id: ThreadId, body: ForkPoint | None = None
    ) -> ThreadInfo:
        """Make a thread with this one's conversation, files and sources as they were at a point."""
        parent = await self.threads.get(caller.workspace, id)
        await parent.wait_for_checkpoint()
        at = body.at if body else None
        point = await parent.database.transact(forking.find_point, parent, at)
        try:
            await parent.box.info()
        except NotFound:  # Even a fork without files takes its policy from the parent's sandbox.
            await parent.box.wake(template=parent.row["template"], project=parent.row["project"])
        files = await forking.find_files(parent, point)
        fork = await self._copy(parent, point, files.checkpoint)
        async with fork.lock:
            events = closing_events(fork, {}, "The thread was forked here.")
            if point.saved:
                events.append(("note", {"text": f"{_FORKED} {files.caveat}".strip()}))
            if files.checkpoint:  # The event that names it may have come after that point.
                events.append(("checkpoint", {"after": files.since_event, "id": files.checkpoint}))
            forked = {"thread": parent.id, "at": point.event, "notice": files.caveat}
            await fork.commit(*events, ("forked", forked))
        await self.sources.place(fork)
        return fork.info()

    async def _copy(self, parent: Thread, point: forking.PointInThread, checkpoint: int) -> Thread:
        """Make a fork's sandbox from the parent's checkpoint, and then its rows."""
        row = parent.row | _new_row() | {"document": point.document, "forked_from": parent.id}
        id, workspace = row["id"], parent.workspace
        self.threads.unfinished_forks.add(id)
        try:
            await parent.database.write(tables.orphans.insert().values(id=id, workspace=workspace))
            await parent.box.fork(id, checkpoint=checkpoint)
            await parent.database.transact(forking.copy, parent.id, row, point)
        except SandboxdError:
            await self.threads.delete_orphan(workspace, id)
            raise
        finally:
            self.threads.unfinished_forks.remove(id)
        return await self.threads.get(workspace, id)

    @takes(Role.RUNNER)
    async def delete_thread(self, caller: Caller, id: ThreadId) -> None:
        """Delete a thread and its sandbox. This is refused while a run is active."""
        thread = await self.threads.get(caller.workspace, id)
        if not (project := thread.row["project"]):
            return await self._remove(thread)
        async with self._leaving_project:
            members = await self._in_project(caller.workspace, project)
            if not (others := [member for member in members if member is not thread]):
                raise Conflict(
                    f"This is the last thread of {project!r}. Delete the project instead."
                )
            await others[0].ensure_sandbox()  # A project's files last only while in a sandbox.
            return await self._remove(thread, project_stays=True)

    @takes(Role.BUILDER)
    async def delete_project(self, caller: Caller, name: Name) -> None:
        """Delete a project with its threads and its files. This is refused during a run."""
        members = await self._in_project(caller.workspace, name)
        if busy := next((thread for thread in members if thread.run), None):
            raise Conflict(f"A run is active in the thread {busy.id}. Stop it first.")
        for thread in members:
            await self._remove(thread)
        await self.threads.database.transact(resources.delete, caller.workspace, "projects", name)

    async def _in_project(self, workspace: str, name: str) -> list[Thread]:
        query = tables.threads.select().filter_by(workspace=workspace, project=name)
        rows = await self.threads.database.read(query)
        return [await self.threads.get(workspace, row.id) for row in rows]

    async def _remove(self, thread: Thread, project_stays: bool = False) -> None:
        """Delete a thread and its sandbox. With `project_stays`, never the project's files."""
        await thread.wait_for_checkpoint()  # Taking it would make the sandbox again.
        async with thread.placing, thread.lock:
            if thread.run:
                raise Conflict("A run is active in this thread. Stop it first.")
            if project_stays:  # This fails if the project's other sandboxes have just been deleted.
                await thread.box.delete()
            orphan = tables.orphans.insert().values(id=thread.id, workspace=thread.workspace)
            await thread.commit(also=[tables.threads.delete().filter_by(id=thread.id), orphan])
            thread.deleted = True
        await self.threads.delete_orphan(thread.workspace, thread.id)
        self.sources.content.collector.run_soon()
