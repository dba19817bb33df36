"""The record of every decision. It holds hosts and ports, never URLs."""

import asyncio
import time
from collections.abc import AsyncGenerator
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from prometheus_client import Counter
from sqlalchemy import Connection, bindparam, func, select

from sandboxd.protocol.records import LogEntry
from sandboxd.storage.database import Database
from sandboxd.storage.tables import audit as table
from sandboxd.tasks import Changes, repeat

_DECISIONS = Counter("sandboxd_decisions", "Decisions about connections.", ["verdict"])

OTHER_HOSTS = "(other hosts)"
# In each hour a thread gets so many rows for single decisions, and so many more for repeated ones.
SINGLE_ROWS, MERGED_ROWS, _WINDOW_SECONDS = 500, 100, 3600
_FLUSH_SECONDS = 0.2
_PRUNE_SECONDS = 60


@dataclass(eq=False)
class Row:
    workspace: str
    thread: str | None
    host: str
    port: int | None
    verdict: str
    rule: str
    by: str | None
    at: datetime = field(default_factory=lambda: datetime.now(UTC))
    count: int = 0
    sent: int = 0
    received: int = 0
    duration: float | None = None
    id: int = 0


@dataclass
class _Window:
    began: float
    singles: int = 0
    merged: dict[tuple[object, ...], Row] = field(default_factory=dict)

    def place(self, row: Row) -> Row:
        self.singles += 1
        if self.singles <= SINGLE_ROWS:
            return row
        key: tuple[object, ...] = (row.host, row.port, row.verdict, row.rule, row.by)
        if key not in self.merged and len(self.merged) >= MERGED_ROWS:
            row.host, row.port, row.rule, row.by = OTHER_HOSTS, None, "several", None
            key = (row.verdict,)
        return self.merged.setdefault(key, row)


class Audit:
    """Rows are written in batches, so a connection never waits for the disk."""

    def __init__(self, database: Database, days: float, rows: int) -> None:
        self._database, self._days, self._rows = database, days, rows
        self._windows: dict[tuple[str, str | None], _Window] = {}
        self._changed: dict[Row, None] = {}
        self._dirty = asyncio.Event()
        self._flushing = asyncio.Lock()
        self._written = Changes()
        self._last_id = self._stored_id = 0

    async def load(self) -> None:
        last = await self._database.read(select(func.max(table.c.id)))
        self._last_id = self._stored_id = last[0][0] or 0

    def record(self, row: Row, by_sandbox: bool = True) -> Row:
        """The row that counts this decision, to be given to `finish`."""
        if by_sandbox:
            window, now = self._windows.get((row.workspace, row.thread)), time.monotonic()
            if not window or now - window.began > _WINDOW_SECONDS:
                window = self._windows[row.workspace, row.thread] = _Window(now)
            row = window.place(row)
        if not row.id:
            row.id = self._last_id = self._last_id + 1
        row.count += 1
        _DECISIONS.labels(row.verdict).inc()
        self._touch(row)
        return row

    def finish(self, row: Row, seconds: float, sent: int = 0, received: int = 0) -> None:
        row.sent, row.received = row.sent + sent, row.received + received
        row.duration = (row.duration or 0) + seconds
        self._touch(row)

    def _touch(self, row: Row) -> None:
        self._changed[row] = None
        self._dirty.set()

    async def keep_written(self) -> None:
        async def write() -> None:
            await self._dirty.wait()
            await asyncio.sleep(_FLUSH_SECONDS)
            await asyncio.shield(self.flush())

        await repeat("write the audit log", write, 0)

    async def flush(self) -> None:
        async with self._flushing:
            self._dirty.clear()
            changed, self._changed = self._changed, {}
            last_id = self._last_id
            new = [vars(row).copy() for row in changed if row.id > self._stored_id]
            old = [vars(row) | {"key": row.id} for row in changed if row.id <= self._stored_id]

            def write(db: Connection) -> None:
                if new:
                    db.execute(table.insert(), new)
                if old:
                    db.execute(table.update().where(table.c.id == bindparam("key")), old)

            try:
                await self._database.transact(write)
            except Exception:
                self._changed = changed | self._changed
                self._dirty.set()
                raise
            self._stored_id = last_id
            if new:
                self._written.announce()

    async def keep_pruned(self) -> None:
        while True:
            oldest = datetime.now(UTC) - timedelta(days=self._days)
            # The last row stays, so that ids never start again.
            aged = (table.c.at < oldest) & (table.c.id < self._stored_id)
            surplus = table.c.id <= self._stored_id - self._rows
            self._database.write_soon(table.delete().where(aged), table.delete().where(surplus))
            recent = time.monotonic() - _WINDOW_SECONDS
            self._windows = {name: w for name, w in self._windows.items() if w.began > recent}
            await asyncio.sleep(_PRUNE_SECONDS)

    async def read(
        self, workspace: str, thread: str | None, after: int | None, limit: int
    ) -> list[LogEntry]:
        """Oldest first: those after an id, or else the latest."""
        query = select(*(column for column in table.c if column.name != "workspace"))
        query = query.filter_by(workspace=workspace).where(table.c.id > (after or 0)).limit(limit)
        query = query.where(table.c.thread == thread) if thread else query
        order = table.c.id.desc() if after is None else table.c.id.asc()
        rows = await self._database.read(query.order_by(order))
        return sorted((LogEntry(**row._mapping) for row in rows), key=lambda entry: entry.id)

    async def follow(
        self, workspace: str, thread: str | None, after: int
    ) -> AsyncGenerator[LogEntry]:
        async for _ in self._written:
            while entries := await self.read(workspace, thread, after, 1000):
                after = entries[-1].id
                for entry in entries:
                    yield entry
