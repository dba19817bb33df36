"""The log of every decision on a connection or a grant. It holds hosts and ports, never URLs."""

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
# In each hour, a sandbox gets this many entries for single decisions, and for repeated ones.
SINGLE_ENTRIES, MERGED_ENTRIES, _QUOTA_SECONDS = 500, 100, 3600
_FLUSH_SECONDS = 0.2
_PRUNE_SECONDS = 60


@dataclass(eq=False)
class AuditEntry:
    """An entry of the log while it can still change. Callers read it as a `LogEntry`."""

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
class _HourlyQuota:
    """Limits the entries that one sandbox adds in an hour, so that it cannot flood the log.

    The first `SINGLE_ENTRIES` decisions get an entry each. After that, equal decisions share one of
    `MERGED_ENTRIES` entries, and the rest share one entry for each verdict.
    """

    began: float
    singles: int = 0
    merged: dict[tuple[object, ...], AuditEntry] = field(default_factory=dict)

    def entry_for(self, entry: AuditEntry) -> AuditEntry:
        """Return the entry that counts this decision: its own, or a shared one."""
        self.singles += 1
        if self.singles <= SINGLE_ENTRIES:
            return entry
        key: tuple[object, ...] = (entry.host, entry.port, entry.verdict, entry.rule, entry.by)
        if key not in self.merged and len(self.merged) >= MERGED_ENTRIES:
            entry.host, entry.port, entry.rule, entry.by = OTHER_HOSTS, None, "several", None
            key = (entry.verdict,)
        return self.merged.setdefault(key, entry)


class Audit:
    """Writes entries in batches, so that a connection never waits for the disk.

    The log keeps entries for `days`, and at most `max_entries` of them.
    """

    def __init__(self, database: Database, days: float, max_entries: int) -> None:
        self._database, self._days, self._max_entries = database, days, max_entries
        self._quotas: dict[tuple[str, str | None], _HourlyQuota] = {}
        self._changed: dict[AuditEntry, None] = {}
        self._dirty = asyncio.Event()
        self._flushing = asyncio.Lock()
        self._written = Changes()
        self._last_id = self._stored_id = 0

    async def load(self) -> None:
        last = await self._database.read(select(func.max(table.c.id)))
        self._last_id = self._stored_id = last[0][0] or 0

    def record(self, entry: AuditEntry, by_sandbox: bool = True) -> AuditEntry:
        """Record a decision, and return the entry that counts it, to be given to `finish`.

        A person's change of a grant is not `by_sandbox`, and always gets an entry of its own.
        """
        if by_sandbox:
            quota, now = self._quotas.get((entry.workspace, entry.thread)), time.monotonic()
            if not quota or now - quota.began > _QUOTA_SECONDS:
                quota = self._quotas[entry.workspace, entry.thread] = _HourlyQuota(now)
            entry = quota.entry_for(entry)
        if not entry.id:
            entry.id = self._last_id = self._last_id + 1
        entry.count += 1
        _DECISIONS.labels(entry.verdict).inc()
        self._mark_changed(entry)
        return entry

    def finish(self, entry: AuditEntry, began: float, sent: int = 0, received: int = 0) -> None:
        """Add an ended connection's bytes and duration. `began` is from `time.monotonic`."""
        entry.sent, entry.received = entry.sent + sent, entry.received + received
        entry.duration = (entry.duration or 0) + (time.monotonic() - began)
        self._mark_changed(entry)

    def _mark_changed(self, entry: AuditEntry) -> None:
        self._changed[entry] = None
        self._dirty.set()

    async def keep_written(self) -> None:
        """Write changed entries shortly after each change, until cancelled."""

        async def write() -> None:
            await self._dirty.wait()
            await asyncio.sleep(_FLUSH_SECONDS)
            await asyncio.shield(self.flush())

        await repeat("write the audit log", write, 0)

    async def flush(self) -> None:
        """Write the changed entries. If that fails, they are kept for the next try."""
        async with self._flushing:
            self._dirty.clear()
            changed, self._changed = self._changed, {}
            last_id = self._last_id
            rows = [vars(entry).copy() for entry in changed]
            new = [row for row in rows if row["id"] > self._stored_id]
            old = [row | {"key": row["id"]} for row in rows if row["id"] <= self._stored_id]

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
        """Delete the entries that are too old or too many, every minute until cancelled."""
        while True:
            oldest = datetime.now(UTC) - timedelta(days=self._days)
            # The last entry stays, so that ids never start again.
            aged = (table.c.at < oldest) & (table.c.id < self._stored_id)
            surplus = table.c.id <= self._stored_id - self._max_entries
            self._database.write_soon(table.delete().where(aged), table.delete().where(surplus))
            recent = time.monotonic() - _QUOTA_SECONDS
            self._quotas = {name: q for name, q in self._quotas.items() if q.began > recent}
            await asyncio.sleep(_PRUNE_SECONDS)

    async def read(
        self, workspace: str, thread: str | None, after: int | None, limit: int
    ) -> list[LogEntry]:
        """Return the entries after an id, or else the latest ones. The oldest comes first."""
        query = select(*(column for column in table.c if column.name != "workspace"))
        query = query.filter_by(workspace=workspace).where(table.c.id > (after or 0)).limit(limit)
        query = query.where(table.c.thread == thread) if thread else query
        order = table.c.id.desc() if after is None else table.c.id.asc()
        rows = await self._database.read(query.order_by(order))
        return sorted((LogEntry(**row._mapping) for row in rows), key=lambda entry: entry.id)

    async def follow(
        self, workspace: str, thread: str | None, after: int
    ) -> AsyncGenerator[LogEntry]:
        """Yield the entries after an id, and then each new one once it is written."""
        async for _ in self._written:
            while entries := await self.read(workspace, thread, after, 1000):
                after = entries[-1].id
                for entry in entries:
                    yield entry
