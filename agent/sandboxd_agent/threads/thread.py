"""Holds a thread in memory, and stores each change to it."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from prometheus_client import Counter
from sqlalchemy import Connection, Executable, bindparam, func, select

from sandboxd.client import AsyncSandbox
from sandboxd.errors import NotFound
from sandboxd.protocol.records import Checkpoint
from sandboxd.storage.database import Database
from sandboxd.tasks import Changes
from sandboxd.toolkit.commands import Commands
from sandboxd_agent.records import Event, Message, Run, ThreadInfo
from sandboxd_agent.storage import tables
from sandboxd_agent.storage.rows import now, record_of

from .characters import well_formed
from .history import History

NewEvent = tuple[str, dict[str, Any]]
"""The type and the data of an event that is yet to be stored. `Thread.commit` adds the rest."""

log = logging.getLogger(__name__)

_RUN_CHANGES = Counter("sandboxd_run_changes", "Runs that came to this status.", ["status"])
_MAX_LIVE = 64 * 1024
"""How many characters of a command's live output are kept when it is trimmed."""
_ADD_EVENT = tables.events.insert()
_SAVE_RUN = tables.runs.update().where(tables.runs.c.id == bindparam("key"))


@dataclass
class LiveText:
    """What the model is saying or a command is printing right now. It is stored only once whole."""

    kind: str
    """`text` for the model's reply, or `output` for a command's."""
    call: str | None = None
    """The key of the tool call that is printing."""
    text: str = ""
    dropped: int = 0
    """How many characters have been trimmed from the start of `text`."""


class Thread:
    """One conversation with its sandbox, `box`.

    Every change is made by `commit`, with `lock` held, and is on disk before `changes` tells of it.
    """

    def __init__(self, database: Database, box: AsyncSandbox) -> None:
        self.database, self.box, self.id = database, box, box.thread
        self.lock, self.changes = asyncio.Lock(), Changes()
        self.compacting = asyncio.Lock()
        """Is held while the conversation is being summarised."""
        self.placing = asyncio.Lock()
        """Is held while sources are being copied into the sandbox."""
        self.row: dict[str, Any] = {}
        """The thread's row in the table `threads`."""
        self.history = History()
        self.inbox: list[Message] = []
        """The messages that the model has not been given yet, oldest first."""
        self.last_event = 0
        self.live: LiveText | None = None
        self.commands = Commands()
        self.deleted = False
        self.compact_soon = False
        """Whether a person has asked for a summary, which the run makes before its next step."""
        self.saving: asyncio.Task[None] | None = None
        """The task that is taking, or last took, a checkpoint of the working files."""
        self.checkpoint: Checkpoint | None = None
        """The latest checkpoint that an event names."""
        self.run: Run | None = None
        """The active run, as it was last stored."""
        self.running_since: float | None = None
        """The monotonic time up to which `run.seconds` counts. None unless the run is running."""

    def load(self, db: Connection) -> None:
        """Read the thread from the database, without the events that a summary has replaced."""
        if not (row := db.execute(tables.threads.select().filter_by(id=self.id)).first()):
            raise NotFound(f"There is no thread {self.id!r}.")
        self.row = dict(row._mapping)
        events, mine = tables.events, tables.events.c.thread == self.id
        self.last_event = db.scalar(select(func.max(events.c.id)).where(mine)) or 0
        compacted = select(events.c.data).where(mine, events.c.type == "compacted")
        since = (db.scalar(compacted.order_by(events.c.id.desc())) or {}).get("through", 0)
        for event in db.execute(events.select().where(mine, events.c.id > since).order_by("id")):
            self.history.add(record_of(Event, event))
        waiting = tables.messages.select().where(tables.messages.c.state.in_(["waiting", "kept"]))
        rows = db.execute(waiting.filter_by(thread=self.id).order_by("created_at"))
        self.inbox = [record_of(Message, row) for row in rows]
        run = db.execute(tables.runs.select().filter_by(thread=self.id, ended_at=None)).first()
        self.run = record_of(Run, run) if run else None

    @property
    def workspace(self) -> str:
        return str(self.row["workspace"])

    def info(self) -> ThreadInfo:
        return record_of(ThreadInfo, self.row)

    def current_run(self) -> Run:
        """Return the active run, with the time that it has spent up to now. There must be one."""
        assert self.run
        passed = time.monotonic() - self.running_since if self.running_since else 0
        return replace(self.run, seconds=self.run.seconds + passed)

    async def commit(
        self,
        *new_events: NewEvent,
        run: Run | None = None,
        row: dict[str, Any] | None = None,
        also: Sequence[Executable] = (),
        then: Callable[[Connection], None] = lambda _: None,
    ) -> list[Event]:
        """Store a change in one transaction, apply it in memory, and return the stored events.

        The caller holds `lock`. `run` is a new run, or the active run's new state, made from
        `current_run()`; a change of its status adds a `run` event. `row` has new values for the
        thread's row. The statements in `also` run next, and `then` is called last.
        """
        assert self.lock.locked()
        if self.deleted:
            raise NotFound(f"Thread {self.id!r} has been deleted.")
        at = now()
        row = well_formed(row or {})
        if run and (not self.run or run.status != self.run.status):
            status = ("run", {"status": run.status, "reason": run.reason})
            new_events = (*new_events, status) if self.run else (status, *new_events)
            row |= {"status": run.status, "updated_at": at}
        active = run or self.run
        events = [
            Event(id, kind, active.id if active else None, at, well_formed(data))
            for id, (kind, data) in enumerate(new_events, self.last_event + 1)
        ]

        def write(db: Connection) -> None:
            if events:
                db.execute(_ADD_EVENT, [{"thread": self.id, **vars(event)} for event in events])
            if run and self.run:
                db.execute(_SAVE_RUN, well_formed(vars(run)) | {"key": run.id})
            elif run:
                db.execute(tables.runs.insert(), well_formed(vars(run)))
            if row:
                db.execute(tables.threads.update().filter_by(id=self.id).values(row))
            for statement in also:
                db.execute(statement)
            then(db)

        await self.database.transact(write)
        self.row |= row
        if run and "status" in row:
            labels = {"workspace": self.workspace, "thread_id": self.id, "run_id": run.id}
            log.info("A run is %s", run.status, extra=labels)
            _RUN_CHANGES.labels(run.status).inc()
        if run:
            self.run = None if run.ended_at else run
            self.running_since = time.monotonic() if run.status == "running" else None
        for event in events:
            self.history.add(event)
            if event.type in ("reply", "result"):
                self.live = None
        self.last_event += len(events)
        self.changes.announce()
        return events

    async def ensure_sandbox(self) -> None:
        """Make or wake the sandbox now if the thread has a template or a project.

        A sandbox that is made by its first use would have neither.
        """
        if self.row["template"] or self.row["project"]:
            await self.box.wake(template=self.row["template"], project=self.row["project"])

    async def wait_for_checkpoint(self) -> None:
        """Wait for the checkpoint that is under way, if any. It needs `lock`, so do not hold it."""
        if self.saving and not self.saving.done():
            await asyncio.wait([self.saving])

    def show(self, kind: str, text: str | None, call: str | None = None) -> None:
        """Add to the live text that readers see. A `text` of None withdraws what was shown."""
        if text is None or not self.live or (self.live.kind, self.live.call) != (kind, call):
            self.live = LiveText(kind, call)
        self.live.text += text or ""
        if kind == "output" and len(self.live.text) > 2 * _MAX_LIVE:
            self.live.dropped += len(self.live.text) - _MAX_LIVE
            self.live.text = self.live.text[-_MAX_LIVE:]
        self.changes.announce()
