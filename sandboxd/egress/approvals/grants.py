"""What people have allowed or denied. Kept in memory, and written through."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from sqlalchemy import ColumnElement

from sandboxd.egress.rules.names import Pattern
from sandboxd.egress.rules.policy import Rule
from sandboxd.errors import TooMany
from sandboxd.protocol.records import Grant
from sandboxd.storage.database import Database
from sandboxd.storage.tables import grants as table

MAX_GRANTS = 1000


class Holder(NamedTuple):
    workspace: str
    sandbox: str | None = None
    """None stands for every thread of the workspace."""

    @property
    def rows(self) -> ColumnElement[bool]:
        return (table.c.workspace == self.workspace) & (table.c.sandbox == self.sandbox)


def _live(grant: Grant) -> bool:
    return not grant.expires_at or grant.expires_at > datetime.now(UTC)


class Grants:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._held: dict[Holder, dict[Pattern, Grant]] = {}

    async def load(self, sandbox: str | None = None) -> None:
        """All of them, or those of one sandbox."""
        query = table.select().filter_by(sandbox=sandbox) if sandbox else table.select()
        for row in await self._database.read(query.order_by(table.c.created_at)):
            grant = Grant(row.host, row.allowed, row.by, row.created_at, row.expires_at)
            self._held.setdefault(Holder(row.workspace, row.sandbox), {})[
                Pattern.parse(row.host)
            ] = grant

    def of(self, holder: Holder) -> list[Grant]:
        return list(filter(_live, self._held.get(holder, {}).values()))

    def rules(self, holder: Holder, host: str) -> Iterator[Rule]:
        """Those for this host. The newest comes first, and so wins."""
        source = "for this thread" if holder.sandbox else "for everyone"
        for pattern, grant in reversed(self._held.get(holder, {}).items()):
            if pattern.covers_host(host) and _live(grant):
                yield Rule(pattern, source, grant.allowed, grant.by)

    async def add(
        self, holder: Holder, pattern: Pattern, allowed: bool, by: str, seconds: float | None
    ) -> Grant:
        if len(self.of(holder)) >= MAX_GRANTS and pattern not in self._held[holder]:
            raise TooMany(f"There are {MAX_GRANTS} grants already. Revoke some, or use a policy.")
        now = datetime.now(UTC)
        expiry = now + timedelta(seconds=seconds) if seconds else None
        grant = Grant(str(pattern), allowed, by, now, expiry)
        replaced = (table.c.host == grant.host) | (table.c.expires_at <= now)
        await self._database.write(
            table.delete().where(holder.rows, replaced),
            table.insert().values(**holder._asdict(), **vars(grant)),
        )
        held = self._held.get(holder, {}).items()
        self._held[holder] = {p: g for p, g in held if p != pattern and _live(g)} | {pattern: grant}
        return grant

    def withdraw(self, holder: Holder, pattern: Pattern) -> list[Pattern]:
        """In memory, and so at once. Without a port, those for the host on every port."""
        held = self._held.get(holder, {})
        gone = [p for p in held if p.host == pattern.host and pattern.port in (None, p.port)]
        for each in gone:
            del held[each]
        return gone

    async def erase(self, holder: Holder, withdrawn: list[Pattern]) -> None:
        hosts = table.c.host.in_(map(str, withdrawn))
        await self._database.write_urgently(table.delete().where(holder.rows, hosts))

    def next_expiry(self) -> datetime | None:
        grants = (grant for holder in self._held for grant in self.of(holder))
        return min((grant.expires_at for grant in grants if grant.expires_at), default=None)

    def forget(self, holder: Holder) -> None:
        self._held.pop(holder, None)
