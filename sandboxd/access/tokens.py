"""Issues, checks and revokes tokens. Only the hash of a token's secret is stored."""

import asyncio
import hashlib
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Any

from sandboxd.errors import Conflict, Forbidden, NotFound, Unauthorized
from sandboxd.protocol.records import Role, Token
from sandboxd.storage.database import Database
from sandboxd.storage.tables import tokens as table
from sandboxd.storage.tables import workspaces

from .caller import DEFAULT_WORKSPACE, FIRST_TOKEN, Caller

_TICKET = "ticket"
_OPERATOR = "operator"
"""The member's name of the first token, and of those who sign in with a ticket."""
_SIGNED_IN_SECONDS = 30 * 86400


def new_secret() -> str:
    return f"sbx_{secrets.token_urlsafe(32)}"


def _digest(secret: bytes) -> str:
    return hashlib.sha256(secret).hexdigest()


def _seconds_left(token: Token) -> float | None:
    return (token.expires_at - datetime.now(UTC)).total_seconds() if token.expires_at else None


class Tokens:
    """All tokens and workspaces. They are kept in memory, so checking one costs no query."""

    def __init__(self, database: Database, first_secret: str) -> None:
        self._database = database
        now = datetime.now(UTC)
        self.first = Caller(FIRST_TOKEN, DEFAULT_WORKSPACE, _OPERATOR, Role.ADMIN, now, None)
        self._by_digest = {_digest(first_secret.encode()): self.first}
        self._streams: dict[asyncio.Timeout, str] = {}
        self.workspaces = {DEFAULT_WORKSPACE}

    async def load(self) -> None:
        self.workspaces |= {row.name for row in await self._database.read(workspaces.select())}
        for row in await self._database.read(table.select()):
            values: dict[str, Any] = {**row._mapping, "role": Role(row.role)}
            digest = values.pop("digest")
            self._by_digest[digest] = Caller(**values)

    def identify(self, secret: bytes, chosen: str | None) -> Caller:
        """Return who has this secret. Only the first token can act in a `chosen` workspace."""
        if not (token := self._by_digest.get(_digest(secret))):
            raise Unauthorized("This daemon knows no such token. It may have been revoked.")
        if (_seconds_left(token) or 0) < 0:
            raise Unauthorized("The token has expired.")
        if not chosen or chosen == token.workspace:
            return token
        if token is not self.first:
            raise Forbidden(f"The token belongs to the workspace {token.workspace!r}.")
        if chosen not in self.workspaces:
            raise NotFound(f"There is no workspace {chosen[:80]!r}.")
        return replace(token, workspace=chosen)

    @asynccontextmanager
    async def while_valid(self, token: Token) -> AsyncIterator[None]:
        """Cancel the block when the token expires or is revoked."""
        try:
            async with asyncio.timeout(_seconds_left(token)) as limit:
                self._streams[limit] = token.id
                try:
                    yield
                finally:
                    del self._streams[limit]
        except TimeoutError:
            if limit.expired():
                raise Unauthorized("The token has expired or been revoked.") from None
            raise

    def ticket(self) -> str:
        """Make the secret for the console's sign-in link. It lasts an hour, or until `redeem`."""
        ticket = replace(self.first, id=_TICKET, expires_at=datetime.now(UTC) + timedelta(hours=1))
        secret = new_secret()
        self._by_digest[_digest(secret.encode())] = ticket
        return secret

    async def redeem(self, ticket: Caller) -> Token:
        """Trade a sign-in ticket for an admin's token, and end the ticket."""
        if ticket.id != _TICKET:
            raise Conflict("This token is no sign-in ticket. Use it as it is.")
        self._by_digest = {key: t for key, t in self._by_digest.items() if t.id != _TICKET}
        return await self.create(ticket.workspace, Role.ADMIN, _OPERATOR, _SIGNED_IN_SECONDS)

    async def add_workspace(self, name: str) -> None:
        if name in self.workspaces:
            raise Conflict(f"There is a workspace {name!r} already.")
        await self._database.write(workspaces.insert().prefix_with("OR IGNORE").values(name=name))
        self.workspaces.add(name)

    def listed(self, workspace: str) -> list[Token]:
        """Return the tokens that people have made in a workspace."""
        made = (t for t in self._by_digest.values() if t.id not in (FIRST_TOKEN, _TICKET))
        return [token for token in made if token.workspace == workspace]

    async def create(
        self, workspace: str, role: Role, member: str | None, seconds: float | None
    ) -> Token:
        """Make a token. Only the one that is returned has the secret."""
        id, secret, now = secrets.token_hex(6), new_secret(), datetime.now(UTC)
        expiry = now + timedelta(seconds=seconds) if seconds else None
        token = Caller(id, workspace, member or f"{role}-{id}", role, now, expiry)
        digest = _digest(secret.encode())
        row = vars(token) | {"digest": digest}
        await self._database.transact(lambda db: db.execute(table.insert(), row))
        self._by_digest[digest] = token
        return replace(token, secret=secret)

    async def revoke(self, workspace: str, name: str) -> None:
        """Revoke the token with this id, or all tokens of the member with this name."""
        if not (ids := {t.id for t in self.listed(workspace) if name in (t.id, t.member)}):
            raise NotFound(f"There is no token or member {name!r}.")
        self._by_digest = {key: t for key, t in self._by_digest.items() if t.id not in ids}
        await self._database.write_urgently(table.delete().where(table.c.id.in_(ids)))
        for limit, id in self._streams.items():
            if id in ids and not limit.expired():
                limit.reschedule(0)
