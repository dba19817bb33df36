"""Which thread has which sandbox, kept in step with the database and the engine.

A record is written after its container is made and deleted before the container is removed. So
whatever a crash leaves without a record holds nothing of value, and is swept away.
"""

import asyncio
import logging
import secrets
from bisect import bisect_right, insort
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from hashlib import sha256

from sqlalchemy import Connection

from .. import access
from ..errors import Conflict, EngineError, NotFound, SandboxdError, suggestion
from ..records import State, check_id
from ..runtime import Status
from ..store.tables import sandboxes as table
from ..tasks import Tasks, repeat
from ..templates import DEFAULT, Template
from .pool import Pool
from .sandbox import Key, Record, Sandbox, Site
from .states import STATE_OF

Addition = Callable[[Connection, str], None]
"""Adds rows for the sandbox with this id, in the transaction that adds its record."""

log = logging.getLogger(__name__)


def _key(thread: str) -> Key:
    return access.workspace(), check_id(thread)


class Sandboxes:
    """A thread is looked up in the caller's workspace."""

    def __init__(self, site: Site, templates: dict[str, Template]) -> None:
        self._site, self._store, self.templates = site, site.store, templates
        self._by_thread: dict[Key, Sandbox] = {}
        self._keys: list[Key] = []  # The same, sorted.
        self._by_id: dict[str, Sandbox] = {}  # Also those in the pool or still being made.
        self._making: dict[Key, asyncio.Task[Sandbox]] = {}
        self._saved: dict[str, dict[str, object]] = {}
        self._changes = Tasks()  # These run to their end, even if the caller leaves.
        self._watching = Tasks()
        self.pools = {
            name: Pool(template.pool_size, partial(self._make, template))
            for name, template in templates.items()
        }
        site.residency.sandboxes = self.everywhere

    async def start(self, reconcile_seconds: float) -> None:
        statuses = await self._site.runtime.survey()
        for row in await self._store.read(table.select()):
            state = STATE_OF[statuses.get(row.id, Status.MISSING)]
            template = self._template_of(row.template).model_copy(update={"project": row.project})
            sandbox = Sandbox(self._site, row.id, template, state)
            sandbox.created_at, sandbox.last_used_at = row.created_at, row.last_used_at
            sandbox.memory, sandbox.disk = row.memory, row.disk
            sandbox.assign(
                (row.workspace, row.thread), Record(row.policy, row.notices, row.restoring)
            )
            self._by_id[row.id] = self._by_thread[sandbox.key] = sandbox
        self._keys = sorted(self._by_thread)
        self._saved = {s.id: _figures(s) for s in self._by_thread.values()}
        for name, work in (("reconcile", self._reconcile), ("tend", self._site.residency.tend)):
            self._watching.start(name, repeat(name, work, reconcile_seconds))

    def _template_of(self, name: str) -> Template:
        """Where a template has gone, its threads keep their files, but not a network."""
        if name in self.templates:
            return self.templates[name]
        log.warning("There is no template %r any more, so its threads are offline.", name)
        return self.templates[DEFAULT].model_copy(update={"name": name, "policy": "offline"})

    def template(self, name: str) -> Template:
        if not (found := self.templates.get(name.strip().lower())):
            raise NotFound(f"There is no template {name!r}. {suggestion(name, self.templates)}")
        return found

    async def close(self) -> None:
        await self._watching.cancel()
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

    async def open(self, thread: str, template: Template | None = None) -> Sandbox:
        """The thread's sandbox, made now if this is its first use."""
        if sandbox := self._by_thread.get((access.workspace(), thread)):
            return sandbox
        if _key(thread) not in self._making:
            self._begin(thread, template or self.templates[DEFAULT], Record(), None)
        return await asyncio.shield(self._making[_key(thread)])

    def require_new(self, thread: str) -> None:
        if _key(thread) in self._by_thread or _key(thread) in self._making:
            raise Conflict(f"Thread {thread!r} has a sandbox already.")

    async def create(
        self, thread: str, template: Template, record: Record, add: Addition
    ) -> Sandbox:
        """A new thread whose files come from checkpoints. If they cannot, it is not made."""
        self.require_new(thread)
        sandbox = await asyncio.shield(self._begin(thread, template, record, add))
        try:
            async with sandbox.use():
                return sandbox
        except SandboxdError:
            await self._delete(sandbox)
            raise

    def _begin(
        self, thread: str, template: Template, record: Record, add: Addition | None
    ) -> asyncio.Task[Sandbox]:
        work = self._assign(thread, template, record, add)
        self._making[_key(thread)] = self._changes.start(f"make {thread}", work)
        return self._making[_key(thread)]

    async def _assign(
        self, thread: str, template: Template, record: Record, add: Addition | None
    ) -> Sandbox:
        workspace = access.workspace()  # The store's thread knows no caller.

        def insert(db: Connection) -> None:
            names = {"id": sandbox.id, "workspace": workspace, "thread": thread}
            shape = {"template": template.name, "project": template.project}
            times = {"created_at": sandbox.created_at, "checkpoints": 0}
            db.execute(
                table.insert(), {**names, **shape, **times, **vars(record), **_figures(sandbox)}
            )
            if add:
                add(db, sandbox.id)

        try:
            async with self._site.residency.room():
                pool = None if template.project else self.pools.get(template.name)
                sandbox = await (self._make(template) if pool is None else pool.take())
                sandbox.created_at = sandbox.last_used_at = datetime.now(UTC)
                try:
                    await self._store.transact(insert)
                except Exception:
                    await self._destroy(sandbox)
                    raise
                sandbox.assign(_key(thread), record)
                self._by_thread[sandbox.key] = sandbox
                insort(self._keys, sandbox.key)
                log.info("Made a sandbox", extra=sandbox.labels)
                return sandbox
        finally:
            del self._making[_key(thread)]

    async def _make(self, template: Template) -> Sandbox:
        sandbox = Sandbox(self._site, secrets.token_hex(8), template)
        self._by_id[sandbox.id] = sandbox
        try:
            await sandbox.make()
        except Exception:
            await self._destroy(sandbox)
            raise
        return sandbox

    async def delete(self, thread: str, with_project: bool = False) -> None:
        sandbox = await self.get(thread)
        if (project := sandbox.template.project) and not with_project:
            sharers = [s for s in self.everywhere() if s.template.project == project]
            if sharers == [sandbox]:
                raise Conflict(
                    f"No other sandbox has the files in /project of {thread!r}. Delete the project,"
                    " or say that they are to go too (`sandboxd rm --with-project`)."
                )
        await asyncio.shield(self._changes.start(f"delete {thread}", self._delete(sandbox)))

    async def _delete(self, sandbox: Sandbox) -> None:
        await self._store.write(table.delete().where(table.c.id == sandbox.id))
        if self._by_thread.get(sandbox.key) is sandbox:
            del self._by_thread[sandbox.key]
            self._keys.remove(sandbox.key)
            log.info("Deleted a sandbox", extra=sandbox.labels)
        await self._destroy(sandbox)

    async def _destroy(self, sandbox: Sandbox) -> None:
        with suppress(EngineError):  # The sweep will try again.
            await sandbox.destroy()
        self._by_id.pop(sandbox.id, None)
        if (project := sandbox.template.project) and not self._in_use(project):
            with suppress(EngineError):
                await self._site.runtime.remove(project)

    async def _reconcile(self) -> None:
        runtime, mounts = self._site.runtime, self._site.mounts
        statuses = await runtime.survey()
        for pool in self.pools.values():
            pool.refill()
        self._by_id = {id: s for id, s in self._by_id.items() if s.state is not State.DELETED}
        for sandbox in list(self._by_thread.values()):
            if sandbox.state is not STATE_OF[statuses.get(sandbox.id, Status.MISSING)]:
                await sandbox.reconcile()
        for id in statuses.keys() | mounts.link_ids():
            if self._in_use(id):
                continue
            try:
                await runtime.remove(id)
                mounts.remove_link(id)
            except EngineError as error:
                log.warning("Cannot yet remove %s: %s", runtime.container_name(id), error)
        await self._save_figures()

    def _in_use(self, id: str) -> bool:
        """A project's files last as long as any of its sandboxes."""
        return id in self._by_id or any(s.template.project == id for s in self._by_id.values())

    def in_project(self, template: Template, name: str) -> Template:
        owner = f"{self._site.runtime.daemon_id}/{access.workspace()}/{name}"
        return template.model_copy(
            update={"project": f"project-{sha256(owner.encode()).hexdigest()[:16]}"}
        )

    async def _save_figures(self) -> None:
        """Now and then, so that a call costs no write."""
        before, self._saved = self._saved, {s.id: _figures(s) for s in self._by_thread.values()}
        updates = [
            table.update().where(table.c.id == id).values(figures)
            for id, figures in self._saved.items()
            if figures != before.get(id)
        ]
        if updates:
            await self._store.write(*updates)


def _figures(sandbox: Sandbox) -> dict[str, object]:
    return {"last_used_at": sandbox.last_used_at, "memory": sandbox.memory, "disk": sandbox.disk}
