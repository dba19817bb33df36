"""What runs suggest for keeping. Each function runs inside a transaction."""

from contextlib import suppress

from pydantic import ValidationError
from sqlalchemy import Connection

from sandboxd.errors import Conflict, NotFound, SandboxdError
from sandboxd.services.inputs import invalid
from sandboxd_agent.records import Suggestion
from sandboxd_agent.storage.rows import record_of
from sandboxd_agent.storage.tables import suggestions as table

from . import memory, resources, skills
from .specs import Agent


def pending(db: Connection, workspace: str) -> list[Suggestion]:
    rows = db.execute(
        table.select().filter_by(workspace=workspace, state="pending").order_by("created_at")
    )
    return [record_of(Suggestion, row) for row in rows]


def release(db: Connection, workspace: str, run: str, automatic: bool) -> None:
    """When the run has finished well. One that cannot be saved by itself is left to a person."""
    drafts = table.update().filter_by(run=run, state="draft").values(state="pending")
    released = db.scalars(drafts.returning(table.c.id)).all()
    for id in released if automatic else []:
        with suppress(SandboxdError), db.begin_nested():
            settle(db, workspace, id, True, "the agent")


def settle(db: Connection, workspace: str, id: str, accept: bool, by: str) -> None:
    mine = table.update().filter_by(workspace=workspace, id=id, state="pending")
    state = "accepted" if accept else "dismissed"
    if not (row := db.execute(mine.values(state=state).returning(table)).first()):
        raise NotFound(f"No suggestion {id!r} is pending.")
    if not accept:
        return
    if row.kind == "memory":
        if row.name not in [each.name for each in resources.listed(db, workspace, "memories")]:
            resources.save(db, workspace, "memories", row.name, {"description": ""}, by)
        memory.add(db, workspace, row.name, row.text, by)
    elif row.kind == "skill":
        if row.name in [each.name for each in resources.listed(db, workspace, "skills")]:
            raise Conflict(f"There is a skill {row.name!r} already, which this would replace.")
        listed, kept = skills.read(skills.from_text(row.name, row.description, row.text))
        resources.save(db, workspace, "skills", row.name, listed, by, kept)
    old = resources.get(db, workspace, "agents", row.agent).spec
    if row.kind == "instructions":
        new = old | {"instructions": f"{old['instructions']}\n\n{row.text}".strip()}
    else:  # So that the agent can use what it has learnt.
        key = "memories" if row.kind == "memory" else "skills"
        new = old | {key: list(dict.fromkeys([*old[key], row.name]))}
    try:
        Agent.model_validate(new)  # A revision past an agent's limits could start no run.
    except ValidationError as error:
        raise Conflict(f"The agent has no room for this. {invalid(error.errors())}") from None
    if new != old:
        resources.save(db, workspace, "agents", row.agent, new, by)
