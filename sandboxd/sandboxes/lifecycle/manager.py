"""Makes and deletes the threads' sandboxes, and keeps the database and the runtime in step.

A record is written after its container is made and deleted before the container is removed.
"""

import asyncio
import logging
import secrets
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from functools import partial
from hashlib import sha256

from sqlalchemy import Connection

from sandboxd.access.caller import Caller
from sandboxd.config.templates import DEFAULT, Template
from sandboxd.errors import Conflict, Invalid, NotFound, SandboxdError
from sandboxd.protocol.records import State, check_id
from sandboxd.runtime import Status
from sandboxd.storage import tables
from sandboxd.tasks import Tasks

from . import idling, rows
from .directory import PROJECT_PREFIX, Directory
from .pool import Pool
from .record import Key, Record
from .remaking import OFFLINE, Remaking
from .sandbox import Sandbox, SandboxContext
from .states import STATE_OF
from .sweeping import Sweeper, mark_for_removal

AddRows = Callable[[Connection, str], None]
"""Adds rows for the sandbox with this id, in the transaction that adds the sandbox's own row."""

log = logging.getLogger(__name__)


class Sandboxes:
    """All of a daemon's sandboxes. A thread's id is looked up in the caller's workspace."""

    def __init__(
        self,
        context: SandboxContext,
        directory: Directory,
        remaking: Remaking,
        first_daemon_id: str,
        on_deleted: Callable[[Sandbox], None],
    ) -> None:
        """Projects' ids are made from `first_daemon_id`, which a copy of the state keeps."""
        self._context, self._database = context, context.database
        self.directory, self._remaking, self.templates = directory, remaking, remaking.templates
        self._first_daemon_id, self._on_deleted = first_daemon_id, on_deleted
        self._making: dict[Key, asyncio.Task[Sandbox]] = {}
        self._deleting, self._reconciling = asyncio.Lock(), asyncio.Lock()
        self._changes = Tasks()  # These run to their end, even if the caller leaves.
        self._figures = rows.FigureWriter(self._database)
        self.sweeper = Sweeper(context.runtime, self._database, directory)
        self.pools = {
            name: Pool(template.pool_size, partial(self._make, template), self._discard)
            for name, template in self.templates.items()
        }

    async def load(self) -> None:
        """Take over the sandboxes that an earlier daemon left, without waking any."""
        statuses = await self._context.runtime.survey()
        for row in await self._database.read(tables.sandboxes.select()):
            template = self._remaking.earlier_template(row.template, row.project)
            state = STATE_OF[statuses.get(row.id, Status.MISSING)]
            sandbox = Sandbox(self._context, row.id, template, state)
            self._assign(sandbox, (row.workspace, row.thread), rows.read_into(sandbox, row))
        unfilled = await self._database.read(tables.projects.select().filter_by(restoring=True))
        self._context.restoring_projects |= {row.id for row in unfilled}
        await self._remaking.load(self._database)

    async def close(self) -> None:
        """Empty the pools, and leave the threads' containers as they are for the next daemon."""
        await self._changes.wait()
        await asyncio.gather(*(pool.close() for pool in self.pools.values()))
        await self._figures.save(self.directory.all())
        for sandbox in self.directory.all():
            await sandbox.close()

    def project_id(self, workspace: str, name: str) -> str:
        owner = f"{self._first_daemon_id}/{workspace}/{name}"
        return PROJECT_PREFIX + sha256(owner.encode()).hexdigest()[:16]

    def _exists(self, caller: Caller, thread: str) -> bool:
        key = caller.workspace, check_id(thread)
        return key in self.directory.by_key or key in self._making

    def require_new(self, caller: Caller, thread: str) -> None:
        if self._exists(caller, thread):
            raise Conflict(f"There is a sandbox {thread!r} already.")

    async def get(self, caller: Caller, thread: str) -> Sandbox:
        """Return the thread's sandbox, or raise `NotFound`."""
        if not self._exists(caller, thread):
            raise NotFound(f"There is no sandbox {thread!r}.")
        return await self.open(caller, thread)

    async def open(
        self,
        caller: Caller,
        thread: str,
        template: Template | None = None,
        project: str | None = None,
    ) -> Sandbox:
        """Return the thread's sandbox. If it has none, make one with this template and project."""
        if sandbox := self.directory.by_key.get(key := (caller.workspace, thread)):
            return sandbox
        if not self._exists(caller, thread):
            template, record = self._remaking.plan(caller, thread, template, project, Record())
            self._start_making(key, self._provide(key, template, record, None))
        return await asyncio.shield(self._making[key])

    async def create_copy(
        self,
        caller: Caller,
        thread: str,
        template: Template,
        record: Record,
        add_rows: AddRows | None,
        check: Callable[[Sandbox], Awaitable[object]],
    ) -> Sandbox:
        """Make a new thread's sandbox from the checkpoints that `add_rows` gives it.

        `check` sees the sandbox once it has its checkpoints, and before it is filled from them. If
        the check or the filling fails, the sandbox is removed again.
        """
        self.require_new(caller, thread)
        key = caller.workspace, thread
        template, record = self._remaking.plan(caller, thread, template, template.project, record)
        making = self._start_making(key, self._provide(key, template, record, add_rows))
        sandbox = await asyncio.shield(making)
        try:
            async with sandbox.hold_state():
                await check(sandbox)
            async with sandbox.use():
                return sandbox
        except SandboxdError:
            await self._delete_row(sandbox, lambda _: None)
            await self._close(sandbox)
            await self.sweeper.remove(sandbox.id, "its files could not be put in")
            raise

    async def adopt(self, caller: Caller, id: str, thread: str) -> Sandbox:
        """Give a stray to a new thread. It is offline, as nothing tells what policy it had."""
        self.require_new(caller, thread)
        if id.startswith(PROJECT_PREFIX):
            raise Invalid("These are a project's files. Adopt a sandbox that has them instead.")
        key, stray = (caller.workspace, thread), self.sweeper.take_stray(id)
        template = self._remaking.earlier_template(stray.template or DEFAULT, stray.project)
        sandbox = self.directory.by_id[id] = Sandbox(self._context, id, template, State.DEEP_ASLEEP)

        async def register() -> Sandbox:
            try:
                await self._register(sandbox, key, Record(OFFLINE), None)
            except Exception:
                await self.directory.by_id.pop(id).close()
                raise
            await sandbox.reconcile()
            return sandbox

        return await asyncio.shield(self._start_making(key, register()))

    def _start_making(self, key: Key, work: Awaitable[Sandbox]) -> asyncio.Task[Sandbox]:
        """Do the work in a task that other callers for the same thread can wait for."""

        async def make() -> Sandbox:
            try:
                return await work
            finally:
                del self._making[key]

        self._making[key] = self._changes.start(f"make {key[1]}", make())
        return self._making[key]

    async def _provide(
        self, key: Key, template: Template, record: Record, add_rows: AddRows | None
    ) -> Sandbox:
        """Give the thread a sandbox from the pool, or else a new one."""
        async with self._context.make_room():
            pool = None if template.project else self.pools.get(template.name)
            sandbox = await (self._make(template) if pool is None else pool.take())
            sandbox.created_at = sandbox.last_used_at = datetime.now(UTC)
            try:
                await self._register(sandbox, key, record, add_rows)
            except Exception:
                await self._discard(sandbox)
                raise
            return sandbox

    async def _register(
        self, sandbox: Sandbox, key: Key, record: Record, add_rows: AddRows | None
    ) -> None:
        """Write the sandbox's row, and let its thread find it."""

        def insert(db: Connection) -> None:
            rows.insert(db, sandbox, key, record)
            if project := sandbox.template.project:  # A deleted project may be beginning anew.
                db.execute(tables.removals.delete().filter_by(id=project))
            self._remaking.insert_denials(db, key, sandbox.id)
            if add_rows:
                add_rows(db, sandbox.id)

        await self._database.transact(insert)
        await self._remaking.enforce_denials(key, sandbox.id)
        self._assign(sandbox, key, record)
        log.info("Made the sandbox %s", sandbox.info().container, extra=sandbox.labels)

    def _assign(self, sandbox: Sandbox, key: Key, record: Record) -> None:
        sandbox.assign(key, record)
        self.directory.add(sandbox)
        self._figures.note_saved(sandbox)
        sandbox.tasks.start(f"watch {sandbox.thread} idle", idling.sleep_whenever_idle(sandbox))

    async def _make(self, template: Template) -> Sandbox:
        """Make and start a sandbox that has no thread yet."""
        sandbox = Sandbox(self._context, secrets.token_hex(8), template)
        self.directory.by_id[sandbox.id] = sandbox
        try:
            await sandbox.make()
        except Exception:
            await self._discard(sandbox)
            raise
        return sandbox

    async def _discard(self, sandbox: Sandbox) -> None:
        """Remove a sandbox that never had a thread."""
        await self._close(sandbox)
        await self.sweeper.remove_unused(sandbox.id)

    async def delete(self, caller: Caller, thread: str, with_project: bool = False) -> None:
        """Delete the thread's sandbox. A project's last one needs `with_project`."""
        work = self._delete(await self.get(caller, thread), caller.member, with_project)
        await asyncio.shield(self._changes.start(f"delete {thread}", work))

    async def _delete(self, sandbox: Sandbox, by: str, with_project: bool) -> None:
        project = sandbox.template.project

        def remember_and_drop_project(db: Connection) -> None:
            self._remaking.remember(db, sandbox)
            if project and is_last:
                db.execute(tables.projects.delete().filter_by(id=project))
                db.execute(mark_for_removal(project))

        async with self._deleting:  # Two deletions must not each count on the other's sandbox.
            if not self.directory.has(sandbox):
                return
            is_last = bool(project) and not self.directory.sharing_project_with(sandbox)
            if is_last and not with_project:
                raise Conflict(
                    f"No other sandbox has the files in /project of {sandbox.thread!r}. Delete the"
                    " project, or say that they are to go too (`sandboxd rm --with-project`)."
                )
            await self._delete_row(sandbox, remember_and_drop_project)
        await self._close(sandbox)
        await self.sweeper.remove(sandbox.id, f"{by} deleted it")
        if project and is_last:
            self._context.restoring_projects.discard(project)
            await self.sweeper.remove(project, f"{by} deleted its last sandbox")

    async def _delete_row(self, sandbox: Sandbox, also: Callable[[Connection], None]) -> None:
        """Delete the sandbox's row, and call `also` first in the same transaction."""

        def delete(db: Connection) -> None:
            also(db)
            db.execute(tables.sandboxes.delete().filter_by(id=sandbox.id))
            db.execute(mark_for_removal(sandbox.id))

        await self._database.transact(delete)
        if self.directory.has(sandbox):
            self.directory.remove(sandbox)
            log.info("Deleted a sandbox", extra=sandbox.labels)

    async def _close(self, sandbox: Sandbox) -> None:
        """Let go of a deleted sandbox, so that the sweeper may remove its container."""
        await sandbox.mark_deleted()
        self._on_deleted(sandbox)
        self.directory.by_id.pop(sandbox.id, None)

    async def reconcile(self) -> None:
        """Compare the records with what the runtime has, and mend what differs."""
        async with self._reconciling:
            statuses = await self._context.runtime.survey()
            for pool in self.pools.values():
                pool.refill()
            for sandbox in list(self.directory.all()):
                if sandbox.state is not STATE_OF[statuses.get(sandbox.id, Status.MISSING)]:
                    await sandbox.reconcile()
            await self.sweeper.sweep(statuses)
            await self._figures.save(self.directory.all())
