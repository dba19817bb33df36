"""A deleted sandbox is made again at its thread's next use, but never looser than it was."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from sqlalchemy import Connection, Double, select, type_coerce

from sandboxd.access import tokens as access
from sandboxd.config.templates import DEFAULT, Template
from sandboxd.errors import Forbidden
from sandboxd.protocol.records import Role
from sandboxd.storage.database import Database
from sandboxd.storage.tables import former_sandboxes as table
from sandboxd.storage.tables import grants

from .record import Record
from .sandbox import Key, Sandbox

Looser = Callable[[str, str], str | None]
"""Says how the policy of the first name allows more than that of the second, if it does."""

_DENIAL = [
    *(grants.c[name] for name in ("workspace", "host", "allowed", "by")),
    *(type_coerce(grants.c[name], Double).label(name) for name in ("created_at", "expires_at")),
]
_ADD_DENIAL = "INSERT INTO grants (sandbox, {}) VALUES (?{})".format(
    ", ".join(f'"{column.name}"' for column in _DENIAL), ", ?" * len(_DENIAL)
)


@dataclass(frozen=True)
class Former:
    template: str
    project: str | None
    policy: str | None
    """Unless it was the template's."""
    denials: list[list[Any]]
    """The rows of the hosts that a person had refused it."""

    def add_denials(self, db: Connection, sandbox: str) -> None:
        for denial in self.denials:
            db.exec_driver_sql(_ADD_DENIAL, (sandbox, *denial))


_AS_ANY_NEW_ONE = Former(DEFAULT, None, None, [])


class Remaking:
    def __init__(self, template_of: Callable[[str], Template], looser: Looser) -> None:
        self._template_of, self._looser = template_of, looser
        self.formers: dict[Key, Former] = {}

    async def load(self, database: Database) -> None:
        for row in await database.read(table.select()):
            former = Former(row.template, row.project, row.policy, row.denials)
            self.formers[row.workspace, row.thread] = former

    def remember(self, db: Connection, sandbox: Sandbox) -> None:
        """Call in the transaction that deletes its record, while its grants are still there."""
        denials = select(*_DENIAL).where(grants.c.sandbox == sandbox.id, ~grants.c.allowed)
        template, names = (
            sandbox.template,
            {"workspace": sandbox.workspace, "thread": sandbox.thread},
        )
        rows = [list(row) for row in db.execute(denials)]
        former = Former(template.name, template.project, sandbox.record.policy, rows)
        db.execute(table.delete().filter_by(**names))
        self.formers.pop(sandbox.key, None)
        if former != _AS_ANY_NEW_ONE:
            db.execute(table.insert(), names | vars(former))
            self.formers[sandbox.key] = former

    def shape(
        self, key: Key, template: Template | None, project: str | None, record: Record
    ) -> tuple[Template, Record]:
        """What the thread's new sandbox is made from, given what the caller has asked for."""
        former = self.formers.get(key)
        chosen = template or self._template_of(former.template if former else DEFAULT)
        if former:
            if former.project and project not in (None, former.project):
                _require_admin(key, "It was in another project.")
            project = project or former.project
            before = former.policy or self._template_of(former.template).policy
            if how := self._looser(record.policy or chosen.policy, before):
                if chosen.name == former.template or record.restoring:  # Nobody asked for that.
                    record = replace(record, policy=before)
                else:
                    _require_admin(key, f"Its policy was {before!r}, which is stricter: {how}.")
        return chosen.model_copy(update={"project": project}), record


def _require_admin(key: Key, difference: str) -> None:
    if not access.has(Role.ADMIN):
        raise Forbidden(
            f"Thread {key[1]!r} had a sandbox before. {difference} Changing that takes an admin."
        )
