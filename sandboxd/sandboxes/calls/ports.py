"""Connections to servers inside a sandbox, and the expiring links that lead to them."""

import asyncio
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from sandboxd.errors import NotFound, TooMany
from sandboxd.protocol.records import Preview
from sandboxd.sandboxes.lifecycle.sandbox import Sandbox
from sandboxd.sandboxes.link.channel import Channel
from sandboxd.storage.database import Database
from sandboxd.storage.tables import previews as table

MAX_LINKS = 100


@asynccontextmanager
async def connect(sandbox: Sandbox, port: int) -> AsyncIterator[Channel]:
    """Connect to a server in the sandbox, which stays awake within the block."""
    async with sandbox.use() as link, link.call("connect", port=port) as call:
        await anext(call.frames(), None)
        yield call.channel


@dataclass(frozen=True)
class PreviewLink:
    secret: str
    sandbox: str
    port: int
    expires_at: datetime

    @property
    def seconds_left(self) -> float:
        return (self.expires_at - datetime.now(UTC)).total_seconds()


class PreviewLinks:
    """The preview links of all sandboxes. They are kept in memory and in the database."""

    def __init__(self, database: Database, url: str) -> None:
        """`url` is that of every link, with `*` where the link's secret goes."""
        self._database, self.url = database, url
        self._links: dict[str, PreviewLink] = {}

    async def load(self) -> None:
        rows = await self._database.read(table.select())
        self._links = {row.secret: PreviewLink(**row._mapping) for row in rows}

    def find(self, secret: str) -> PreviewLink | None:
        link = self._links.get(secret)
        return link if link and link.seconds_left > 0 else None

    def describe(self, link: PreviewLink) -> Preview:
        return Preview(self.url.replace("*", link.secret), link.port, link.expires_at)

    async def wait_for_end(self, secret: str) -> None:
        """Return once a link has expired, or within a second of its being revoked."""
        while link := self.find(secret):  # noqa: ASYNC110
            await asyncio.sleep(min(1, link.seconds_left))

    def of(self, sandbox: Sandbox) -> list[PreviewLink]:
        links = self._links.values()
        return [link for link in links if link.sandbox == sandbox.id and link.seconds_left > 0]

    async def make(self, sandbox: Sandbox, port: int, seconds: float) -> PreviewLink:
        if len(self.of(sandbox)) >= MAX_LINKS:
            raise TooMany(f"This sandbox has {MAX_LINKS} preview links. Revoke some.")
        now = datetime.now(UTC)
        expiry = now + timedelta(seconds=seconds)
        link = PreviewLink(secrets.token_hex(16), sandbox.id, port, expiry)
        delete_expired = table.delete().where(table.c.expires_at < now)
        await self._database.write(delete_expired, table.insert().values(vars(link)))
        self._links = {key: old for key, old in self._links.items() if old.expires_at >= now}
        self._links[link.secret] = link
        return link

    async def revoke(self, sandbox: Sandbox, port: int) -> None:
        if not (gone := [link.secret for link in self.of(sandbox) if link.port == port]):
            raise NotFound(f"The sandbox {sandbox.thread!r} has no preview link for port {port}.")
        for secret in gone:
            self._links.pop(secret, None)
        await self._database.write_urgently(table.delete().where(table.c.secret.in_(gone)))
