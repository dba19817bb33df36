"""Turns what runs suggest keeping into memories, skills and instructions.

A suggestion is a `draft` until its run has finished, then `pending`, and at last `accepted` or
`dismissed`. Each function runs inside a transaction.
"""

from contextlib import suppress

from pydantic import ValidationError
from sqlalchemy import Connection

from sandboxd.errors import Conflict, NotFound, SandboxdError
from sandboxd.services.inputs import invalid
from sandboxd_agent.records import Suggestion
from sandboxd_agent.storage.rows import record_of
from sandboxd_agent.storage.tables import suggestions

from . import memory, resources, skills
from .specs import Agent


def pending(db: Connection, workspace: str) -> list[Suggestion]:
    """Return the suggestions that wait for a person, oldest first."""
    query = suggestions.select().filter_by(workspace=workspace, state="pending")
    return [record_of(Suggestion, row) for row in db.execute(query.order_by("created_at"))]


def release(db: Connection, workspace: str, run: str, automatic: bool) -> None:
    """Make the suggestions of a run that has finished pending. With `automatic`, accept them too.

    A suggestion that cannot be accepted stays pending, for a person to settle.
    """
    drafts = suggestions.update().filter_by(run=run, state="draft").values(state="pending")
    released = db.scalars(drafts.returning(suggestions.c.id)).all()
    if automatic:
        for id in released:
            with suppress(SandboxdError), db.begin_nested():
                settle(db, workspace, id, accept=True, by="the agent")


def settle(db: Connection, workspace: str, id: str, accept: bool, by: str) -> None:
    """Accept or dismiss a pending suggestion. Accepting saves it and gives it to the agent."""
    update = suggestions.update().filter_by(workspace=workspace, id=id, state="pending")
    state = "accepted" if accept else "dismissed"
    if not (row := db.execute(update.values(state=state).returning(suggestions)).first()):
        raise NotFound(f"No suggestion {id!r} is pending.")
    if not accept:
        return
    if row.kind == "memory":
        if not resources.exists(db, workspace, "memories", row.name):
            resources.save(db, workspace, "memories", row.name, {"description": ""}, by)
        memory.add(db, workspace, row.name, row.text, by)
    elif row.kind == "skill":
        if resources.exists(db, workspace, "skills", row.name):
            raise Conflict(f"There is a skill {row.name!r} already, which this would replace.")
        spec, private = skills.read(skills.from_text(row.name, row.description, row.text))
        resources.save(db, workspace, "skills", row.name, spec, by, private)
    old = resources.get(db, workspace, "agents", row.agent).spec
    if row.kind == "instructions":
        new = old | {"instructions": f"{old['instructions']}\n\n{row.text}".strip()}
    else:  # The agent must list the memory or the skill to be able to use it.
        key = "memories" if row.kind == "memory" else "skills"
        new = old | {key: list(dict.fromkeys([*old[key], row.name]))}
    try:
        Agent.model_validate(new)  # A revision past an agent's limits could start no run.
    except ValidationError as error:
        raise Conflict(f"The agent has no room for this. {invalid(error.errors())}") from None
    if new != old:
        resources.save(db, workspace, "agents", row.agent, new, by)
