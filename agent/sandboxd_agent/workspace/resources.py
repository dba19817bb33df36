"""A workspace's named resources. Each function runs inside a transaction.

An agent keeps every revision. Any other kind has just its latest.
"""

from typing import Any

from sqlalchemy import ColumnElement, Connection, func, select

from sandboxd.errors import NotFound, suggestion
from sandboxd_agent.records import Resource, ResourceKind
from sandboxd_agent.storage.rows import now, record_of
from sandboxd_agent.storage.tables import resources as table

from .specs import Agent

DEFAULT = "default"
_BUILT_IN = Agent(description="Works things out with code, in a sandbox.").model_dump()


def _named(workspace: str, kind: ResourceKind, name: str) -> ColumnElement[bool]:
    return (table.c.workspace == workspace) & (table.c.kind == kind) & (table.c.name == name)


def _ensure_default(db: Connection, workspace: str) -> None:
    if not db.scalar(select(table.c.revision).where(_named(workspace, "agents", DEFAULT))):
        _insert(db, workspace, "agents", Resource(DEFAULT, 1, True, _BUILT_IN, "sandboxd", now()))


def _insert(
    db: Connection, workspace: str, kind: ResourceKind, made: Resource, private: Any = None
) -> None:
    db.execute(
        table.insert(), {"workspace": workspace, "kind": kind, "private": private, **vars(made)}
    )


_PUBLIC = select(*(column for column in table.c if column.name != "private"))


def listed(db: Connection, workspace: str, kind: ResourceKind) -> list[Resource]:
    _ensure_default(db, workspace)
    rows = db.execute(
        _PUBLIC.filter_by(workspace=workspace, kind=kind, current=True).order_by("name")
    )
    return [record_of(Resource, row) for row in rows]


def get(
    db: Connection, workspace: str, kind: ResourceKind, name: str, revision: int | None = None
) -> Resource:
    _ensure_default(db, workspace)
    which = table.c.revision == revision if revision else table.c.current
    if row := db.execute(_PUBLIC.where(_named(workspace, kind, name), which)).first():
        return record_of(Resource, row)
    names = [resource.name for resource in listed(db, workspace, kind)]
    if name in names:
        raise NotFound(f"{name!r} has no revision {revision}.")
    raise NotFound(
        f"{name!r} is not among the {kind}. {suggestion(name, names) * bool(names)}".strip()
    )


def private(db: Connection, workspace: str, kind: ResourceKind, name: str) -> Any:
    """What no listing shows: a connection's credentials, or a skill's files."""
    get(db, workspace, kind, name)
    return db.scalar(select(table.c.private).where(_named(workspace, kind, name)))


def revisions(db: Connection, workspace: str, name: str) -> list[Resource]:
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
    _ensure_default(db, workspace)
    mine = _named(workspace, kind, name)
    last = db.scalar(select(func.max(table.c.revision)).where(mine)) or 0
    made = Resource(name, last + 1, current or not last or kind != "agents", spec, by, now())
    if kind != "agents":
        db.execute(table.delete().where(mine))
    elif made.current:
        db.execute(table.update().where(mine).values(current=False))
    _insert(db, workspace, kind, made, private)
    return made


def make_current(db: Connection, workspace: str, name: str, revision: int) -> None:
    get(db, workspace, "agents", name, revision)
    mine = _named(workspace, "agents", name)
    db.execute(table.update().where(mine).values(current=table.c.revision == revision))


def delete(db: Connection, workspace: str, kind: ResourceKind, name: str) -> None:
    get(db, workspace, kind, name)
    db.execute(table.delete().where(_named(workspace, kind, name)))
