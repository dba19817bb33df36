"""One sandbox: its state, and the steps by which it wakes for a call and goes to sleep."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, Field

from sandboxd.config.templates import Template
from sandboxd.errors import Conflict, EngineError, SandboxdError
from sandboxd.protocol.records import SandboxInfo, State, Usage
from sandboxd.runtime import Runtime
from sandboxd.sandboxes.link.call import Body
from sandboxd.sandboxes.link.channel import Channel
from sandboxd.sandboxes.link.link import Link
from sandboxd.storage import tables
from sandboxd.storage.database import Database
from sandboxd.tasks import Tasks

from .activity import Activity
from .container import Container, Loss
from .record import RESTARTED, Key, Record
from .states import STATE_OF, TRANSITIONS

T = TypeVar("T")
log = logging.getLogger(__name__)

_DRAIN_SECONDS, _SHORT_CALL_SECONDS = 5, 0.5
_MEASURE_SECONDS = 10
_HIBERNATE_SECONDS = 90

Size = Annotated[int, Field(ge=0, lt=1 << 62)]
Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Notices = Annotated[list[Annotated[str, Field(max_length=10_000)]], Field(max_length=32)]


@dataclass
class SandboxContext:
    """What every sandbox needs from the rest of the daemon. daemon/assembly.py fills it in."""

    runtime: Runtime
    database: Database
    make_room: Callable[[], AbstractAsyncContextManager[None]]
    """Holds a place among the resident sandboxes while one starts."""
    serve_tunnel: Callable[["Sandbox", Channel], Awaitable[None]]
    """Serves a connection that a process in the sandbox makes to the outside."""
    restore_files: Callable[["Sandbox"], Awaitable[list[str]]]
    """Puts back the files that the sandbox or its project lacks, and returns notices."""
    restoring_projects: set[str] = field(default_factory=set)
    """The ids of the projects whose files are yet to be filled from their saved copy."""


class UsageReport(BaseModel):
    """What a guest says of its sandbox's use of resources."""

    memory: Size
    cpu: Amount
    disk: Size | None
    since_command: Amount
    """Seconds since a command last ran. It is 0 while one is running."""
    since_work: Amount
    """Seconds since any process last did real work, such as a job in the background."""


class Sandbox:
    """A container with its working files. `use` is the way in: it wakes the sandbox if need be."""

    def __init__(
        self, context: SandboxContext, id: str, template: Template, state: State = State.STARTING
    ) -> None:
        self.context, self._runtime = context, context.runtime
        self.id, self.template, self.state = id, template, state
        self.workspace = self.thread = ""  # They stay empty while it waits in the pool.
        self.record = Record()
        self.created_at = self.last_used_at = datetime.now(UTC)
        self.memory, self.cpu = 0, 0.0
        self.disk: int | None = None
        self.activity = Activity()
        self.awake = asyncio.Event()
        self.tasks = Tasks()
        """Background work about this sandbox. It is cancelled when the sandbox is closed."""
        self.link = Link(self._runtime, id, partial(context.serve_tunnel, self), self._on_lost)
        self._container = Container(self._runtime, id, template, self.link, self._record_loss)
        self._lock = asyncio.Lock()  # It is held for every change of state that the daemon makes.

    def assign(self, key: Key, record: Record) -> None:
        """Give the sandbox to a thread, once its row is in the database."""
        self.workspace, self.thread = key
        self.record = record
        self.activity.restart_clock()
        self._move(self.state)

    async def update(self, **values: Any) -> None:
        """Change fields of the record, on disk first."""
        change = tables.sandboxes.update().filter_by(id=self.id).values(values)
        await self.context.database.write(change)
        self.record = replace(self.record, **values)

    async def use_policy(self, name: str) -> None:
        """Change the policy. This works on a full disk too, as it may cut a sandbox off."""
        change = tables.sandboxes.update().filter_by(id=self.id).values(policy=name)
        await self.context.database.write_urgently(change)
        self.record = replace(self.record, policy=name)

    @property
    def key(self) -> Key:
        return self.workspace, self.thread

    @property
    def labels(self) -> dict[str, str]:
        """The fields that name this sandbox in a line of the log."""
        return {"workspace": self.workspace, "thread_id": self.thread}

    @property
    def policy(self) -> str:
        return self.record.policy or self.template.policy

    @property
    def busy(self) -> bool:
        """Whether a call or a change of state is under way."""
        return bool(self.activity.calls) or self._lock.locked()

    def info(self) -> SandboxInfo:
        names = self.template.name, self.policy, self._runtime.container_name(self.id)
        return SandboxInfo(self.thread, self.state, *names, self.created_at, self.last_used_at)

    def usage(self, history: int) -> Usage:
        """Return the last figures of use. `history` is how many bytes its checkpoints store."""
        memory = 0 if self.state is State.DEEP_ASLEEP else self.memory
        cpu = self.cpu if self.state is State.AWAKE else 0
        limits = self.template.memory, self.template.disk
        stored = history, self.template.history_limit
        return Usage(self.thread, self.state, memory, cpu, self.disk, *limits, *stored)

    async def measure(self, disk: bool = False) -> UsageReport | None:
        """Refresh the figures of use. This wakes nothing, and returns None if no guest answers."""
        with suppress(SandboxdError, TimeoutError):
            async with asyncio.timeout(_MEASURE_SECONDS):
                if self.state is State.AWAKE and await self._container.is_ready_within(2):
                    report = await self._ask_for_usage(disk)
                    self.memory, self.cpu = min(report.memory, self.template.memory), report.cpu
                    self.disk = self.disk if report.disk is None else report.disk
                    return report
        return None

    async def _ask_for_usage(self, disk: bool) -> UsageReport:
        """Ask for the figures, and have the guest note its owner in case the record is lost."""
        return await self.link.ask(UsageReport, "usage", disk=disk, owner="/".join(self.key))

    def _move(self, state: State) -> None:
        assert state is self.state or state in TRANSITIONS[self.state], (self.state, state)
        self.state = state
        if state is not State.AWAKE:
            self.awake.clear()
        elif not self.awake.is_set():
            self.activity.restart_clock()
            self.awake.set()

    def _on_lost(self) -> None:
        if self.state in (State.AWAKE, State.ASLEEP):
            self._move(State.DEEP_ASLEEP)

    def _count_as_used(self) -> None:
        self.activity.restart_clock()
        self.last_used_at = datetime.now(UTC)

    @asynccontextmanager
    async def use(self, is_chore: bool = False) -> AsyncIterator[Link]:
        """Wake the sandbox, and keep it awake within the block.

        A chore, such as a backup, does not put off the time at which the sandbox falls asleep.
        """
        async with self._lock:
            await self._make_ready()
            self.activity.begin_call()
        if not is_chore:
            self._count_as_used()
        try:
            yield self.link
        finally:
            self.activity.end_call()
            if not is_chore:
                self._count_as_used()

    async def ask(
        self, kind: type[T], call: str, /, body: Body | None = None, **arguments: object
    ) -> T:
        """Wake the sandbox, and make one call to its guest. See `Link.ask`."""
        async with self.use() as link:
            return await link.ask(kind, call, body, **arguments)

    @asynccontextmanager
    async def use_exclusively(self) -> AsyncIterator[None]:
        """Wake the sandbox, and make new calls wait for the end of the block."""
        async with self._lock:
            await self._make_ready()
            yield
            self._count_as_used()

    def hold_state(self) -> AbstractAsyncContextManager[None]:
        """Within this block the sandbox neither wakes nor falls asleep, and new calls wait."""
        return self._lock

    async def end_processes(self, cause: str) -> list[str]:
        """End all processes and calls, and return notices. Call within `use_exclusively`."""
        await self.activity.wait_for_calls(_SHORT_CALL_SECONDS)
        notices: list[str] = await self.link.ask(Notices, "hibernate", cause=cause)
        await self.activity.wait_for_calls(_SHORT_CALL_SECONDS)
        if self.activity.calls:
            self.link.cut_off_calls()
        return notices

    async def replace_container(self) -> None:
        """Get the image's files back, and keep the working files. Call only during a restore."""
        log.info("Replacing a container, to get its image's files back", extra=self.labels)
        await self._runtime.discard(self.id)
        await self._container.bring_up()
        self._move(State.AWAKE)

    async def make(self) -> None:
        """Make and start the container of a new sandbox."""
        async with self._lock:
            await self._container.make()
            self._move(State.AWAKE)

    async def _make_ready(self) -> None:
        if not self._is_awake_and_ready():
            await self._wake()
        lacks_project = self.template.project in self.context.restoring_projects
        if self.record.is_restoring or self.record.has_noted_stop or lacks_project:
            await self.finish_restoring(await self.context.restore_files(self))

    def _is_awake_and_ready(self) -> bool:
        return self.state is State.AWAKE and self._container.is_ready()

    async def _wake(self) -> None:
        if self.state is State.DELETED:
            raise Conflict(f"The sandbox {self.thread!r} was deleted during the call.")
        if self.state is State.DEEP_ASLEEP:
            async with self.context.make_room():
                await self._container.bring_up()
            self.memory = 0
        else:
            if self.state is State.ASLEEP:
                with suppress(EngineError):  # It is not frozen after all. `bring_up` finds out.
                    await self._runtime.thaw(self.id)
                    self._move(State.AWAKE)
            if not self._is_awake_and_ready():
                await self._container.bring_up()
        self._move(State.AWAKE)

    async def _record_loss(self, loss: Loss) -> None:
        database, project = self.context.database, self.template.project
        if loss is not Loss.PROJECT_FILES:
            if changes := await self.record.changes_for(loss, database, self.id):
                await self.update(**changes)
            if self.record.notices:
                log.info("Starting a sandbox again", extra=self.labels)
        elif project:  # Only a project that has a saved copy has a row.
            mark = tables.projects.update().filter_by(id=project).values(restoring=True)
            if await database.transact(lambda db: db.execute(mark).rowcount):
                self.context.restoring_projects.add(project)

    async def finish_restoring(self, notices: list[str]) -> None:
        """Record that the files are in place, and have the guest add the notices to a result."""
        await self.link.ask(dict, "announce", notices=(self.record.notices or []) + notices)
        await self.update(notices=None, restoring=False, restoring_outside=False, restoring_to=None)

    async def sleep(self, deep: bool = False) -> None:
        """Freeze or stop the container. Calls under way get a moment to end, and new ones wait."""
        async with self._lock:
            await self.activity.wait_for_calls(_DRAIN_SECONDS)
            if self.activity.calls:
                raise Conflict(
                    f"The sandbox {self.thread!r} cannot sleep: a terminal is attached, or a"
                    " caller is waiting for a command or a transfer."
                )
            await (self._stop() if deep else self._freeze())

    async def sleep_if_unused_for(self, seconds: float, deep: bool = False) -> None:
        async with self._lock:
            if not self.activity.calls and self.activity.seconds_unused() >= seconds:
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
        notices = [RESTARTED]
        with suppress(SandboxdError, TimeoutError):
            async with asyncio.timeout(_HIBERNATE_SECONDS):
                await self._container.is_ready_within(2)
                await self._ask_for_usage(disk=False)
                notices = await self.link.ask(Notices, "hibernate", cause="Deep sleep")
        await self.update(notices=(self.record.notices or []) + notices)
        await self._runtime.stop(self.id)
        self._move(State.DEEP_ASLEEP)

    async def reconcile(self) -> None:
        """Set the sandbox's state to the one that the runtime reports for its container."""
        async with self._lock:
            if self.state not in (State.STARTING, State.DELETED):
                self._move(STATE_OF[await self._runtime.status(self.id)])
                if self.state is State.ASLEEP and self.activity.calls:  # Someone froze it by hand.
                    await self._wake()

    async def close(self) -> None:
        """Let go of the container and leave it as it is."""
        await self.link.close()
        await self.tasks.cancel()

    async def mark_deleted(self) -> None:
        """Refuse all further use. The sweeper removes the container and the files."""
        async with self._lock:
            self._move(State.DELETED)
            await self.close()
