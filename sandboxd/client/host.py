"""What an operator does for a daemon as a whole: backups, and sandboxes without a record."""

import json
from collections.abc import AsyncIterator, Iterable
from urllib.parse import quote

from sandboxd.protocol.records import SandboxInfo, Saved, Stray

from .session import Session, record, server_events


class AsyncHost:
    def __init__(self, session: Session) -> None:
        self._session = session

    async def save_all(self) -> AsyncIterator[Saved]:
        """Take a full checkpoint of every sandbox, and save every project. Tells how each fared."""
        async with self._session.stream("POST", "/v1/backup/checkpoints") as pieces:
            async for event in server_events(pieces):
                if "data" in event:
                    yield record(Saved, json.loads(event["data"]))

    async def check_backup(self, daemon: str | None, records: str | None) -> None:
        """For `sandboxd backup`: fails if it must not replace the backup with these names."""
        await self._session.call("GET", "/v1/backup", query={"daemon": daemon, "records": records})

    async def state(self, has_packs: Iterable[str]) -> AsyncIterator[bytes]:
        """For `sandboxd backup`: a tar stream of the state, without the packs that it has."""
        body = "\n".join(has_packs).encode()
        async with self._session.stream("POST", "/v1/backup", body=body) as pieces:
            async for piece in pieces:
                yield piece

    async def strays(self) -> list[Stray]:
        """Sandboxes and projects that this daemon made, but has no record of."""
        return await self._session.items(Stray, "/v1/strays")

    async def adopt(self, id: str, thread: str) -> SandboxInfo:
        """Make a stray the sandbox of a thread that has none. Its policy is `offline`."""
        path = f"/v1/strays/{quote(id, safe='')}/adopt"
        return await self._session.get(SandboxInfo, "POST", path, document={"thread": thread})

    async def remove_stray(self, id: str) -> None:
        await self._session.call("DELETE", f"/v1/strays/{quote(id, safe='')}")
