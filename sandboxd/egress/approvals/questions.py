"""The questions that wait for a person: one for each thread, host and port."""

import asyncio
import secrets
import unicodedata
from collections.abc import AsyncGenerator, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime

from sqlalchemy.exc import IntegrityError

from sandboxd.egress.rules.names import Target
from sandboxd.errors import DiskFull, NotFound
from sandboxd.protocol.records import Question, QuestionEvent
from sandboxd.sandboxes.lifecycle.record import Key
from sandboxd.storage.database import Database
from sandboxd.storage.tables import questions as table
from sandboxd.storage.tables import sandboxes
from sandboxd.tasks import Changes

MAX_QUESTIONS = 32


def warning(host: str) -> str | None:
    """Names an international name's letters. Shown as they look, they could pass for others."""
    labels = [label[4:] for label in host.split(".") if label.startswith("xn--")]
    if not labels:
        return None
    letters = ""
    for label in labels:
        with suppress(UnicodeError):
            letters += label.encode().decode("punycode")
    names = [unicodedata.name(c, ascii(c)) for c in dict.fromkeys(letters) if not c.isascii()]
    listed = ", ".join(names[:4]) + " and more" * (len(names) > 4)
    return f"An international name, which can look like another. It has {listed or 'no letters'}."


@dataclass(eq=False)
class Pending:
    sandbox: str
    workspace: str
    question: Question
    outcome: str | None = None
    closed: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def target(self) -> Target:
        return Target(self.question.host, self.question.port)


class Questions:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._by_id: dict[str, Pending] = {}
        self._by_sandbox: dict[str, dict[Target, Pending]] = {}
        self._changes = Changes()

    async def load(self) -> None:
        query = (
            table.join(sandboxes)
            .select()
            .with_only_columns(table, sandboxes.c.workspace, sandboxes.c.thread)
        )
        for row in await self._database.read(query.order_by(table.c.asked_at)):
            target = Target(row.host, row.port)
            self._add(
                row.sandbox, row.id, (row.workspace, row.thread), target, row.command, row.asked_at
            )

    def _add(
        self, sandbox: str, id: str, key: Key, target: Target, command: str, at: datetime
    ) -> Pending:
        pending = Pending(
            sandbox, key[0], Question(id, key[1], *target, command, at, warning(target.host))
        )
        self._by_id[id] = self._by_sandbox.setdefault(sandbox, {})[target] = pending
        self._changes.announce()
        return pending

    def all(self) -> list[Pending]:
        return list(self._by_id.values())

    def of(self, sandbox: str) -> list[Pending]:
        return list(self._by_sandbox.get(sandbox, {}).values())

    def get(self, workspace: str, id: str) -> Pending:
        if id not in self._by_id or self._by_id[id].workspace != workspace:
            raise NotFound(f"There is no question {id!r}. Someone may have answered it.")
        return self._by_id[id]

    def has_room(self, sandbox: str, target: Target) -> bool:
        asked = self._by_sandbox.get(sandbox, {})
        return target in asked or len(asked) < MAX_QUESTIONS

    async def ask(self, sandbox: str, key: Key, target: Target, command: str) -> Pending:
        if pending := self._by_sandbox.get(sandbox, {}).get(target):
            return pending
        id, now = secrets.token_hex(6), datetime.now(UTC)
        pending = self._add(sandbox, id, key, target, command, now)
        row = {"id": id, "sandbox": sandbox, "command": command, "asked_at": now}
        # The sandbox is being deleted, or the question cannot outlive this daemon.
        with suppress(IntegrityError, DiskFull):
            await self._database.write(table.insert().values(**row, **target._asdict()))
        return pending

    def close(self, pending: Pending, outcome: str) -> None:
        if self._by_id.pop(pending.question.id, None):
            del self._by_sandbox[pending.sandbox][pending.target]
            if not self._by_sandbox[pending.sandbox]:
                del self._by_sandbox[pending.sandbox]
            pending.outcome = outcome
            pending.closed.set()
            self._changes.announce()
            # If this is lost, the review at the next start closes the question again.
            self._database.write_soon(table.delete().where(table.c.id == pending.question.id))

    async def watch(self, wanted: Callable[[Pending], bool]) -> AsyncGenerator[QuestionEvent]:
        """Those pending now, then each change. A slow reader costs no queue."""
        told: dict[Pending, None] = {}
        async for _ in self._changes:
            for pending in [pending for pending in told if pending.outcome]:
                del told[pending]
                yield QuestionEvent(pending.outcome or "", pending.question)
            for pending in self.all():
                if pending not in told and wanted(pending):
                    told[pending] = None
                    yield QuestionEvent("asked", pending.question)
