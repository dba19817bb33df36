"""Chooses what a thread's new sandbox is made from.

A thread whose sandbox was deleted gets another at its next use. That must be no way round a
network policy, so the new one keeps the old one's template, project, stricter policy and denials.
"""

import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from typing import Any

from sqlalchemy import Connection, Double, select, type_coerce

from sandboxd.access.caller import Caller
from sandboxd.config.templates import DEFAULT, Template
from sandboxd.errors import Forbidden
from sandboxd.protocol.records import Role
from sandboxd.storage.database import Database
from sandboxd.storage.tables import former_sandboxes, grants

from .record import Key, Record
from .sandbox import Sandbox

log = logging.getLogger(__name__)

OFFLINE = "offline"
"""The policy that allows nothing."""

_DENIAL_COLUMNS = [
    *(grants.c[name] for name in ("workspace", "host", "allowed", "by")),
    *(type_coerce(grants.c[name], Double).label(name) for name in ("created_at", "expires_at")),
]
_INSERT_DENIAL = "INSERT INTO grants (sandbox, {}) VALUES (?{})".format(
    ", ".join(f'"{column.name}"' for column in _DENIAL_COLUMNS), ", ?" * len(_DENIAL_COLUMNS)
)


@dataclass(frozen=True)
class FormerSandbox:
    """What is remembered of a deleted sandbox. The defaults are those of any new one."""

    template: str = DEFAULT
    project: str | None = None
    policy: str | None = None
    """The policy that was chosen for it. None means its template's."""
    denials: list[list[Any]] = field(default_factory=list)
    """Its rows in `grants` for the hosts that a person had refused."""


@dataclass
class Remaking:
    templates: dict[str, Template]
    how_looser: Callable[[str, str], str | None]
    """Says how the policy of the first name allows more than that of the second, if it does."""
    load_grants: Callable[[str], Awaitable[None]]
    """Makes the proxy read the grants of the sandbox with this id from the database."""
    _formers: dict[Key, FormerSandbox] = field(default_factory=dict)

    async def load(self, database: Database) -> None:
        for row in await database.read(former_sandboxes.select()):
            former = FormerSandbox(row.template, row.project, row.policy, row.denials)
            self._formers[row.workspace, row.thread] = former

    def earlier_template(self, name: str, project: str | None = None) -> Template:
        """Return the template that a sandbox was made with, or an offline one if that is gone."""
        if name in self.templates:
            return self.templates[name].model_copy(update={"project": project})
        log.warning("There is no template %r any more, so its sandboxes are offline.", name)
        changes = {"name": name, "project": project, "policy": OFFLINE}
        return self.templates[DEFAULT].model_copy(update=changes)

    def remember(self, db: Connection, sandbox: Sandbox) -> None:
        """Note what must outlast a sandbox. Call in the transaction that then deletes its row."""
        query = select(*_DENIAL_COLUMNS).where(grants.c.sandbox == sandbox.id, ~grants.c.allowed)
        denials = [list(row) for row in db.execute(query)]
        template = sandbox.template
        former = FormerSandbox(template.name, template.project, sandbox.record.policy, denials)
        names = {"workspace": sandbox.workspace, "thread": sandbox.thread}
        db.execute(former_sandboxes.delete().filter_by(**names))
        self._formers.pop(sandbox.key, None)
        if former != FormerSandbox():
            db.execute(former_sandboxes.insert(), names | vars(former))
            self._formers[sandbox.key] = former

    def plan(
        self,
        caller: Caller,
        thread: str,
        template: Template | None,
        project: str | None,
        record: Record,
    ) -> tuple[Template, Record]:
        """Return the template and record of a new sandbox, given what the caller has asked for."""
        former = self._formers.get((caller.workspace, thread))
        chosen = template or self.earlier_template(former.template if former else DEFAULT)
        if former:
            if former.project and project not in (None, former.project):
                _require_admin(caller, thread, "It was in another project.")
            project = project or former.project
            before = former.policy or self.earlier_template(former.template).policy
            if how := self.how_looser(record.policy or chosen.policy, before):
                if chosen.name == former.template or record.restoring:  # Nobody chose to loosen it.
                    record = replace(record, policy=before)
                else:
                    difference = f"Its policy was {before!r}, which is stricter: {how}."
                    _require_admin(caller, thread, difference)
        return chosen.model_copy(update={"project": project}), record

    def insert_denials(self, db: Connection, key: Key, id: str) -> None:
        """Give the new sandbox with this id the denials of its thread's former one."""
        for denial in self._formers.get(key, FormerSandbox()).denials:
            db.exec_driver_sql(_INSERT_DENIAL, (id, *denial))

    async def enforce_denials(self, key: Key, id: str) -> None:
        """Put into force what `insert_denials` wrote, once its transaction has ended."""
        if self._formers.get(key, FormerSandbox()).denials:
            await self.load_grants(id)


def _require_admin(caller: Caller, thread: str, difference: str) -> None:
    if not caller.has(Role.ADMIN):
        raise Forbidden(
            f"There was a sandbox {thread!r} before. {difference} Changing that takes an admin."
        )
