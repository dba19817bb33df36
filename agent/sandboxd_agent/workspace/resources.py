"""Stores a workspace's agents, connections, memories, skills and projects, each by its name.

An agent keeps every revision, and any other kind only its latest. Each function runs inside a
transaction.
"""

from typing import Any

from sqlalchemy import ColumnElement, Connection, and_, func, select

from sandboxd.errors import NotFound, suggestion
from sandboxd_agent.records import Resource, ResourceKind
from sandboxd_agent.storage.rows import now, record_of
from sandboxd_agent.storage.tables import resources

from .specs import Agent

DEFAULT = "default"
"""The name of the agent that every workspace has."""
_BUILT_IN = Agent(description="Works things out with code, in a sandbox.").model_dump()
_PUBLIC = select(*(column for column in resources.c if column.name != "private"))
"""Selects every column that the API may show."""


def _named(workspace: str, kind: ResourceKind, name: str) -> ColumnElement[bool]:
    """Return the condition that matches every revision of one resource."""
    columns = resources.c
    return and_(columns.workspace == workspace, columns.kind == kind, columns.name == name)


def exists(db: Connection, workspace: str, kind: ResourceKind, name: str) -> bool:
    return bool(db.scalar(select(resources.c.revision).where(_named(workspace, kind, name))))


def _ensure_default(db: Connection, workspace: str) -> None:
    """Give the workspace its default agent, if it has none yet."""
    if not exists(db, workspace, "agents", DEFAULT):
        agent = Resource(DEFAULT, 1, True, _BUILT_IN, "sandboxd", now())
        db.execute(resources.insert().values(workspace=workspace, kind="agents", **vars(agent)))


def listed(db: Connection, workspace: str, kind: ResourceKind) -> list[Resource]:
    """Return the current revision of each resource of this kind, in the order of their names."""
    _ensure_default(db, workspace)
    query = _PUBLIC.filter_by(workspace=workspace, kind=kind, current=True).order_by("name")
    return [record_of(Resource, row) for row in db.execute(query)]


def get(
    db: Connection, workspace: str, kind: ResourceKind, name: str, revision: int | None = None
) -> Resource:
    """Return this revision of a resource, by default the current one, or raise `NotFound`."""
    _ensure_default(db, workspace)
    which = resources.c.revision == revision if revision else resources.c.current
    if row := db.execute(_PUBLIC.where(_named(workspace, kind, name), which)).first():
        return record_of(Resource, row)
    names = [resource.name for resource in listed(db, workspace, kind)]
    if name in names:
        raise NotFound(f"{name!r} has no revision {revision}.")
    hint = f" {suggestion(name, names)}" if names else ""
    raise NotFound(f"{name!r} is not among the {kind}.{hint}")


def private(db: Connection, workspace: str, kind: ResourceKind, name: str) -> Any:
    """Return the part that the API never shows: a connection's credentials or a skill's files."""
    get(db, workspace, kind, name)
    return db.scalar(select(resources.c.private).where(_named(workspace, kind, name)))


def revisions(db: Connection, workspace: str, name: str) -> list[Resource]:
    """Return every revision of the agent `name`, oldest first."""
    get(db, workspace, "agents", name)
    rows = db.execute(_PUBLIC.where(_named(workspace, "agents", name)).order_by("revision"))
    return [record_of(Resource, row) for row in rows]


def save(
    db: Connection,
    workspace: str,
    kind: ResourceKind,
    name: str,
    spec: dict[str, Any],
    by: str,
    private: Any = None,
    current: bool = True,
) -> Resource:
    """Save a new revision of a resource, which need not exist yet, and return it.

    With `current` false, an agent that exists keeps its current revision.
    """
    _ensure_default(db, workspace)
    mine = _named(workspace, kind, name)
    last = db.scalar(select(func.max(resources.c.revision)).where(mine)) or 0
    made = Resource(name, last + 1, current or not last or kind != "agents", spec, by, now())
    if kind != "agents":
        db.execute(resources.delete().where(mine))
    elif made.current:
        db.execute(resources.update().where(mine).values(current=False))
    row = {"workspace": workspace, "kind": kind, "private": private, **vars(made)}
    db.execute(resources.insert(), row)
    return made


def make_current(db: Connection, workspace: str, name: str, revision: int) -> None:
    """Make runs use this revision of the agent `name`, unless they ask for another."""
    get(db, workspace, "agents", name, revision)
    mine = _named(workspace, "agents", name)
    db.execute(resources.update().where(mine).values(current=resources.c.revision == revision))


def delete(db: Connection, workspace: str, kind: ResourceKind, name: str) -> None:
    get(db, workspace, kind, name)
    db.execute(resources.delete().where(_named(workspace, kind, name)))
