"""What an operator does for a daemon as a whole: backups, and sandboxes without a record."""

import json
from collections.abc import AsyncIterator, Iterable

from sandboxd.protocol.records import SandboxInfo, Saved, Stray

from .daemon_api import ClientPart, server_events
from .decoding import record


class AsyncHost(ClientPart):
    """What an operator does for the daemon as a whole, as `client.host`.

    `sandboxd backup` uses the calls about backups. The calls about strays take an admin of the
    `default` workspace.
    """

    async def save_all(self) -> AsyncIterator[Saved]:
        """Take a full checkpoint of every sandbox and save every project, yielding how each went.

        An admin of the `default` workspace saves all workspaces. Any other token saves its own.
        """
        async with self._api.stream("POST", "/v1/backup/checkpoints") as pieces:
            async for event in server_events(pieces):
                if "data" in event:
                    yield record(Saved, json.loads(event["data"]))

    async def check_backup(self, daemon: str | None, records: str | None) -> None:
        """Check that this token may make a backup, and that it may replace an existing one.

        Args:
            daemon: The daemon's id in the existing backup's manifest, or None if there is no
                backup.
            records: The name of the backup's directory of records, from the same manifest.

        Raises:
            Forbidden: The token is not the daemon's first.
            Conflict: The backup is of another daemon, or is newer than this daemon's state.
        """
        await self._api.call("GET", "/v1/backup", query={"daemon": daemon, "records": records})

    def state(self, has_packs: Iterable[str]) -> AsyncIterator[bytes]:
        """Yield the daemon's state as a tar archive, in pieces.

        Args:
            has_packs: The names of the packs (files of stored content) to leave out, because the
                backup has them already.

        Raises:
            Forbidden: The token is not the daemon's first.
        """
        return self._api.pieces("POST", "/v1/backup", body="\n".join(has_packs).encode())

    async def strays(self) -> list[Stray]:
        """Return the sandboxes and projects that this daemon made but has no record of."""
        return await self._api.items(Stray, "/v1/strays")

    async def adopt(self, id: str, thread: str) -> SandboxInfo:
        """Make a stray a sandbox of this workspace, with the policy `offline`, and return it.

        Args:
            id: The stray's id.
            thread: The id to give the sandbox.

        Raises:
            NotFound: There is no such stray.
            Conflict: There is a sandbox with that id already.
            Invalid: The stray is a project's files, not a sandbox.
        """
        path = self._route("strays", id, "adopt")
        return await self._api.get(SandboxInfo, "POST", path, document={"thread": thread})

    async def remove_stray(self, id: str) -> None:
        """Delete a stray with its files.

        Args:
            id: The stray's id.

        Raises:
            NotFound: There is no such stray.
        """
        await self._api.call("DELETE", self._route("strays", id))
