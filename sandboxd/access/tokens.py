"""Who is calling, and in which workspace. Tokens are stored hashed."""

import asyncio
import hashlib
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import ContextVar
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Any

from sandboxd.errors import Conflict, Forbidden, NotFound, Unauthorized
from sandboxd.protocol.records import Role, Token
from sandboxd.storage.database import Database
from sandboxd.storage.tables import tokens as table
from sandboxd.storage.tables import workspaces

DEFAULT = "default"
_FIRST, _TICKET = "first", "ticket"
_SIGNED_IN_SECONDS = 30 * 86400
_RANKS = {role: rank for rank, role in enumerate(Role)}

caller: ContextVar[Token] = ContextVar("caller")
"""The token of the request that is being served."""


def workspace() -> str:
    """The caller's. Whatever looks a record up by a caller's name for it does so within this."""
    return caller.get().workspace


def member() -> str:
    return caller.get().member


def has(role: Role) -> bool:
    return _RANKS[caller.get().role] >= _RANKS[role]


def require(role: Role) -> None:
    if not has(role):
        raise Forbidden(f"This takes the role {role}, and the token has {caller.get().role}.")


def is_host_admin() -> bool:
    return has(Role.ADMIN) and (caller.get().id == _FIRST or workspace() == DEFAULT)


def require_host_admin(what: str) -> None:
    """For what reaches beyond one workspace."""
    require(Role.ADMIN)
    if not is_host_admin():
        raise Forbidden(f"Only an admin of the {DEFAULT} workspace can {what}.")


def require_first(does: str = "administers workspaces") -> None:
    if caller.get().id != _FIRST:
        raise Forbidden(f"Only the daemon's first token {does}.")


def new_secret() -> str:
    return f"sbx_{secrets.token_urlsafe(32)}"


def _digest(secret: bytes) -> str:
    return hashlib.sha256(secret).hexdigest()


def _seconds_left(token: Token) -> float | None:
    return (token.expires_at - datetime.now(UTC)).total_seconds() if token.expires_at else None


class Tokens:
    def __init__(self, database: Database, first_secret: str) -> None:
        self._database = database
        self.first = Token(_FIRST, DEFAULT, "operator", Role.ADMIN, datetime.now(UTC), None)
        self._by_digest = {_digest(first_secret.encode()): self.first}
        self._streams: dict[asyncio.Timeout, str] = {}
        self.workspaces = {DEFAULT}

    async def load(self) -> None:
        self.workspaces |= {row.name for row in await self._database.read(workspaces.select())}
        for row in await self._database.read(table.select()):
            values: dict[str, Any] = {**row._mapping, "role": Role(row.role)}
            digest = values.pop("digest")
            self._by_digest[digest] = Token(**values)

    def identify(self, secret: bytes, chosen: str | None) -> Token:
        """Only the first token can choose its workspace."""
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
        """Cancels the block when the token expires or is revoked."""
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
        """A secret that can be printed: it is good for an hour, and for one `redeem`."""
        expiry = datetime.now(UTC) + timedelta(hours=1)
        secret = new_secret()
        self._by_digest[_digest(secret.encode())] = replace(
            self.first, id=_TICKET, expires_at=expiry
        )
        return secret

    async def redeem(self) -> Token:
        if caller.get().id != _TICKET:
            raise Conflict("This token is no sign-in ticket. Use it as it is.")
        self._by_digest = {key: t for key, t in self._by_digest.items() if t.id != _TICKET}
        return await self.create(Role.ADMIN, self.first.member, _SIGNED_IN_SECONDS)

    async def add_workspace(self, name: str) -> None:
        if name in self.workspaces:
            raise Conflict(f"There is a workspace {name!r} already.")
        await self._database.write(workspaces.insert().prefix_with("OR IGNORE").values(name=name))
        self.workspaces.add(name)

    def all(self) -> list[Token]:
        return [
            t
            for t in self._by_digest.values()
            if t.workspace == workspace() and t.id not in (_FIRST, _TICKET)
        ]

    async def create(self, role: Role, member: str | None, seconds: float | None) -> Token:
        id, secret, now = secrets.token_hex(6), new_secret(), datetime.now(UTC)
        expiry = now + timedelta(seconds=seconds) if seconds else None
        token = Token(id, workspace(), member or f"{role}-{id}", role, now, expiry)
        digest = _digest(secret.encode())
        await self._database.transact(
            lambda db: db.execute(table.insert(), vars(token) | {"digest": digest})
        )
        self._by_digest[digest] = token
        return replace(token, secret=secret)

    async def revoke(self, name: str) -> None:
        """By a token's id, or all of a member's."""
        if not (ids := {token.id for token in self.all() if name in (token.id, token.member)}):
            raise NotFound(f"There is no token or member {name!r}.")
        self._by_digest = {key: t for key, t in self._by_digest.items() if t.id not in ids}
        await self._database.write_urgently(table.delete().where(table.c.id.in_(ids)))
        for limit, id in self._streams.items():
            if id in ids and not limit.expired():
                limit.reschedule(0)
