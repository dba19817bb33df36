"""What a run waits on a person for. A run is `waiting` exactly while a request is open."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace

from sqlalchemy import literal_column, select

from sandboxd.client.network import AsyncNetwork
from sandboxd.errors import Conflict, NotFound
from sandboxd_agent.storage.tables import runs, threads
from sandboxd_agent.threads.thread import NewEvent, Thread

_REASONS = {
    "approval": "A call needs approval.",
    "question": "The agent asked a question.",
    "network": "A new domain needs approval.",
    "project": "The thread {} is working in this project.",
}


async def _commit(thread: Thread, notes: list[NewEvent]) -> None:
    kinds = {
        request.id: (request.kind, request.text) for request in thread.history.requests.values()
    }
    for kind, data in notes:
        if kind == "request":
            kinds[data["id"]] = data["kind"], data["text"]
        elif kind == "answer":
            del kinds[data["id"]]
    reason = next((_REASONS[kind].format(text) for kind, text in kinds.values()), None)
    run = replace(thread.current_run(), status="waiting" if kinds else "running", reason=reason)
    await thread.commit(*notes, run=run)


def answer_note(id: str, allow: bool, text: str = "", by: str | None = None) -> NewEvent:
    return "answer", {"id": id, "allow": allow, "text": text, "by": by}


async def ask(thread: Thread, id: str, kind: str, text: str) -> None:
    async with thread.lock:
        await _commit(thread, [("request", {"id": id, "kind": kind, "text": text})])


async def answer(
    thread: Thread, id: str, allow: bool, text: str, by: str, network: AsyncNetwork
) -> None:
    """With the thread's lock held. `network` has the token of whoever answers."""
    if not (request := thread.history.requests.get(id)):
        raise NotFound(f"The thread is not waiting for {id!r}. Someone may have answered it.")
    if request.kind == "project":
        raise Conflict("The run goes on by itself once the other thread's run has ended.")
    if request.kind == "network":
        await network.answer(id, allow)
        await sync_network(thread)
    else:
        await _commit(thread, [answer_note(id, allow, text, by)])


async def sync_project(thread: Thread) -> None:
    """In a project, the run that began first works and the others wait. With the lock held."""
    if not (thread.run and thread.row["project"]):
        return
    first = (await active_in_project(thread))[0]
    asked = next((r for r in thread.history.requests.values() if r.kind == "project"), None)
    notes = [answer_note(asked.id, True)] if asked and asked.text != first else []
    if first != thread.id and (notes or not asked):
        notes.append(("request", {"id": f"after-{first}", "kind": "project", "text": first}))
    if notes:
        await _commit(thread, notes)


async def active_in_project(thread: Thread) -> list[str]:
    query = select(runs.c.thread).join(threads).where(runs.c.ended_at.is_(None))
    query = query.filter_by(workspace=thread.workspace, project=thread.row["project"])
    return [
        row.thread
        for row in await thread.database.read(query.order_by(literal_column("runs.rowid")))
    ]


async def sync_network(thread: Thread, wanted: Collection[tuple[str, int]] = ()) -> None:
    """Mirror the sandbox's questions, with the thread's lock held. Old ones only if `wanted`."""
    if not thread.run:
        return
    pending = {question.id: question for question in await thread.box.network.pending()}
    notes: list[NewEvent] = []
    for question in pending.values():
        relevant = (
            question.asked_at >= thread.run.started_at or (question.host, question.port) in wanted
        )
        if relevant and question.id not in thread.history.requests:
            text = f"{question.host}:{question.port}"
            notes.append(("request", {"id": question.id, "kind": "network", "text": text}))
    for request in thread.history.requests.values():
        if request.kind == "network" and request.id not in pending:
            allowed, by = False, None
            with suppress(NotFound):  # The sandbox has been deleted.
                found = await thread.box.network.explain(request.text)
                allowed, by = found.verdict == "allow", found.by
            advice = "allowed. Retry what failed for lack of it" if allowed else "not allowed"
            notes.append(answer_note(request.id, allowed, by=by))
            # Or the call's result will say so. Its connection was held, and may need no retry.
            if not (allowed and request.id in thread.history.hosts_of_call):
                notes.append(("note", {"text": f"{request.text} is {advice}."}))
    if notes:
        await _commit(thread, notes)
