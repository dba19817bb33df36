"""Converts between a sandbox in memory and its row in the database."""

from collections.abc import Iterable
from dataclasses import fields
from typing import Any

from sqlalchemy import Connection, Row

from sandboxd.storage.database import Database
from sandboxd.storage.tables import sandboxes as table

from .record import Key, Record
from .sandbox import Sandbox


def insert(db: Connection, sandbox: Sandbox, key: Key, record: Record) -> None:
    names = {"id": sandbox.id, "workspace": key[0], "thread": key[1]}
    origin = {"template": sandbox.template.name, "project": sandbox.template.project}
    rest = {"created_at": sandbox.created_at, "checkpoints": 0}
    db.execute(table.insert(), {**names, **origin, **rest, **vars(record), **_figures(sandbox)})


def read_into(sandbox: Sandbox, row: Row[Any]) -> Record:
    """Give the sandbox the times and figures in its row, and return the row's record."""
    sandbox.created_at, sandbox.last_used_at = row.created_at, row.last_used_at
    sandbox.memory, sandbox.disk = row.memory, row.disk
    return Record(**{field.name: getattr(row, field.name) for field in fields(Record)})


def _figures(sandbox: Sandbox) -> dict[str, object]:
    return {"last_used_at": sandbox.last_used_at, "memory": sandbox.memory, "disk": sandbox.disk}


class FigureWriter:
    """Saves the last use, memory and disk of sandboxes now and then, so a call costs no write."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._saved: dict[str, dict[str, object]] = {}

    def note_saved(self, sandbox: Sandbox) -> None:
        """Note that the sandbox's row has its present figures."""
        self._saved[sandbox.id] = _figures(sandbox)

    async def save(self, sandboxes: Iterable[Sandbox]) -> None:
        before, self._saved = self._saved, {s.id: _figures(s) for s in sandboxes}
        changed = {id: figures for id, figures in self._saved.items() if figures != before.get(id)}
        if updates := [table.update().filter_by(id=id).values(changed[id]) for id in changed]:
            await self._database.write(*updates)
