"""Keeps what each sandbox's checkpoints store within its template's `history` limit."""

import logging
import time
from dataclasses import dataclass

from sandboxd.sandboxes.lifecycle.sandbox import Sandbox
from sandboxd.storage.content.store import ContentStore
from sandboxd.storage.database import Database

from . import history

log = logging.getLogger(__name__)

_ROW_BYTES = 300
"""About what one version of a path takes in the database, with its indexes."""
_TARGET_SHARE = 0.9
"""Checkpoints are deleted down to this share of the budget, so the next one needs no measuring."""


@dataclass
class _Measurement:
    """How many bytes a sandbox's checkpoints stored when they were last measured."""

    measured: int
    good_until: float
    """Until this time it is shown even if out of date, as measuring a large history is slow."""
    added_since: int = 0
    """The most that later checkpoints can have added, in bytes."""


class HistoryBudget:
    """Measures each sandbox's checkpoints, and deletes automatic ones if they are too large."""

    def __init__(self, database: Database, content: ContentStore) -> None:
        self._database, self._content = database, content
        self._measurements: dict[str, _Measurement] = {}

    async def used(self, sandbox: Sandbox) -> int:
        """Return how many bytes the sandbox's checkpoints store."""
        last = self._measurements.get(sandbox.id)
        if last and (not last.added_since or time.monotonic() < last.good_until):
            return last.measured
        return await self._measure(sandbox)

    async def _measure(self, sandbox: Sandbox) -> int:
        began = time.monotonic()
        digests, rows = await self._database.transact(history.digests_and_rows, sandbox.id)
        size = await self._content.stored_size(digests) + rows * _ROW_BYTES
        slow_by = max(0, time.monotonic() - began - 0.05)
        self._measurements[sandbox.id] = _Measurement(size, time.monotonic() + 20 * slow_by)
        return size

    def add(self, sandbox: Sandbox, size: int, rows: int, is_first: bool) -> None:
        """Note what a checkpoint has taken in. `is_first` says that the sandbox has no other."""
        if is_first:
            self._measurements.setdefault(sandbox.id, _Measurement(0, good_until=0))
        if last := self._measurements.get(sandbox.id):
            last.added_since += size + (rows + 1) * _ROW_BYTES

    def forget(self, sandbox: Sandbox) -> None:
        self._measurements.pop(sandbox.id, None)

    async def enforce(self, sandbox: Sandbox) -> None:
        """If the history is over its budget, delete automatic checkpoints, the oldest first."""
        limit, last = sandbox.template.history_limit, self._measurements.get(sandbox.id)
        if last and last.measured + last.added_since <= limit:
            return
        if (size := await self._measure(sandbox)) <= limit:
            return
        spare = await self._database.transact(history.removable, sandbox.id)
        while spare and size > _TARGET_SHARE * limit:
            count = max(1, len(spare) // 8)
            numbers, spare = spare[:count], spare[count:]
            await self._database.transact(history.delete, sandbox.id, numbers)
            log.info("Deleted automatic checkpoints up to %d", numbers[-1], extra=sandbox.labels)
            self._content.collector.run_soon()
            size = await self._measure(sandbox)
