"""Which thread has which sandbox, kept in step with the database and the engine.

A record is written after its container is made and deleted before the container is removed.
"""

import asyncio
import logging
import secrets
from bisect import bisect_right, insort
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import fields
from datetime import UTC, datetime
from functools import partial
from hashlib import sha256

from sqlalchemy import Connection

from sandboxd.access import tokens as access
from sandboxd.config.templates import DEFAULT, Template
from sandboxd.errors import Conflict, Invalid, NotFound, SandboxdError, suggestion
from sandboxd.protocol.records import State, check_id
from sandboxd.runtime import Status
from sandboxd.storage.tables import projects, removals
from sandboxd.storage.tables import sandboxes as table
from sandboxd.tasks import Tasks, repeat

from .pool import Pool
from .record import Record
from .remaking import Looser, Remaking
from .sandbox import Key, Sandbox, Site
from .states import STATE_OF
from .sweeping import PROJECT_PREFIX, Sweeper, doom

Addition = Callable[[Connection, str], None]
"""Adds rows for the sandbox with this id, in the transaction that adds its record."""

log = logging.getLogger(__name__)

_OFFLINE = "offline"


def _key(thread: str) -> Key:
    return access.workspace(), check_id(thread)


class Sandboxes:
    """A thread is looked up in the caller's workspace."""

    def __init__(
        self, site: Site, templates: dict[str, Template], origin: str, looser: Looser
    ) -> None:
        """`origin` is the state's first id, from which those of projects are made."""
        self._site, self._database, self.templates = site, site.database, templates
        self._origin = origin
        self._by_thread: dict[Key, Sandbox] = {}
        self._keys: list[Key] = []  # The same, sorted.
        self._by_id: dict[str, Sandbox] = {}  # Also those in the pool or still being made.
        self._making: dict[Key, asyncio.Task[Sandbox]] = {}
        self._deleting, self._reconciling = asyncio.Lock(), asyncio.Lock()
        self._saved: dict[str, dict[str, object]] = {}
        self._changes = Tasks()  # These run to their end, even if the caller leaves.
        self._watching = Tasks()
        self._remaking = Remaking(self._template_of, looser)
        self.sweeper = Sweeper(site, self._in_use)
        self.pools = {
            name: Pool(template.pool_size, partial(self._make, template), self._discard)
            for name, template in templates.items()
        }
        site.residency.sandboxes = self.everywhere

    async def start(self, reconcile_seconds: float) -> None:
        statuses = await self._site.runtime.survey()
        for row in await self._database.read(table.select()):
            state = STATE_OF[statuses.get(row.id, Status.MISSING)]
            template = self._template_of(row.template).model_copy(update={"project": row.project})
            sandbox = Sandbox(self._site, row.id, template, state)
            sandbox.created_at, sandbox.last_used_at = row.created_at, row.last_used_at
            sandbox.memory, sandbox.disk = row.memory, row.disk
            record = Record(**{field.name: getattr(row, field.name) for field in fields(Record)})
            sandbox.assign((row.workspace, row.thread), record)
            self._by_id[row.id] = self._by_thread[sandbox.key] = sandbox
        unfilled = await self._database.read(projects.select().filter_by(restoring=True))
        self._site.restoring_projects |= {row.id for row in unfilled}
        await self._remaking.load(self._database)
        self._keys = sorted(self._by_thread)
        self._saved = {s.id: _figures(s) for s in self._by_thread.values()}
        for name, work in (("reconcile", self.reconcile), ("tend", self._site.residency.tend)):
            self._watching.start(name, repeat(name, work, reconcile_seconds))

    def _template_of(self, name: str) -> Template:
        """Where a template has gone, its threads keep their files, but not a network."""
        if name in self.templates:
            return self.templates[name]
        log.warning("There is no template %r any more, so its threads are offline.", name)
        return self.templates[DEFAULT].model_copy(update={"name": name, "policy": _OFFLINE})

    def template(self, name: str) -> Template:
        if not (found := self.templates.get(name.strip().lower())):
            raise NotFound(f"There is no template {name!r}. {suggestion(name, self.templates)}")
        return found

    async def close(self) -> None:
        await self._watching.cancel()
        await self._site.residency.close()
        await self._changes.wait()
        await asyncio.gather(*(pool.close() for pool in self.pools.values()))
        await self._save_figures()
        for sandbox in self._by_thread.values():
            await sandbox.close()

    def listed(self, after: str = "", limit: int | None = None) -> list[Sandbox]:
        """In the order of their thread ids."""
        start = bisect_right(self._keys, (access.workspace(), after))
        keys = self._keys[start : start + limit if limit else None]
        return [self._by_thread[key] for key in keys if key[0] == access.workspace()]

    def everywhere(self) -> Iterable[Sandbox]:
        """In all workspaces."""
        return self._by_thread.values()

    def by_id(self, id: str) -> Sandbox | None:
        return self._by_id.get(id)

    async def get(self, thread: str) -> Sandbox:
        if _key(thread) not in self._by_thread and _key(thread) not in self._making:
            raise NotFound(f"Thread {thread!r} has no sandbox.")
        return await self.open(thread)

    async def open(
        self, thread: str, template: Template | None = None, project: str | None = None
    ) -> Sandbox:
        """The thread's sandbox. If it has none, one is made, from these if they are given."""
        if sandbox := self._by_thread.get((access.workspace(), thread)):
            return sandbox
        if (key := _key(thread)) not in self._making:
            template, record = self._remaking.shape(key, template, project, Record())
            self._begin(key, self._assign(key, template, record, None))
        return await asyncio.shield(self._making[key])

    def require_new(self, thread: str) -> None:
        if _key(thread) in self._by_thread or _key(thread) in self._making:
            raise Conflict(f"Thread {thread!r} has a sandbox already.")

    async def create(
        self,
        thread: str,
        template: Template,
        record: Record,
        add: Addition | None,
        check: Callable[[Sandbox], Awaitable[object]],
    ) -> Sandbox:
        """A new thread whose files come from checkpoints. If they cannot, it is not made.

        `check` sees the sandbox once it has its checkpoints, and before it is filled.
        """
        self.require_new(thread)
        key = _key(thread)
        template, record = self._remaking.shape(key, template, template.project, record)
        sandbox = await asyncio.shield(self._begin(key, self._assign(key, template, record, add)))
        try:
            async with sandbox.left_as_it_is():
                await check(sandbox)
            async with sandbox.use():
                return sandbox
        except SandboxdError:
            await self._forget(sandbox, lambda _: None)
            await self._remove(sandbox, "its files could not be put in")
            raise

    async def adopt(self, id: str, thread: str) -> Sandbox:
        """Give a stray to a new thread. It is offline, as nothing tells what policy it had."""
        self.require_new(thread)
        if id.startswith(PROJECT_PREFIX):
            raise Invalid("These are a project's files. Adopt a sandbox that has them instead.")
        stray = self.sweeper.take_stray(id)
        template = self._template_of(stray.template or DEFAULT)
        template = template.model_copy(update={"project": stray.project})
        sandbox = self._by_id[id] = Sandbox(self._site, id, template, State.DEEP_ASLEEP)

        async def enter(key: Key) -> Sandbox:
            try:
                await self._enter(sandbox, key, Record(_OFFLINE), None)
            except Exception:
                await self._by_id.pop(id).close()
                raise
            await sandbox.reconcile()
            return sandbox

        return await asyncio.shield(self._begin(_key(thread), enter(_key(thread))))

    def _begin(self, key: Key, work: Awaitable[Sandbox]) -> asyncio.Task[Sandbox]:
        async def make() -> Sandbox:
            try:
                return await work
            finally:
                del self._making[key]

        self._making[key] = self._changes.start(f"make {key[1]}", make())
        return self._making[key]

    async def _assign(
        self, key: Key, template: Template, record: Record, add: Addition | None
    ) -> Sandbox:
        async with self._site.residency.room():
            pool = None if template.project else self.pools.get(template.name)
            sandbox = await (self._make(template) if pool is None else pool.take())
            sandbox.created_at = sandbox.last_used_at = datetime.now(UTC)
            try:
                await self._enter(sandbox, key, record, add)
            except Exception:
                await self._discard(sandbox)
                raise
            return sandbox

    async def _enter(
        self, sandbox: Sandbox, key: Key, record: Record, add: Addition | None
    ) -> None:
        """Write its record, and let its thread find it."""
        former, project = self._remaking.formers.get(key), sandbox.template.project

        def insert(db: Connection) -> None:
            names = {"id": sandbox.id, "workspace": key[0], "thread": key[1]}
            shape = {"template": sandbox.template.name, "project": project}
            times = {"created_at": sandbox.created_at, "checkpoints": 0}
            db.execute(
                table.insert(), {**names, **shape, **times, **vars(record), **_figures(sandbox)}
            )
            if project:  # If it was deleted and is begun again, it must not be swept away later.
                db.execute(removals.delete().filter_by(id=project))
            if former:
                former.add_denials(db, sandbox.id)
            if add:
                add(db, sandbox.id)

        await self._database.transact(insert)
        if former and former.denials:
            await self._site.load_grants(sandbox.id)
        sandbox.assign(key, record)
        self._by_thread[key] = sandbox
        insort(self._keys, key)
        log.info("Made the sandbox %s", sandbox.info().container, extra=sandbox.labels)

    async def _make(self, template: Template) -> Sandbox:
        sandbox = Sandbox(self._site, secrets.token_hex(8), template)
        self._by_id[sandbox.id] = sandbox
        try:
            await sandbox.make()
        except Exception:
            await self._discard(sandbox)
            raise
        return sandbox

    async def _discard(self, sandbox: Sandbox) -> None:
        """Remove a sandbox that never had a thread."""
        await sandbox.mark_deleted()
        self._by_id.pop(sandbox.id, None)
        await self.sweeper.remove_unused(sandbox.id)

    async def delete(self, thread: str, with_project: bool = False) -> None:
        work = self._delete(await self.get(thread), with_project)
        await asyncio.shield(self._changes.start(f"delete {thread}", work))

    async def _delete(self, sandbox: Sandbox, with_project: bool) -> None:
        project = sandbox.template.project

        def also(db: Connection) -> None:
            self._remaking.remember(db, sandbox)
            if project and is_last:
                db.execute(projects.delete().filter_by(id=project))
                db.execute(doom(project))

        async with self._deleting:  # Or two could each take the other for the one that stays.
            if self._by_thread.get(sandbox.key) is not sandbox:
                return
            is_last = bool(project) and not self.sharing_project_with(sandbox)
            if is_last and not with_project:
                raise Conflict(
                    f"No other sandbox has the files in /project of {sandbox.thread!r}. Delete the"
                    " project, or say that they are to go too (`sandboxd rm --with-project`)."
                )
            await self._forget(sandbox, also)
        await self._remove(sandbox, f"{access.member()} deleted it")
        if project and is_last:
            self._site.restoring_projects.discard(project)
            await self.sweeper.remove(project, f"{access.member()} deleted its last sandbox")

    def sharing_project_with(self, sandbox: Sandbox) -> list[Sandbox]:
        project = sandbox.template.project
        return [s for s in self.everywhere() if s.template.project == project and s is not sandbox]

    async def _forget(self, sandbox: Sandbox, also: Callable[[Connection], None]) -> None:
        def delete(db: Connection) -> None:
            also(db)
            db.execute(table.delete().filter_by(id=sandbox.id))
            db.execute(doom(sandbox.id))

        await self._database.transact(delete)
        if self._by_thread.get(sandbox.key) is sandbox:
            del self._by_thread[sandbox.key]
            self._keys.remove(sandbox.key)
            log.info("Deleted a sandbox", extra=sandbox.labels)

    async def _remove(self, sandbox: Sandbox, why: str) -> None:
        await sandbox.mark_deleted()
        self._by_id.pop(sandbox.id, None)
        await self.sweeper.remove(sandbox.id, why)

    async def reconcile(self) -> None:
        """Compare the records with the engine."""
        async with self._reconciling:
            await self._reconcile()

    async def _reconcile(self) -> None:
        statuses = await self._site.runtime.survey()
        for pool in self.pools.values():
            pool.refill()
        for sandbox in list(self._by_thread.values()):
            if sandbox.state is not STATE_OF[statuses.get(sandbox.id, Status.MISSING)]:
                await sandbox.reconcile()
        await self.sweeper.sweep(statuses)
        await self._save_figures()

    def _in_use(self, id: str) -> bool:
        """Whether a sandbox has this id, or has a project with it."""
        if id.startswith(PROJECT_PREFIX):
            return any(sandbox.template.project == id for sandbox in self._by_id.values())
        return id in self._by_id

    def project_id(self, name: str) -> str:
        owner = f"{self._origin}/{access.workspace()}/{name}"
        return PROJECT_PREFIX + sha256(owner.encode()).hexdigest()[:16]

    async def _save_figures(self) -> None:
        """Now and then, so that a call costs no write."""
        before, self._saved = self._saved, {s.id: _figures(s) for s in self._by_thread.values()}
        updates = [
            table.update().where(table.c.id == id).values(figures)
            for id, figures in self._saved.items()
            if figures != before.get(id)
        ]
        if updates:
            await self._database.write(*updates)


def _figures(sandbox: Sandbox) -> dict[str, object]:
    return {"last_used_at": sandbox.last_used_at, "memory": sandbox.memory, "disk": sandbox.disk}
