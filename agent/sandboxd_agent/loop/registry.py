"""All threads: making, finding, forking and deleting them, and picking their runs up again."""

import asyncio
import secrets
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any
from weakref import WeakValueDictionary

from sqlalchemy import Connection, select

from sandboxd.client import AsyncClient
from sandboxd.errors import Conflict, Full, NotFound, SandboxdError
from sandboxd.storage.database import Database
from sandboxd_agent.storage import tables
from sandboxd_agent.storage.rows import now
from sandboxd_agent.storage.tables import orphans, threads
from sandboxd_agent.threads import forking
from sandboxd_agent.threads.thread import Thread
from sandboxd_agent.workspace import resources
from sandboxd_agent.workspace.specs import Agent, ThreadOverrides, ThreadSettings

from . import inbox, run_setup, waiting
from .briefing import Briefing
from .runs import Runs, settling

_PAUSE_SECONDS = 0.5
_FORKED = "This is a fork. It has files of its own, but no Python variables, processes or grants."
_RESTORED = "The state was restored from a backup."


class Threads:
    def __init__(
        self,
        database: Database,
        client_for: Callable[[str], AsyncClient],
        briefing: Briefing,
        runs: Runs,
    ) -> None:
        self.database, self.client_for, self.runs = database, client_for, runs
        self.sources, self.library = briefing.sources, briefing.library
        runs.on_end = self._wake_project
        self._loaded: WeakValueDictionary[str, Thread] = WeakValueDictionary()
        self._recent: deque[Thread] = deque(maxlen=32)  # So that each call need not load it again.
        self._forking: set[str] = set()  # Among the orphans, but still being made.
        self._loading, self._leaving_project = asyncio.Lock(), asyncio.Lock()

    async def get(self, workspace: str, id: str) -> Thread:
        """There is one object for a thread, for as long as anyone holds it."""
        if not (thread := self._loaded.get(id)):
            async with self._loading:
                if not (thread := self._loaded.get(id)):
                    thread = Thread(self.database, self.client_for(workspace).sandbox(id))
                    await self.database.transact(thread.load)
                    if thread.workspace == workspace:
                        self._loaded[id] = thread
                        self._recent.append(thread)
        if thread.workspace != workspace or thread.deleted:
            raise NotFound(f"There is no thread {id!r}.")
        return thread

    async def create(self, workspace: str, title: str, chosen: ThreadSettings) -> Thread:
        def insert(db: Connection) -> None:
            agent = resources.get(db, workspace, "agents", chosen.agent or resources.DEFAULT)
            run_setup.check(db, workspace, Agent(**agent.spec), chosen)
            if chosen.project:
                resources.get(db, workspace, "projects", chosen.project)
            own = chosen.model_dump(exclude_none=True, include=set(ThreadOverrides.model_fields))
            fixed = {
                "agent": agent.name,
                "project": chosen.project,
                "template": agent.spec["template"],
            }
            db.execute(threads.insert(), row | fixed | {"settings": own})

        row = _new_row(workspace) | {"title": title, "named_by_person": bool(title)}
        await self.database.transact(insert)
        thread = await self.get(workspace, str(row["id"]))
        try:
            await thread.ensure_sandbox()
        except SandboxdError:
            await self._remove(thread)
            raise
        return thread

    async def fork(self, source: Thread, at: int | str | None) -> Thread:
        """`at` is an event's id or a message's. None is the end."""
        await source.wait_for_checkpoint()
        moment = await self.database.transact(lambda db: forking.find_point(db, source, at))
        try:
            await source.box.info()
        except NotFound:  # Even a fork without files takes its policy from that sandbox.
            await source.box.wake(template=source.row["template"], project=source.row["project"])
        files = await forking.find_files(source, moment)
        row = source.row | _new_row(source.workspace) | {"document": moment.document}
        row |= {name: source.row[name] for name in ("title", "settings", "family", "session")}
        row |= {"forked_from": source.id, "named_by_person": source.row["named_by_person"]}
        orphan = {"id": row["id"], "workspace": source.workspace}
        self._forking.add(row["id"])
        try:
            await self.database.write(orphans.insert().values(orphan))
            await source.box.fork(row["id"], checkpoint=files.checkpoint)
            await self.database.transact(lambda db: forking.copy(db, source.id, row, moment))
        except SandboxdError:
            await self._bury(**orphan)
            raise
        finally:
            self._forking.remove(row["id"])
        fork = await self.get(source.workspace, row["id"])
        async with fork.lock:
            notes = settling(fork, {}, "The thread was forked here.")
            if moment.saved:
                notes.append(("note", {"text": f"{_FORKED} {files.caveat}".strip()}))
            if files.checkpoint:  # The event that names it may have come after that moment.
                notes.append(("checkpoint", {"after": files.since_event, "id": files.checkpoint}))
            forked = {"thread": source.id, "at": moment.event, "notice": files.caveat}
            await fork.commit(*notes, ("forked", forked))
        await self.sources.place(fork)
        return fork

    async def _in_project(self, workspace: str, name: str) -> list[Thread]:
        rows = await self.database.read(
            threads.select().filter_by(workspace=workspace, project=name)
        )
        return [await self.get(workspace, row.id) for row in rows]

    async def _wake_project(self, thread: Thread) -> None:
        for id in await waiting.active_in_project(thread):
            await self.sync(thread.workspace, id)

    async def delete_project(self, workspace: str, name: str) -> None:
        members = await self._in_project(workspace, name)
        if busy := next((thread for thread in members if thread.run), None):
            raise Conflict(f"A run is active in the thread {busy.id}. Stop it first.")
        for thread in members:
            await self._remove(thread)

    async def delete(self, thread: Thread) -> None:
        if not (project := thread.row["project"]):
            return await self._remove(thread)
        async with self._leaving_project:
            others = [
                t for t in await self._in_project(thread.workspace, project) if t is not thread
            ]
            if not others:
                raise Conflict(
                    f"This is the last thread of {project!r}. Delete the project instead."
                )
            await others[0].ensure_sandbox()  # The project's files last only while one has them.
            return await self._remove(thread, project_stays=True)

    async def _remove(self, thread: Thread, project_stays: bool = False) -> None:
        await thread.wait_for_checkpoint()  # Or it would make the sandbox again.
        async with thread.placing, thread.lock:
            if thread.run:
                raise Conflict("A run is active in this thread. Stop it first.")
            if project_stays:  # This fails if the other sandboxes have just been deleted.
                await thread.box.delete()
            orphan = {"id": thread.id, "workspace": thread.workspace}
            removal = threads.delete().filter_by(id=thread.id)
            await thread.commit(also=[removal, orphans.insert().values(orphan)])
            thread.deleted = True
        await self._bury(**orphan)
        self.sources.content.collector.run_soon()

    async def _bury(self, id: str, workspace: str) -> None:
        try:
            await self.client_for(workspace).sandbox(id).delete(with_project=True)
        except Full:
            self.database.refused.set()  # The daemon's database is on the same disk.
            raise
        await self.database.write(orphans.delete().filter_by(id=id))

    async def keep_going(self, daemon_id: str) -> None:
        """Take up what was left undone: at the start, and whenever a full disk has room again."""
        while True:
            self.database.refused.clear()
            self.runs.tasks.start("resume the runs", self._resume(daemon_id))
            await self.database.refused.wait()
            await asyncio.sleep(_PAUSE_SECONDS)
            while not self.database.has_room():  # noqa: ASYNC110
                await asyncio.sleep(_PAUSE_SECONDS)

    async def _resume(self, daemon_id: str) -> None:
        due = select(tables.messages.c.thread).filter_by(state="waiting")
        active = threads.c.status.in_(["running", "waiting"]) | threads.c.id.in_(due)
        if (known := await self.database.read(tables.daemon.select())) != [(daemon_id,)]:
            for row in await self.database.read(threads.select().where(active)) if known else []:
                await self._stop_restored(await self.get(row.workspace, row.id))
            await self.database.write(
                tables.daemon.delete(), tables.daemon.insert().values(id=daemon_id)
            )
        leftovers = await self.database.read(
            orphans.select().where(orphans.c.id.not_in([*self._forking]))
        )
        for row in await self.database.read(threads.select().where(active)):
            self.runs.tasks.start(f"resume {row.id}", self.sync(row.workspace, row.id))
        for row in leftovers:
            await self._bury(row.id, row.workspace)

    async def _stop_restored(self, thread: Thread) -> None:
        """The original may have gone on with this work, so it is not done a second time."""
        async with thread.lock:
            await self.runs.stop(thread, _RESTORED, keep_queue=True)
            await inbox.save(thread, [replace(message, state="kept") for message in thread.inbox])

    async def sync(self, workspace: str, id: str) -> None:
        """Let a thread hear of its sandbox's questions, and go on if it can."""
        with suppress(NotFound):  # A sandbox need not belong to one of our threads.
            thread = await self.get(workspace, id)
            async with thread.lock:
                await waiting.sync_network(thread)
                await self.runs.advance(thread)


def _new_row(workspace: str) -> dict[str, Any]:
    id = f"t{secrets.token_hex(8)}"
    row = {
        "id": id,
        "session": id,
        "workspace": workspace,
        "created_at": now(),
        "updated_at": now(),
    }
    return row | {"summary": "", "tags": [], "document": "", "status": None}
