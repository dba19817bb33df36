"""One sandbox's life: its state, its use, and the steps between the two."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, Field

from sandboxd.config.templates import Template
from sandboxd.errors import Conflict, EngineError, SandboxdError
from sandboxd.protocol.records import SandboxInfo, State, Usage
from sandboxd.runtime import Runtime
from sandboxd.runtime.docker.mounts import Mounts
from sandboxd.sandboxes.link.call import Body
from sandboxd.sandboxes.link.channel import Channel
from sandboxd.sandboxes.link.link import Link
from sandboxd.storage.database import Database
from sandboxd.storage.tables import sandboxes as table
from sandboxd.tasks import Tasks

from . import idling, waking
from .record import Record
from .residency import Residency
from .states import STATE_OF, TRANSITIONS

T = TypeVar("T")
log = logging.getLogger(__name__)

_DRAIN_SECONDS, _SHORT_CALL_SECONDS = 5, 0.5
_MEASURE_SECONDS = 10
_HIBERNATE_SECONDS = 90

Key = tuple[str, str]
"""A workspace and a thread."""
Size = Annotated[int, Field(ge=0, lt=1 << 62)]
Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Notices = Annotated[list[Annotated[str, Field(max_length=10_000)]], Field(max_length=32)]


@dataclass
class Site:
    """What all of a daemon's sandboxes share, and whom they tell."""

    runtime: Runtime
    mounts: Mounts
    database: Database
    residency: Residency
    serve_tunnel: Callable[[Sandbox, Channel], Awaitable[None]]
    restore: Callable[[Sandbox], Awaitable[list[str]]]
    """Put back the files that its record or its project says it lacks. Returns notices."""
    load_grants: Callable[[str], Awaitable[None]]
    """For a sandbox that has been given some in the database."""
    on_deleted: Callable[[Sandbox], None]
    restoring_projects: set[str] = field(default_factory=set)
    """Those whose volume is yet to be filled from its saved copy."""


class Report(BaseModel):
    memory: Size
    cpu: Amount
    disk: Size | None
    since_command: Amount
    since_work: Amount


class Sandbox:
    def __init__(
        self, site: Site, id: str, template: Template, state: State = State.STARTING
    ) -> None:
        self.site, self._runtime = site, site.runtime
        self.id, self.template, self.state = id, template, state
        self.workspace = self.thread = ""  # While it waits in the pool.
        self.record = Record()
        self.created_at = self.last_used_at = datetime.now(UTC)
        self.memory, self.cpu = 0, 0.0
        self.disk: int | None = None
        self.link = Link(
            site.mounts.link(id), lambda channel: site.serve_tunnel(self, channel), self._on_lost
        )
        self._lock = asyncio.Lock()  # Held for every change of state that we make.
        self._users = 0
        self._unused = asyncio.Event()
        self._unused_since = time.monotonic()
        self._tasks = Tasks()
        self._idling: asyncio.Task[None] | None = None

    def assign(self, key: Key, record: Record) -> None:
        (self.workspace, self.thread), self.record = key, record
        self._unused_since = time.monotonic()
        self._move(self.state)

    async def update(self, **values: Any) -> None:
        await self.site.database.write(table.update().where(table.c.id == self.id).values(values))
        self.record = replace(self.record, **values)

    async def use_policy(self, name: str) -> None:
        """This works on a full disk too, as it may be how a person cuts a thread off."""
        change = table.update().where(table.c.id == self.id).values(policy=name)
        await self.site.database.write_urgently(change)
        self.record = replace(self.record, policy=name)

    @property
    def key(self) -> Key:
        return self.workspace, self.thread

    @property
    def _owner(self) -> str:
        """Its guest keeps this in the container, in case the record is ever lost."""
        return "/".join(self.key)

    @property
    def labels(self) -> dict[str, str]:
        """For the log."""
        return {"workspace": self.workspace, "thread_id": self.thread}

    @property
    def policy(self) -> str:
        return self.record.policy or self.template.policy

    @property
    def busy(self) -> bool:
        return bool(self._users) or self._lock.locked()

    def seconds_unused(self) -> float:
        return 0 if self._users else time.monotonic() - self._unused_since

    def info(self) -> SandboxInfo:
        names = self.template.name, self.policy, self._runtime.container_name(self.id)
        return SandboxInfo(self.thread, self.state, *names, self.created_at, self.last_used_at)

    def usage(self, history: int) -> Usage:
        memory = 0 if self.state is State.DEEP_ASLEEP else self.memory
        cpu = self.cpu if self.state is State.AWAKE else 0
        limits = self.template.memory, self.template.disk
        stored = history, self.template.history_limit
        return Usage(self.thread, self.state, memory, cpu, self.disk, *limits, *stored)

    async def measure(self, disk: bool = False) -> Report | None:
        """This is not use. A guest that is frozen or silent keeps its last figures."""
        with suppress(SandboxdError, TimeoutError):
            async with asyncio.timeout(_MEASURE_SECONDS):
                if self.state is State.AWAKE and await self.connects_within(2):
                    report = await self.link.ask(Report, "usage", disk=disk, owner=self._owner)
                    self.memory, self.cpu = min(report.memory, self.template.memory), report.cpu
                    self.disk = self.disk if report.disk is None else report.disk
                    return report
        return None

    def _move(self, state: State) -> None:
        assert state is self.state or state in TRANSITIONS[self.state], (self.state, state)
        self.state = state
        if state is State.AWAKE and self.thread and (not self._idling or self._idling.done()):
            self._unused_since = time.monotonic()
            watch = idling.sleep_when_idle(self)
            self._idling = self._tasks.start(f"watch {self.thread} idle", watch)

    def _on_lost(self) -> None:
        if self.state in (State.AWAKE, State.ASLEEP):
            self._move(State.DEEP_ASLEEP)

    @asynccontextmanager
    async def use(self, is_chore: bool = False) -> AsyncIterator[Link]:
        """The sandbox is awake, and stays so, within this block. A chore leaves it as idle."""
        async with self._lock:
            await self._make_ready()
            self._users += 1
            self._unused.clear()
        if not is_chore:
            self.last_used_at = datetime.now(UTC)
        try:
            yield self.link
        finally:
            self._users -= 1
            if not is_chore:
                self._unused_since, self.last_used_at = time.monotonic(), datetime.now(UTC)
            if not self._users:
                self._unused.set()

    @asynccontextmanager
    async def alone(self) -> AsyncIterator[None]:
        """As `use`, but calls that come meanwhile wait for the end of the block."""
        async with self._lock:
            await self._make_ready()
            yield
            self._unused_since, self.last_used_at = time.monotonic(), datetime.now(UTC)

    @asynccontextmanager
    async def left_as_it_is(self) -> AsyncIterator[None]:
        """Within this block it neither wakes nor falls asleep, and new calls wait."""
        async with self._lock:
            yield

    async def end_processes(self, cause: str) -> list[str]:
        """Within `alone`. Calls under way get a moment, and are then cut off. Returns notices."""
        await self._let_calls_end(_SHORT_CALL_SECONDS)
        notices: list[str] = await self.link.ask(Notices, "hibernate", cause=cause)
        await self._let_calls_end(_SHORT_CALL_SECONDS)
        if self._users:
            self.link.cut_off_calls()
        return notices

    async def replace_container(self) -> None:
        """Within `alone`, or while catching up. The working files stay."""
        log.info("Replacing a container, to get its image's files back", extra=self.labels)
        await self._runtime.discard(self.id)
        await waking.bring_up(self, started=False)
        self._move(State.AWAKE)

    async def _let_calls_end(self, seconds: float) -> None:
        if self._users:
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await self._unused.wait()

    async def _make_ready(self) -> None:
        if self.state is not State.AWAKE or not self._guest_is_ready():
            await self._wake()
        record, lacks_project = self.record, self.template.project in self.site.restoring_projects
        if record.is_restoring or record.notices is not None or lacks_project:
            await self.finish_catching_up(await self.site.restore(self))

    async def ask(
        self, kind: type[T], call: str, /, body: Body | None = None, **arguments: object
    ) -> T:
        async with self.use() as link:
            return await link.ask(kind, call, body, **arguments)

    async def make(self) -> None:
        async with self._lock:
            await waking.create(self, is_new=True)
            await waking.start(self)
            await waking.bring_up(self, started=True)
            self._move(State.AWAKE)

    async def _wake(self) -> None:
        if self.state is State.DELETED:
            raise Conflict(f"The sandbox of {self.thread!r} was deleted during the call.")
        if self.state is State.DEEP_ASLEEP:
            async with self.site.residency.room():
                await waking.bring_up(self, started=False)
            self.memory = 0
        else:
            if self.state is State.ASLEEP:
                with suppress(EngineError):  # It is not frozen after all: look closer.
                    await self._runtime.thaw(self.id)
                    self._move(State.AWAKE)
            if self.state is not State.AWAKE or not self._guest_is_ready():
                await waking.bring_up(self, started=False)
        self._move(State.AWAKE)

    async def finish_catching_up(self, notices: list[str]) -> None:
        """Call once its files are what its record asks for."""
        await self.link.ask(dict, "announce", notices=(self.record.notices or []) + notices)
        await self.update(notices=None, restoring=False, restoring_outside=False, restoring_to=None)

    async def connects_within(self, seconds: float) -> bool:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self.link.connected.wait()
        return self._guest_is_ready()

    def _guest_is_ready(self) -> bool:
        link = self.link
        return link.connected.is_set() and link.hello.version == self.site.mounts.guest_version

    async def sleep(self, deep: bool = False) -> None:
        """Calls under way get a moment to end. Those that come meanwhile wait, then wake it."""
        async with self._lock:
            await self._let_calls_end(_DRAIN_SECONDS)
            if self._users:
                raise Conflict(
                    f"The sandbox of {self.thread!r} cannot sleep: a terminal is attached, or a"
                    " caller is waiting for a command or a transfer."
                )
            await (self._stop() if deep else self._freeze())

    async def sleep_if_unused_for(self, seconds: float, deep: bool = False) -> None:
        async with self._lock:
            if not self._users and self.seconds_unused() >= seconds:
                await (self._stop() if deep else self._freeze())

    async def _freeze(self) -> None:
        await self.measure()
        if self.state is State.AWAKE:
            try:
                await self._runtime.freeze(self.id)
            except EngineError:
                self._move(STATE_OF[await self._runtime.status(self.id)])
                if self.state is State.AWAKE:
                    raise
            else:
                self._move(State.ASLEEP)

    async def _stop(self) -> None:
        if self.state not in (State.AWAKE, State.ASLEEP):
            return
        if self.state is State.ASLEEP:
            await self._runtime.thaw(self.id)
        notices = [waking.RESTARTED]
        with suppress(SandboxdError, TimeoutError):
            async with asyncio.timeout(_HIBERNATE_SECONDS):
                await self.connects_within(2)
                await self.link.ask(Report, "usage", disk=False, owner=self._owner)
                notices = await self.link.ask(Notices, "hibernate", cause="Deep sleep")
        await self.update(notices=(self.record.notices or []) + notices)
        await self._runtime.stop(self.id)
        self._move(State.DEEP_ASLEEP)

    async def reconcile(self) -> None:
        """Take the engine's word for the state."""
        async with self._lock:
            if self.state not in (State.STARTING, State.DELETED):
                self._move(STATE_OF[await self._runtime.status(self.id)])
                if self.state is State.ASLEEP and self._users:  # Someone froze it by hand.
                    await self._wake()

    async def close(self) -> None:
        """Let go of the container and leave it as it is."""
        await self.link.close()
        await self._tasks.cancel()

    async def mark_deleted(self) -> None:
        """Its container and its files are the sweep's to remove."""
        async with self._lock:
            self._move(State.DELETED)
            await self.close()
            self.site.on_deleted(self)
