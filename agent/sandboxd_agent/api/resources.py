"""Routes for a workspace's agents, connections, memories, skills, projects and suggestions."""

from collections.abc import Callable
from typing import Annotated, Any, TypeVar

from fastapi import APIRouter, Path, Query
from pydantic import Field
from sqlalchemy import Connection, select

from sandboxd.access import tokens as access
from sandboxd.api.route import BUILDER, Document, Route
from sandboxd.errors import Conflict, NotFound, suggestion
from sandboxd.protocol.records import NAME_PATTERN, Page
from sandboxd_agent.loop import run_setup
from sandboxd_agent.loop.registry import Threads
from sandboxd_agent.records import MemoryRecord, Resource, ResourceKind, Suggestion
from sandboxd_agent.storage import tables
from sandboxd_agent.workspace import connections, learning, memory, resources, skills, specs

from . import AllThreads

T = TypeVar("T")
router = APIRouter(route_class=Route)

Name = Annotated[str, Path(pattern=NAME_PATTERN)]
Number = Annotated[int, Field(ge=1, lt=1 << 62)]


class NewRecord(Document):
    text: str = Field(pattern=r"\S", max_length=memory.MAX_RECORD)


class Decision(Document):
    accept: bool


async def _within(threads: Threads, work: Callable[..., T], *arguments: Any) -> T:
    """Do this in the database, in the caller's workspace."""
    workspace = access.workspace()
    return await threads.database.transact(lambda db: work(db, workspace, *arguments))


def _remove(db: Connection, workspace: str, kind: ResourceKind, name: str) -> None:
    if kind == "agents":
        used = select(tables.threads.c.id).filter_by(workspace=workspace, agent=name)
        if name == resources.DEFAULT or db.scalar(used):
            raise Conflict(f"The agent {name!r} is the default, or has threads.")
    for agent in resources.listed(db, workspace, "agents"):
        if name in agent.spec.get(kind, []):
            raise Conflict(f"The agent {agent.name!r} uses {name!r}.")
    resources.delete(db, workspace, kind, name)
    if kind == "memories":
        db.execute(tables.memory_records.delete().filter_by(workspace=workspace, memory=name))


def _add_common_routes(kind: ResourceKind) -> None:
    @router.get(f"/v1/{kind}", name=f"list_{kind}")
    async def list_all(threads: AllThreads) -> Page[Resource]:
        return Page(await _within(threads, resources.listed, kind))

    @router.get(f"/v1/{kind}/{{name}}", name=f"inspect_{kind}")
    async def inspect(threads: AllThreads, name: Name) -> Resource:
        return await _within(threads, resources.get, kind, name)

    @router.delete(
        f"/v1/{kind}/{{name}}", name=f"delete_{kind}", status_code=204, openapi_extra=BUILDER
    )
    async def delete(threads: AllThreads, name: Name) -> None:
        """A project takes its threads and its files along."""
        if kind == "projects":
            await threads.delete_project(access.workspace(), name)
        await _within(threads, _remove, kind, name)


for _kind in ("agents", "connections", "memories", "skills", "projects"):
    _add_common_routes(_kind)


@router.put("/v1/agents/{name}", openapi_extra=BUILDER)
async def save_agent(
    threads: AllThreads, name: Name, body: specs.Agent, current: bool = True
) -> Resource:
    """Each save is a new revision. With `current`, runs use it unless they pin another."""
    await _within(threads, run_setup.check, body)
    if body.model:
        await threads.runs.check_model(None, body.model)
    if body.template:
        known = [t.name for t in await threads.client_for(access.workspace()).templates()]
        if body.template.lower() not in known:
            raise NotFound(
                f"There is no template {body.template!r}. {suggestion(body.template, known)}"
            )
    return await _within(
        threads, resources.save, "agents", name, body.model_dump(), access.member(), None, current
    )


@router.get("/v1/agents/{name}/revisions")
async def list_revisions(threads: AllThreads, name: Name) -> Page[Resource]:
    return Page(await _within(threads, resources.revisions, name))


@router.post("/v1/agents/{name}/revisions/{revision}/use", status_code=204, openapi_extra=BUILDER)
async def use_revision(threads: AllThreads, name: Name, revision: Number) -> None:
    await _within(threads, resources.make_current, name, revision)


@router.put("/v1/connections/{name}", openapi_extra=BUILDER)
async def save_connection(threads: AllThreads, name: Name, body: specs.Connection) -> Resource:
    """Its tools are listed now. No answer ever has its credentials, path or arguments."""
    if body.command or body.internal:
        access.require_host_admin("connect to a program on the host or to its internal network")
    where = f"{body.url.scheme}://{body.url.host}" if body.url else body.command[0]
    shown = {"where": where, "internal": body.internal, "tools": await connections.list_tools(body)}
    kept = body.model_dump(mode="json")
    return await _within(threads, resources.save, "connections", name, shown, access.member(), kept)


@router.put("/v1/skills/{name}", openapi_extra=BUILDER)
async def save_skill(threads: AllThreads, name: Name, body: specs.Skill) -> Resource:
    shown, kept = skills.read(body.files)
    return await _within(threads, resources.save, "skills", name, shown, access.member(), kept)


@router.put("/v1/projects/{name}", openapi_extra=BUILDER)
async def save_project(threads: AllThreads, name: Name, body: specs.Described) -> Resource:
    return await _within(
        threads, resources.save, "projects", name, body.model_dump(), access.member()
    )


@router.put("/v1/memories/{name}", openapi_extra=BUILDER)
async def save_memory(threads: AllThreads, name: Name, body: specs.Described) -> Resource:
    return await _within(
        threads, resources.save, "memories", name, body.model_dump(), access.member()
    )


@router.get("/v1/memories/{name}/records")
async def search_memory(
    threads: AllThreads, name: Name, q: Annotated[str | None, Query(max_length=500)] = None
) -> Page[MemoryRecord]:
    """The best matches for `q`, or else the latest. 1,000 at most."""
    await _within(threads, resources.get, "memories", name)
    return Page(await _within(threads, memory.search, [name], q or None, 1000))


@router.post("/v1/memories/{name}/records", openapi_extra=BUILDER)
async def add_record(threads: AllThreads, name: Name, body: NewRecord) -> MemoryRecord:
    return await _within(threads, memory.add, name, body.text, access.member())


@router.delete("/v1/memories/{name}/records/{record}", status_code=204, openapi_extra=BUILDER)
async def remove_record(threads: AllThreads, name: Name, record: Number) -> None:
    await _within(threads, memory.remove, name, record)


@router.get("/v1/suggestions")
async def list_suggestions(threads: AllThreads) -> Page[Suggestion]:
    return Page(await _within(threads, learning.pending))


@router.post("/v1/suggestions/{suggestion}", status_code=204, openapi_extra=BUILDER)
async def settle_suggestion(threads: AllThreads, suggestion: str, body: Decision) -> None:
    await _within(threads, learning.settle, suggestion, body.accept, access.member())
