"""Sends the state of a running daemon as a tar stream, which directory.py receives."""

import asyncio
import json
import os
import sqlite3
import tempfile
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

from sandboxd.config.files import list_directory, toml_files
from sandboxd.config.settings import DaemonSettings
from sandboxd.errors import Conflict, DiskFull
from sandboxd.protocol import discovery
from sandboxd.storage import tables
from sandboxd.storage.content.packs import path_in
from sandboxd.storage.content.store import DIRECTORY, INDEX, ContentStore
from sandboxd.storage.database import DATABASE, Database
from sandboxd.transfer import tar
from sandboxd.transfer.disk import chunks, open_regular

from .directory import FORMAT, MANIFEST, RECORDS_PREFIX, digest_of


class BackupSender:
    """The daemon's side of `sandboxd backup`."""

    def __init__(
        self, settings: DaemonSettings, database: Database, content: ContentStore, daemon_id: str
    ) -> None:
        self._settings, self._database, self._content = settings, database, content
        self.daemon_id = daemon_id

    async def require_successor(self, daemon_id: str, records: str) -> None:
        """Raise `Conflict` unless this state can replace an earlier backup and lose nothing.

        `daemon_id` and `records` are from the earlier backup's manifest.
        """
        if daemon_id != self.daemon_id:
            raise Conflict("That directory holds the backup of another daemon. Use a new one.")
        if not await self._database.read(tables.backups.select().filter_by(records=records)):
            raise Conflict(
                "That backup is newer than this daemon's state, and may hold work that the daemon"
                " lacks. Use a new directory."
            )

    async def stream(self, has_packs: set[str]) -> AsyncGenerator[bytes]:
        """Yield a tar stream of the records, the packs not in `has_packs`, and the manifest."""
        now = datetime.now(UTC)
        records = f"{RECORDS_PREFIX}{now:%Y%m%dT%H%M%S.%f}"
        await self._database.write(tables.backups.insert().values(records=records))
        async with self._content.collector.lock:  # No blob that the databases name may go.
            with tempfile.TemporaryDirectory(dir=self._content.packs.incoming) as scratch:
                files = await asyncio.to_thread(self._copy_records, Path(scratch))
                packs = await asyncio.to_thread(_packs_in, files[f"{DIRECTORY}/{INDEX}"])
                for name, path in files.items():
                    async for piece in _file_member(f"{records}/{name}", path):
                        yield piece
                digests = {name: await asyncio.to_thread(digest_of, files[name]) for name in files}
            for name in packs.keys() - has_packs:
                # If a pack is lost, the receiver finds that it is missing, and reports it.
                if (path := self._content.packs.path(name)).exists():
                    async for piece in _file_member(str(path_in(Path(), name)), path):
                        yield piece
        manifest = {"format": FORMAT, "daemon": self.daemon_id, "taken_at": now.isoformat()}
        listing = {"records": records, "files": digests, "packs": packs}
        yield tar.member(f"{records}/{MANIFEST}", json.dumps(manifest | listing).encode())
        yield tar.END

    def _copy_records(self, scratch: Path) -> dict[str, Path]:
        """Copy the databases, the first admin token, the policies and the templates to `scratch`.

        Returns the path of each copy, by the name that the file has in a state directory.
        """
        state = self._settings.state
        try:
            others = {path.name for path in list_directory(state) if path.suffix == ".db"}
            plain = {name: path.read_bytes() for name, path in self._plain_files().items()}
        except OSError as error:
            raise Conflict(f"Cannot back up {error.filename}: {error.strerror}.") from None
        # In this order, whatever one database refers to is in those that are copied after it.
        databases = [*(others - {DATABASE}), DATABASE, f"{DIRECTORY}/{INDEX}"]
        copies = {name: scratch / str(n) for n, name in enumerate([*databases, *plain])}
        for name in databases:
            _copy_database(state / name, copies[name])
        for name, content in plain.items():
            copies[name].write_bytes(content)
        return copies

    def _plain_files(self) -> dict[str, Path]:
        """Return the token, the policies and the templates, by their names in a state directory."""
        files = {discovery.TOKEN: self._settings.state / discovery.TOKEN}
        for name, directory in (
            ("policies", self._settings.policy_directory),
            ("policies/bundles", self._settings.policy_directory / "bundles"),
            ("templates", self._settings.template_directory),
        ):
            files |= {f"{name}/{path.name}": path for path in toml_files(directory)}
        return files


def _copy_database(path: Path, copy: Path) -> None:
    """Copy a database as it is at one instant, without making its writers wait."""
    with closing(sqlite3.connect(path)) as database:
        try:
            database.execute("VACUUM INTO ?", (str(copy),))
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_FULL:
                raise DiskFull from None
            raise


def _packs_in(index: Path) -> dict[str, int]:
    """Return the name and size of each pack in which this content index has a piece."""
    query = "SELECT name, size FROM packs WHERE EXISTS (SELECT 1 FROM blobs WHERE pack = packs.id)"
    with closing(sqlite3.connect(index)) as database:
        return dict(database.execute(query))


async def _file_member(name: str, path: Path) -> AsyncIterator[bytes]:
    """Yield the file as a member of a tar stream, under this name."""
    with open_regular(str(path)) as file:
        size = os.fstat(file.fileno()).st_size
        yield tar.header(name, size)
        pieces = chunks(file, size)
        while piece := await asyncio.to_thread(next, pieces, b""):
            yield piece
    yield tar.padding(size)
