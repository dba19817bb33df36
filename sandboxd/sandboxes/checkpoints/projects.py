"""Keeps one saved copy of each project's files, from which a lost volume is filled again."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from sqlalchemy import Connection, bindparam, select

from sandboxd.protocol.records import State
from sandboxd.sandboxes.lifecycle.sandbox import Sandbox
from sandboxd.storage.content.store import ContentStore
from sandboxd.storage.database import Database
from sandboxd.storage.tables import project_entries, projects

from . import history, writing
from .entries import Entry, readable
from .reading import ChangeReader, Stamps, held_still

_REFILLED_NOTICE = "The project's files were not on this host. They come from their latest backup."


def _entries(db: Connection, project: str) -> list[Entry]:
    query = select(*project_entries.c[Entry._fields]).filter_by(project=project)
    return [Entry._make(row) for row in db.execute(query)]


def _update(db: Connection, project: str, seen: dict[str, Entry]) -> list[str]:
    """Apply the changed entries to the copy. Return the first 20 paths that it cannot hold."""
    db.execute(projects.insert().prefix_with("OR IGNORE").values(id=project, restoring=False))
    if seen:
        removal = project_entries.delete().filter_by(project=project, path=bindparam("name"))
        db.execute(removal, [{"name": path} for path in seen])
    if rows := [{"project": project, **entry._asdict()} for entry in seen.values() if entry.kind]:
        db.execute(project_entries.insert(), rows)
    others = select(project_entries.c.path).filter_by(project=project, kind="other").limit(20)
    return [f"/project/{readable(path)}" for path in db.scalars(others)]


@asynccontextmanager
async def _all_held_still(sandbox: Sandbox, others: list[Sandbox]) -> AsyncIterator[None]:
    """Within the block, none of a project's sandboxes wakes or changes a file."""
    async with AsyncExitStack() as stack:
        for other in others:
            await stack.enter_async_context(other.hold_state())
        for member in (sandbox, *others):
            if member.state is State.AWAKE:
                await stack.enter_async_context(held_still(member.link))
        yield


class ProjectCopies:
    """Saves the projects' files, and puts them back."""

    def __init__(self, database: Database, content: ContentStore) -> None:
        self._database, self._content = database, content
        self._saving: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._filling: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def save(self, sandbox: Sandbox, others: list[Sandbox]) -> list[str]:
        """Update the copy of this sandbox's project. `others` are the project's other sandboxes.

        Returns the first 20 paths that the copy cannot hold, such as sockets.
        """
        project = sandbox.template.project
        assert project

        async def stamps() -> Stamps:
            return [(e.path, e.stamp) for e in await self._database.transact(_entries, project)]

        for other in others:
            if other.state is State.AWAKE:  # Its guest must be ready, to pause its processes.
                async with other.use(is_chore=True):
                    pass
        with self._content.intake(history.HOLDER, history.RESERVE) as intake:
            async with self._saving[project], sandbox.use(is_chore=True) as link:
                reader = ChangeReader(link, intake, "project", 2 * sandbox.template.disk)
                await reader.run(None, stamps, lambda: _all_held_still(sandbox, others))
                await intake.flush()
                skipped = await self._database.transact(_update, project, reader.seen)
        if reader.seen:
            self._content.collector.run_soon()
        return skipped

    async def fill(self, sandbox: Sandbox) -> list[str]:
        """Fill the volume of this sandbox's project from its copy, if it is new. Return notices."""
        project, context = sandbox.template.project, sandbox.context
        if not project or project not in context.restoring_projects:
            return []
        notices = [_REFILLED_NOTICE]
        async with self._filling[project]:
            if project in context.restoring_projects:
                steps = writing.plan_whole(await self._database.transact(_entries, project))
                notices += await writing.apply(sandbox, self._content, "project", steps, clear=True)
                done = projects.update().filter_by(id=project).values(restoring=False)
                await self._database.write(done)
                context.restoring_projects.discard(project)
        return notices
