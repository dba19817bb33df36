"""Keeps what each sandbox's checkpoints store within its template's `history`."""

import logging
import time
from dataclasses import dataclass

from sandboxd.sandboxes.lifecycle.sandbox import Sandbox
from sandboxd.storage.content.store import ContentStore

from . import history

log = logging.getLogger(__name__)

_ROW_BYTES = 300  # What one version of a path takes in the database, with its indexes.
_THIN_TO = 0.9  # Of the budget, so that the next checkpoint need not be measured too.


@dataclass
class _Figure:
    measured: int
    good_until: float
    """Measuring is slow for a large history, so a figure is shown for a while."""
    added_since: int = 0
    """At most."""


class Budget:
    def __init__(self, content: ContentStore) -> None:
        self._content = content
        self._figures: dict[str, _Figure] = {}

    async def used(self, sandbox: Sandbox) -> int:
        figure = self._figures.get(sandbox.id)
        if figure and (not figure.added_since or time.monotonic() < figure.good_until):
            return figure.measured
        return await self._measure(sandbox)

    async def _measure(self, sandbox: Sandbox) -> int:
        began = time.monotonic()
        digests, rows = await sandbox.context.database.transact(
            lambda db: history.extent(db, sandbox.id)
        )
        size = await self._content.stored_size(digests) + rows * _ROW_BYTES
        slow_by = max(0, time.monotonic() - began - 0.05)
        self._figures[sandbox.id] = _Figure(size, time.monotonic() + 20 * slow_by)
        return size

    def add(self, sandbox: Sandbox, size: int, rows: int, is_first: bool) -> None:
        """Note what a checkpoint has taken in. `is_first` says that the sandbox has no other."""
        if is_first:
            self._figures.setdefault(sandbox.id, _Figure(0, good_until=0))
        if figure := self._figures.get(sandbox.id):
            figure.added_since += size + (rows + 1) * _ROW_BYTES

    def forget(self, sandbox: Sandbox) -> None:
        self._figures.pop(sandbox.id, None)

    async def thin(self, sandbox: Sandbox) -> None:
        """If the history is over its budget, delete automatic checkpoints, the oldest first."""
        limit, figure = sandbox.template.history_limit, self._figures.get(sandbox.id)
        if figure and figure.measured + figure.added_since <= limit:
            return
        if (size := await self._measure(sandbox)) <= limit:
            return
        transact = sandbox.context.database.transact
        spare = await transact(lambda db: history.spare(db, sandbox.id))
        while spare and size > _THIN_TO * limit:
            count = max(1, len(spare) // 8)
            numbers, spare = spare[:count], spare[count:]
            await transact(lambda db: history.delete(db, sandbox.id, numbers))  # noqa: B023
            log.info("Thinned checkpoints up to %d", numbers[-1], extra=sandbox.labels)
            self._content.collector.run_soon()
            size = await self._measure(sandbox)
