"""Use cases for a workspace's agents, connections, memories, skills, projects and suggestions."""

from typing import Annotated, Any, Literal

from pydantic import Field
from sqlalchemy import Connection, select

from sandboxd.access.caller import Caller, takes
from sandboxd.errors import Conflict, NotFound, suggestion
from sandboxd.protocol.records import NAME_PATTERN, Page, Role
from sandboxd.services.inputs import MAX_NUMBER, Document
from sandboxd_agent.loop import toolset
from sandboxd_agent.models import Models
from sandboxd_agent.records import MemoryRecord, Resource, ResourceKind, Suggestion
from sandboxd_agent.storage import tables
from sandboxd_agent.threads.registry import Threads
from sandboxd_agent.workspace import connections, learning, memory, resources, skills, specs

Name = Annotated[str, Field(pattern=NAME_PATTERN)]
Number = Annotated[int, Field(ge=1, lt=MAX_NUMBER)]
NonProjectKind = Literal["agents", "connections", "memories", "skills"]
"""The kinds that are deleted here. A project has threads, so lifecycle.py deletes it."""


class NewRecord(Document):
    text: str = Field(pattern=r"\S", max_length=memory.MAX_RECORD)


class Decision(Document):
    accept: bool


def _delete_if_unused(db: Connection, workspace: str, kind: NonProjectKind, name: str) -> None:
    if kind == "agents":
        its_threads = select(tables.threads.c.id).filter_by(workspace=workspace, agent=name)
        if name == resources.DEFAULT or db.scalar(its_threads):
            raise Conflict(f"The agent {name!r} is the default, or has threads.")
    for agent in resources.listed(db, workspace, "agents"):
        if name in agent.spec.get(kind, []):
            raise Conflict(f"The agent {agent.name!r} uses {name!r}.")
    resources.delete(db, workspace, kind, name)
    if kind == "memories":
        db.execute(tables.memory_records.delete().filter_by(workspace=workspace, memory=name))


class ResourceService:
    def __init__(self, threads: Threads, models: Models) -> None:
        self._threads, self._models, self._transact = threads, models, threads.database.transact

    @takes(Role.VIEWER)
    async def list_resources(self, caller: Caller, kind: ResourceKind) -> Page[Resource]:
        return Page(await self._transact(resources.listed, caller.workspace, kind))

    @takes(Role.VIEWER)
    async def inspect_resource(self, caller: Caller, kind: ResourceKind, name: Name) -> Resource:
        return await self._transact(resources.get, caller.workspace, kind, name)

    @takes(Role.BUILDER)
    async def delete_resource(self, caller: Caller, kind: NonProjectKind, name: Name) -> None:
        """Delete a resource, unless an agent uses it or it is an agent that has threads."""
        await self._transact(_delete_if_unused, caller.workspace, kind, name)

    @takes(Role.BUILDER)
    async def save_agent(
        self, caller: Caller, name: Name, body: specs.Agent, current: bool = True
    ) -> Resource:
        """Save a new revision of an agent. With `current`, runs use it unless they name another."""
        await self._transact(toolset.check_agent, caller.workspace, body)
        if body.model:
            await self._models.load(body.model)
        if body.template:
            known = [t.name for t in await self._threads.client_for(caller.workspace).templates()]
            if body.template.lower() not in known:
                hint = suggestion(body.template, known)
                raise NotFound(f"There is no template {body.template!r}. {hint}")
        return await self._save(caller, "agents", name, body.model_dump(), current=current)

    @takes(Role.VIEWER)
    async def list_revisions(self, caller: Caller, name: Name) -> Page[Resource]:
        return Page(await self._transact(resources.revisions, caller.workspace, name))

    @takes(Role.BUILDER)
    async def use_revision(self, caller: Caller, name: Name, revision: Number) -> None:
        """Make this revision the agent's current one."""
        await self._transact(resources.make_current, caller.workspace, name, revision)

    @takes(Role.BUILDER)
    async def save_connection(self, caller: Caller, name: Name, body: specs.Connection) -> Resource:
        """Save a connection to an MCP server, with the tools that the server lists now.

        No answer ever has the connection's credentials, path or arguments.
        """
        if body.command or body.internal:
            caller.require_host_admin("connect to a program on the host or to its internal network")
        where = f"{body.url.scheme}://{body.url.host}" if body.url else body.command[0]
        tools = await connections.list_tools(body)
        shown = {"where": where, "internal": body.internal, "tools": tools}
        private = body.model_dump(mode="json")
        return await self._save(caller, "connections", name, shown, private=private)

    @takes(Role.BUILDER)
    async def save_skill(self, caller: Caller, name: Name, body: specs.Skill) -> Resource:
        shown, private = skills.read(body.files)
        return await self._save(caller, "skills", name, shown, private=private)

    @takes(Role.BUILDER)
    async def save_project(self, caller: Caller, name: Name, body: specs.Described) -> Resource:
        return await self._save(caller, "projects", name, body.model_dump())

    @takes(Role.BUILDER)
    async def save_memory(self, caller: Caller, name: Name, body: specs.Described) -> Resource:
        return await self._save(caller, "memories", name, body.model_dump())

    async def _save(
        self, caller: Caller, kind: ResourceKind, name: str, spec: dict[str, Any], **options: Any
    ) -> Resource:
        """Store a resource in the caller's name. `options` are those of `resources.save`."""
        workspace, by = caller.workspace, caller.member
        return await self._transact(resources.save, workspace, kind, name, spec, by, **options)

    @takes(Role.VIEWER)
    async def search_memory(
        self, caller: Caller, name: Name, q: Annotated[str | None, Field(max_length=500)] = None
    ) -> Page[MemoryRecord]:
        """List up to 1,000 records: the best matches for `q` or, without it, the latest."""
        await self._transact(resources.get, caller.workspace, "memories", name)
        return Page(await self._transact(memory.search, caller.workspace, [name], q or None, 1000))

    @takes(Role.BUILDER)
    async def add_record(self, caller: Caller, name: Name, body: NewRecord) -> MemoryRecord:
        return await self._transact(memory.add, caller.workspace, name, body.text, caller.member)

    @takes(Role.BUILDER)
    async def remove_record(self, caller: Caller, name: Name, record: Number) -> None:
        await self._transact(memory.remove, caller.workspace, name, record)

    @takes(Role.VIEWER)
    async def list_suggestions(self, caller: Caller) -> Page[Suggestion]:
        """List the memories, skills and instructions that runs have suggested, oldest first."""
        return Page(await self._transact(learning.pending, caller.workspace))

    @takes(Role.BUILDER)
    async def settle_suggestion(self, caller: Caller, suggestion: str, body: Decision) -> None:
        """Accept a suggestion, which saves it for its agent, or dismiss it."""
        workspace, by = caller.workspace, caller.member
        await self._transact(learning.settle, workspace, suggestion, body.accept, by)
