"""The questions that wait for a person's answer: one for each sandbox, host and port."""

import asyncio
import secrets
import unicodedata
from collections.abc import AsyncGenerator, Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

from sqlalchemy import select
from sqlalchemy.exc import IntegrityError

from sandboxd.egress.rules.names import Target
from sandboxd.errors import DiskFull, NotFound
from sandboxd.protocol.records import Question, QuestionEvent
from sandboxd.sandboxes.lifecycle.sandbox import Sandbox
from sandboxd.storage.database import Database
from sandboxd.storage.tables import questions as table
from sandboxd.storage.tables import sandboxes
from sandboxd.tasks import Changes

MAX_QUESTIONS = 32
"""How many unanswered questions one sandbox may have."""


def warning(host: str) -> str | None:
    """Return a warning if the host is an international name, which could pass for another.

    The warning gives the Unicode names of its letters, since the letters themselves may mislead.
    """
    labels = [label[4:] for label in host.split(".") if label.startswith("xn--")]
    if not labels:
        return None
    letters = ""
    for label in labels:
        with suppress(UnicodeError):
            letters += label.encode().decode("punycode")
    names = [unicodedata.name(c, ascii(c)) for c in dict.fromkeys(letters) if not c.isascii()]
    listed = ", ".join(names[:4]) + (" and more" if len(names) > 4 else "")
    return f"An international name, which can look like another. It has {listed or 'no letters'}."


@dataclass(eq=False)
class Pending:
    """A question, with what the daemon needs to wait for its answer."""

    sandbox: str
    """The id of the sandbox that asks."""
    workspace: str
    question: Question
    outcome: str | None = None
    """Once the question is closed: "allowed", "denied" or "withdrawn"."""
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
        """Read the questions that were open when the daemon last stopped."""
        query = select(table, sandboxes.c.workspace, sandboxes.c.thread).join_from(table, sandboxes)
        for row in await self._database.read(query.order_by(table.c.asked_at)):
            question = Question(row.id, row.thread, row.host, row.port, row.command, row.asked_at)
            self._add(row.sandbox, row.workspace, question)

    def _add(self, sandbox: str, workspace: str, question: Question) -> Pending:
        pending = Pending(sandbox, workspace, replace(question, warning=warning(question.host)))
        self._by_id[question.id] = pending
        self._by_sandbox.setdefault(sandbox, {})[pending.target] = pending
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
        """Whether asking about this target would keep the sandbox within `MAX_QUESTIONS`."""
        asked = self._by_sandbox.get(sandbox, {})
        return target in asked or len(asked) < MAX_QUESTIONS

    async def ask(self, sandbox: Sandbox, target: Target, command: str) -> Pending:
        """Return the sandbox's open question about this target, opening one if there is none."""
        if pending := self._by_sandbox.get(sandbox.id, {}).get(target):
            return pending
        id, now = secrets.token_hex(6), datetime.now(UTC)
        question = Question(id, sandbox.thread, *target, command, now)
        pending = self._add(sandbox.id, sandbox.workspace, question)
        row = {"id": id, "sandbox": sandbox.id, "command": command, "asked_at": now}
        # If the sandbox is being deleted or the disk is full, the question is only in memory.
        with suppress(IntegrityError, DiskFull):
            await self._database.write(table.insert().values(**row, **target._asdict()))
        return pending

    def close(self, pending: Pending, outcome: str) -> None:
        """Close a question, and wake the connections that wait for it."""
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
        """Yield an event for each wanted question that is open, and then for each change.

        Nothing queues up for a slow reader: it misses questions that opened and closed meanwhile.
        """
        told: dict[Pending, None] = {}
        async for _ in self._changes:
            for pending in [pending for pending in told if pending.outcome]:
                del told[pending]
                yield QuestionEvent(pending.outcome or "", pending.question)
            for pending in self.all():
                if pending not in told and wanted(pending):
                    told[pending] = None
                    yield QuestionEvent("asked", pending.question)
