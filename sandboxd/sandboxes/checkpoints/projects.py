"""The one saved copy of each project's files, from which a lost volume is filled again."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from sqlalchemy import Connection, bindparam, select

from sandboxd.protocol.records import State
from sandboxd.sandboxes.lifecycle.sandbox import Sandbox
from sandboxd.storage.content.store import ContentStore
from sandboxd.storage.tables import project_entries as table
from sandboxd.storage.tables import projects

from . import history, writing
from .entries import Entry, readable
from .reading import Reading, Stamps, held_still

_REFILLED = "The project's files were not on this host. They come from their latest backup."


def _entries(db: Connection, project: str) -> list[Entry]:
    query = select(*(table.c[name] for name in Entry._fields)).filter_by(project=project)
    return [Entry._make(row) for row in db.execute(query)]


def _update(db: Connection, project: str, seen: dict[str, Entry]) -> list[str]:
    """Return the first few paths that the copy cannot hold."""
    db.execute(projects.insert().prefix_with("OR IGNORE").values(id=project, restoring=False))
    if seen:
        removal = table.delete().filter_by(project=project, path=bindparam("name"))
        db.execute(removal, [{"name": path} for path in seen])
    if rows := [{"project": project, **entry._asdict()} for entry in seen.values() if entry.kind]:
        db.execute(table.insert(), rows)
    others = select(table.c.path).filter_by(project=project, kind="other").limit(20)
    return [f"/project/{readable(path)}" for path in db.scalars(others)]


@asynccontextmanager
async def _all_held_still(sandbox: Sandbox, others: list[Sandbox]) -> AsyncIterator[None]:
    async with AsyncExitStack() as stack:
        for other in others:
            await stack.enter_async_context(other.left_as_it_is())
        for member in (sandbox, *others):
            if member.state is State.AWAKE:
                await stack.enter_async_context(held_still(member.link))
        yield


class Projects:
    def __init__(self, content: ContentStore) -> None:
        self._content = content
        self._saving: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._filling: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def save(self, sandbox: Sandbox, others: list[Sandbox]) -> list[str]:
        """Through this sandbox of the project. Returns the first paths that could not be kept."""
        project, transact = sandbox.template.project, sandbox.context.database.transact
        assert project

        async def stamps() -> Stamps:
            return [(e.path, e.stamp) for e in await transact(lambda db: _entries(db, project))]

        for other in others:
            if other.state is State.AWAKE:  # Its guest must answer, to hold its processes still.
                async with other.use(is_chore=True):
                    pass
        with self._content.intake(history.HOLDER, history.RESERVE) as intake:
            async with self._saving[project], sandbox.use(is_chore=True) as link:
                reading = Reading(link, intake, "project", 2 * sandbox.template.disk)
                await reading.run(None, stamps, lambda: _all_held_still(sandbox, others))
                await intake.flush()
                skipped = await transact(lambda db: _update(db, project, reading.seen))
        if reading.seen:
            self._content.collector.run_soon()
        return skipped

    async def fill(self, sandbox: Sandbox) -> list[str]:
        """If its project's volume is new, and there is a copy. Returns notices."""
        project, context = sandbox.template.project, sandbox.context
        if not project or project not in context.restoring_projects:
            return []
        notices = [_REFILLED]
        async with self._filling[project]:
            if project in context.restoring_projects:
                steps = writing.plan_whole(
                    await context.database.transact(lambda db: _entries(db, project))
                )
                notices += await writing.apply(sandbox, self._content, "project", steps, clear=True)
                await context.database.write(
                    projects.update().filter_by(id=project).values(restoring=False)
                )
                context.restoring_projects.discard(project)
        return notices
