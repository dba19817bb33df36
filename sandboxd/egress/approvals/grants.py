"""The hosts that people have allowed or denied. They are read from memory, and saved on change."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from sqlalchemy import ColumnElement

from sandboxd.egress.rules.names import Pattern
from sandboxd.egress.rules.policy import Rule
from sandboxd.errors import TooMany
from sandboxd.protocol.records import Grant
from sandboxd.sandboxes.lifecycle.sandbox import Sandbox
from sandboxd.storage.database import Database
from sandboxd.storage.tables import grants as table

MAX_GRANTS = 1000


class Grantee(NamedTuple):
    """Whom a grant is for: one sandbox, or a whole workspace."""

    workspace: str
    sandbox: str | None = None
    """The sandbox's id, or None for every sandbox in the workspace."""

    @classmethod
    def of(cls, sandbox: Sandbox) -> "Grantee":
        return cls(sandbox.workspace, sandbox.id)

    @property
    def rows(self) -> ColumnElement[bool]:
        """The SQL condition that selects this grantee's grants."""
        return (table.c.workspace == self.workspace) & (table.c.sandbox == self.sandbox)


def _in_force(grant: Grant) -> bool:
    return not grant.expires_at or grant.expires_at > datetime.now(UTC)


class Grants:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._held: dict[Grantee, dict[Pattern, Grant]] = {}

    async def load(self, sandbox: str | None = None) -> None:
        """Read all grants from the database, or only those of the sandbox with this id."""
        query = table.select().filter_by(sandbox=sandbox) if sandbox else table.select()
        for row in await self._database.read(query.order_by(table.c.created_at)):
            grant = Grant(row.host, row.allowed, row.by, row.created_at, row.expires_at)
            held = self._held.setdefault(Grantee(row.workspace, row.sandbox), {})
            held[Pattern.parse(row.host)] = grant

    def of(self, grantee: Grantee) -> list[Grant]:
        """Return the grantee's grants that have not expired, oldest first."""
        return list(filter(_in_force, self._held.get(grantee, {}).values()))

    def rules(self, grantee: Grantee, host: str) -> Iterator[Rule]:
        """Yield the grants that cover this host, as rules. The newest comes first, and so wins."""
        source = "for this thread" if grantee.sandbox else "for everyone"
        for pattern, grant in reversed(self._held.get(grantee, {}).items()):
            if pattern.covers_host(host) and _in_force(grant):
                yield Rule(pattern, source, grant.allowed, grant.by)

    async def add(
        self, grantee: Grantee, pattern: Pattern, allowed: bool, by: str, seconds: float | None
    ) -> Grant:
        """Save a grant that lasts `seconds`, or for good. It replaces one of the same pattern."""
        if len(self.of(grantee)) >= MAX_GRANTS and pattern not in self._held[grantee]:
            raise TooMany(f"There are {MAX_GRANTS} grants already. Revoke some, or use a policy.")
        now = datetime.now(UTC)
        expiry = now + timedelta(seconds=seconds) if seconds else None
        grant = Grant(str(pattern), allowed, by, now, expiry)
        replaced = (table.c.host == grant.host) | (table.c.expires_at <= now)
        insert = table.insert().values(**grantee._asdict(), **vars(grant))
        await self._database.write(table.delete().where(grantee.rows, replaced), insert)
        held = self._held.get(grantee, {})
        kept = {other: old for other, old in held.items() if other != pattern and _in_force(old)}
        self._held[grantee] = kept | {pattern: grant}
        return grant

    def withdraw(self, grantee: Grantee, pattern: Pattern) -> list[Pattern]:
        """Remove grants from memory, and return their patterns for `erase`.

        This does not wait for the disk, so that a revocation holds at once. A pattern without a
        port removes the host's grants on every port.
        """
        held = self._held.get(grantee, {})
        gone = [p for p in held if p.host == pattern.host and pattern.port in (None, p.port)]
        for each in gone:
            del held[each]
        return gone

    async def erase(self, grantee: Grantee, withdrawn: list[Pattern]) -> None:
        """Delete withdrawn grants from the database."""
        hosts = table.c.host.in_(map(str, withdrawn))
        await self._database.write_urgently(table.delete().where(grantee.rows, hosts))

    def next_expiry(self) -> datetime | None:
        grants = (grant for grantee in self._held for grant in self.of(grantee))
        return min((grant.expires_at for grant in grants if grant.expires_at), default=None)

    def forget(self, grantee: Grantee) -> None:
        self._held.pop(grantee, None)
