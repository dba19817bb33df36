"""A thread in memory. Every change is made under its lock, and is on disk before anyone hears."""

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
"""An event to be: its type and its data."""

log = logging.getLogger(__name__)

_RUN_CHANGES = Counter("sandboxd_run_changes", "Runs that came to this status.", ["status"])
_MAX_LIVE = 64 * 1024
_ADD_EVENT = tables.events.insert()
_SAVE_RUN = tables.runs.update().where(tables.runs.c.id == bindparam("key"))


@dataclass
class LiveText:
    """What is being said or printed right now. It is stored only once it is whole."""

    kind: str
    call: str | None = None
    text: str = ""
    dropped: int = 0


class Thread:
    def __init__(self, database: Database, box: AsyncSandbox) -> None:
        self.database, self.box, self.id = database, box, box.thread
        self.lock, self.changes = asyncio.Lock(), Changes()
        self.compacting, self.placing = asyncio.Lock(), asyncio.Lock()
        self.row: dict[str, Any] = {}
        self.history = History()
        self.inbox: list[Message] = []
        self.last_event = 0
        self.live: LiveText | None = None
        self.commands = Commands()
        self.deleted = self.compact_soon = False
        self.saving: asyncio.Task[None] | None = None
        self.checkpoint: Checkpoint | None = None
        """The latest that an event names."""
        self.run: Run | None = None
        """The active one."""
        self.running_since: float | None = None

    def load(self, db: Connection) -> None:
        events, mine = tables.events, tables.events.c.thread == self.id
        if not (row := db.execute(tables.threads.select().filter_by(id=self.id)).first()):
            raise NotFound(f"There is no thread {self.id!r}.")
        self.row = dict(row._mapping)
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
        assert self.run
        passed = time.monotonic() - self.running_since if self.running_since else 0
        return replace(self.run, seconds=self.run.seconds + passed)

    async def commit(
        self,
        *notes: NewEvent,
        run: Run | None = None,
        row: dict[str, Any] | None = None,
        also: Sequence[Executable] = (),
        then: Callable[[Connection], None] = lambda _: None,
    ) -> list[Event]:
        """All in one transaction. `run` is the active run's new state, from `run_now`."""
        assert self.lock.locked()
        if self.deleted:
            raise NotFound(f"Thread {self.id!r} has been deleted.")
        at, owner, row = now(), run or self.run, well_formed(row or {})
        if run and (not self.run or run.status != self.run.status):
            status = ("run", {"status": run.status, "reason": run.reason})
            notes = (*notes, status) if self.run else (status, *notes)
            row |= {"status": run.status, "updated_at": at}
        numbered = enumerate(notes, self.last_event + 1)
        events = [
            Event(n, kind, owner.id if owner else None, at, well_formed(data))
            for n, (kind, data) in numbered
        ]

        def write(db: Connection) -> None:
            if events:
                db.execute(_ADD_EVENT, [{"thread": self.id, **vars(event)} for event in events])
            if run:
                saved = (_SAVE_RUN, {"key": run.id}) if self.run else (tables.runs.insert(), {})
                db.execute(saved[0], well_formed(vars(run)) | saved[1])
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
        """Made on first use, it would have neither its template nor its project."""
        if self.row["template"] or self.row["project"]:
            await self.box.wake(template=self.row["template"], project=self.row["project"])

    async def wait_for_checkpoint(self) -> None:
        """Wait for the checkpoint that is under way. Not with the lock held."""
        if self.saving and not self.saving.done():
            await asyncio.wait([self.saving])

    def show(self, kind: str, text: str | None, call: str | None = None) -> None:
        """Add to what is live, or with None withdraw it."""
        if text is None or not self.live or (self.live.kind, self.live.call) != (kind, call):
            self.live = LiveText(kind, call)
        self.live.text += text or ""
        if kind == "output" and len(self.live.text) > 2 * _MAX_LIVE:
            self.live.dropped += len(self.live.text) - _MAX_LIVE
            self.live.text = self.live.text[-_MAX_LIVE:]
        self.changes.announce()
