"""Sends the state of a daemon that is serving, as a tar stream for backup/directory.py."""

import asyncio
import json
import os
import sqlite3
import tempfile
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

from sandboxd.config.files import is_toml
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
    def __init__(
        self, settings: DaemonSettings, database: Database, content: ContentStore, daemon_id: str
    ) -> None:
        self._settings, self._database, self._content = settings, database, content
        self.daemon_id = daemon_id

    async def require_successor(self, daemon_id: str, records: str) -> None:
        """That a backup of this state can replace the one with these names, and lose nothing."""
        if daemon_id != self.daemon_id:
            raise Conflict("That directory holds the backup of another daemon. Use a new one.")
        if not await self._database.read(tables.backups.select().filter_by(records=records)):
            raise Conflict(
                "That backup is newer than this daemon's state, and may hold work that the daemon"
                " lacks. Use a new directory."
            )

    async def stream(self, has_packs: set[str]) -> AsyncGenerator[bytes]:
        """The records in a directory of their own, the packs that the backup lacks, a manifest."""
        now = datetime.now(UTC)
        records = f"{RECORDS_PREFIX}{now:%Y%m%dT%H%M%S.%f}"
        await self._database.write(tables.backups.insert().values(records=records))
        async with self._content.collector.lock:  # All that the records name must stay.
            with tempfile.TemporaryDirectory(dir=self._content.packs.incoming) as scratch:
                files = await asyncio.to_thread(self._copy_records, Path(scratch))
                packs = await asyncio.to_thread(_packs_in, files[f"{DIRECTORY}/{INDEX}"])
                for name, path in files.items():
                    async for piece in _file_member(f"{records}/{name}", path):
                        yield piece
                digests = await asyncio.to_thread(_digests_of, files)
            for name in packs.keys() - has_packs:
                # One that is lost here is missed by the backup's check, which names it.
                if (path := self._content.packs.path(name)).exists():
                    async for piece in _file_member(str(path_in(Path(), name)), path):
                        yield piece
        manifest = {"format": FORMAT, "daemon": self.daemon_id, "taken_at": now.isoformat()}
        listing = {"records": records, "files": digests, "packs": packs}
        yield tar.member(f"{records}/{MANIFEST}", json.dumps(manifest | listing).encode())
        yield tar.END

    def _copy_records(self, scratch: Path) -> dict[str, Path]:
        """By their names in a state directory."""
        state, settings = self._settings.state, self._settings
        # In this order, whatever one database names is in those that are copied after it.
        others = [path.name for path in state.glob("*.db") if path.name != DATABASE]
        databases = [*others, DATABASE, f"{DIRECTORY}/{INDEX}"]
        plain = {discovery.TOKEN: state / discovery.TOKEN}
        plain |= _toml_files(settings.policy_directory, "policies")
        plain |= _toml_files(settings.policy_directory / "bundles", "policies/bundles")
        plain |= _toml_files(settings.template_directory, "templates")
        copies = {name: scratch / str(n) for n, name in enumerate([*databases, *plain])}
        for name in databases:
            _copy_database(state / name, copies[name])
        for name, path in plain.items():
            copies[name].write_bytes(path.read_bytes())
        return copies


def _toml_files(directory: Path, name: str) -> Iterator[tuple[str, Path]]:
    for path in filter(is_toml, directory.glob("*")):
        yield f"{name}/{path.name}", path


def _copy_database(path: Path, copy: Path) -> None:
    """As it is at one instant. Those who write to it do not wait."""
    with closing(sqlite3.connect(path)) as database:
        try:
            database.execute("VACUUM INTO ?", (str(copy),))
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_FULL:
                raise DiskFull from None
            raise


def _packs_in(index: Path) -> dict[str, int]:
    query = "SELECT name, size FROM packs WHERE EXISTS (SELECT 1 FROM blobs WHERE pack = packs.id)"
    with closing(sqlite3.connect(index)) as database:
        return dict(database.execute(query))


def _digests_of(files: dict[str, Path]) -> dict[str, str]:
    return {name: digest_of(path) for name, path in files.items()}


async def _file_member(name: str, path: Path) -> AsyncIterator[bytes]:
    with open_regular(str(path)) as file:
        size = os.fstat(file.fileno()).st_size
        yield tar.header(name, size)
        pieces = chunks(file, size)
        while piece := await asyncio.to_thread(next, pieces, b""):
            yield piece
    yield tar.padding(size)
