"""Opens and closes requests. A run's status is `waiting` exactly while it has an open request.

A request asks for a person's approval of a call, their answer to a question, their decision on a
domain, or the end of another thread's run in the same project. Whatever here changes a thread
must be called with the thread's lock held.
"""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace

from sqlalchemy import literal_column, select

from sandboxd.errors import NotFound
from sandboxd_agent.storage.tables import runs, threads
from sandboxd_agent.threads.thread import NewEvent, Thread

_REASONS = {
    "approval": "A call needs approval.",
    "question": "The agent asked a question.",
    "network": "A new domain needs approval.",
    "project": "The thread {} is working in this project.",
}


def request_event(id: str, kind: str, text: str) -> NewEvent:
    return "request", {"id": id, "kind": kind, "text": text}


def answer_event(id: str, allow: bool, text: str = "", by: str | None = None) -> NewEvent:
    return "answer", {"id": id, "allow": allow, "text": text, "by": by}


async def commit(thread: Thread, *events: NewEvent) -> None:
    """Store events that open or answer requests, with the run's status that follows from them."""
    still_open = {id: vars(request) for id, request in thread.history.requests.items()}
    for type, data in events:
        if type == "request":
            still_open[data["id"]] = data
        elif type == "answer":
            del still_open[data["id"]]
    reason = next((_REASONS[r["kind"]].format(r["text"]) for r in still_open.values()), None)
    run = replace(thread.current_run(), status="waiting" if reason else "running", reason=reason)
    await thread.commit(*events, run=run)


async def sync_project(thread: Thread) -> None:
    """Make the thread's run wait unless it is the oldest active run of its project."""
    if not (thread.run and thread.row["project"]):
        return
    first = (await active_in_project(thread))[0]
    asked = next((r for r in thread.history.requests.values() if r.kind == "project"), None)
    if asked and asked.text == first:
        return
    events = [answer_event(asked.id, True)] if asked else []
    if first != thread.id:
        events.append(request_event(f"after-{first}", "project", first))
    if events:
        await commit(thread, *events)


async def active_in_project(thread: Thread) -> list[str]:
    """Return the ids of the threads in this thread's project that have a run, oldest run first."""
    query = select(runs.c.thread).join(threads).where(runs.c.ended_at.is_(None))
    query = query.filter_by(workspace=thread.workspace, project=thread.row["project"])
    rows = await thread.database.read(query.order_by(literal_column("runs.rowid")))
    return [row.thread for row in rows]


async def sync_network(thread: Thread, wanted: Collection[tuple[str, int]] = ()) -> None:
    """Open a request for each of the sandbox's pending questions, and close the answered ones.

    A question from before the run began counts only if its host and port are among `wanted`.
    """
    if not thread.run:
        return
    pending = {question.id: question for question in await thread.box.network.pending()}
    events = []
    for id, question in pending.items():
        is_new = question.asked_at >= thread.run.started_at
        is_wanted = (question.host, question.port) in wanted
        if (is_new or is_wanted) and id not in thread.history.requests:
            events.append(request_event(id, "network", f"{question.host}:{question.port}"))
    for request in thread.history.requests.values():
        if request.kind == "network" and request.id not in pending:
            allowed, by = False, None
            with suppress(NotFound):  # The sandbox has been deleted.
                found = await thread.box.network.explain(request.text)
                allowed, by = found.verdict == "allow", found.by
            advice = "allowed. Retry what failed for lack of it" if allowed else "not allowed"
            events.append(answer_event(request.id, allowed, by=by))
            # A call's result tells of grants during it. Its held connection may need no retry.
            if not (allowed and request.id in thread.history.hosts_of_call):
                events.append(("note", {"text": f"{request.text} is {advice}."}))
    if events:
        await commit(thread, *events)
