"""Makes runs go on after a restart, after a full disk, and when a network question is answered."""

import asyncio
from dataclasses import replace

from sqlalchemy import select

from sandboxd_agent.storage import tables

from . import inbox
from .runs import Runs

_PAUSE_SECONDS = 0.5


async def resume_when_possible(runs: Runs, daemon_id: str) -> None:
    """Take up what was left undone: at the start, and whenever a full disk has room again."""
    database = runs.threads.database
    while True:
        database.refused.clear()
        runs.tasks.start("resume the runs", _resume(runs, daemon_id))
        await database.refused.wait()
        await asyncio.sleep(_PAUSE_SECONDS)
        while not database.has_room():  # noqa: ASYNC110
            await asyncio.sleep(_PAUSE_SECONDS)


async def _resume(runs: Runs, daemon_id: str) -> None:
    """Resume the threads that have work to do, and delete the sandboxes that have no thread.

    A new `daemon_id` means that the state is a restored backup or a copy. The original may have
    gone on with the work, so here it is stopped instead of being done a second time.
    """
    database, columns = runs.threads.database, tables.threads.c
    with_messages = select(tables.messages.c.thread).filter_by(state="waiting")
    has_work = columns.status.in_(["running", "waiting"]) | columns.id.in_(with_messages)
    busy = tables.threads.select().where(has_work)
    stored_ids = [row.id for row in await database.read(tables.daemon.select())]
    if stored_ids and stored_ids != [daemon_id]:
        for row in await database.read(busy):
            async with runs.threads.locked(row.workspace, row.id) as thread:
                await runs.stop(thread, "The state was restored from a backup.", "kept")
                await inbox.save(thread, [replace(each, state="kept") for each in thread.inbox])
    if stored_ids != [daemon_id]:
        await database.write(tables.daemon.delete(), tables.daemon.insert().values(id=daemon_id))
    is_abandoned = tables.orphans.c.id.not_in([*runs.threads.unfinished_forks])
    orphans = await database.read(tables.orphans.select().where(is_abandoned))
    for row in await database.read(busy):
        runs.tasks.start(f"resume {row.id}", runs.resume(row.workspace, row.id))
    for row in orphans:
        await runs.threads.delete_orphan(row.workspace, row.id)


async def watch_workspaces(runs: Runs) -> None:
    """Watch the network questions of each workspace, from when the agent first acts in it."""
    while True:
        workspace = await runs.threads.new_workspaces.get()
        runs.tasks.start("watch for questions", _watch_questions(runs, workspace))


async def _watch_questions(runs: Runs, workspace: str) -> None:
    async for event in runs.threads.client_for(workspace).network.watch():
        work = runs.resume(workspace, event.question.thread)
        runs.tasks.start("tell a thread of a question", work)
