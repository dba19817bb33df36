"""A backup's directory.

`packs/` has the content, which never changes, so each backup adds only the new packs.
`records-TIME/` has the databases, the first admin token, the policies and the templates.
`backup.json` names the records and packs that make the backup. It is replaced last, so a backup
that is cut off leaves the one before.
"""

import fcntl
import hashlib
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field, ValidationError

from sandboxd.errors import Conflict, Invalid
from sandboxd.storage.content.packs import path_in, sync
from sandboxd.transfer.archive import unpack
from sandboxd.transfer.disk import descriptor

FORMAT = 1
MANIFEST, RECORDS_PREFIX = "backup.json", "records-"
_RECORDS_GLOB = f"{RECORDS_PREFIX}????????T??????.??????"
_PACK_OR_PART = re.compile(r"[0-9a-f]{64}|\.sandboxd-.*")

Digest = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
RelativePath = Annotated[str, Field(pattern=r"^[^./][^/]*(/[^./][^/]*)*$")]


class BackupManifest(BaseModel):
    """The content of `backup.json`."""

    format: int
    daemon: str
    """The id of the daemon that was backed up."""
    taken_at: datetime
    records: RelativePath
    """The name of this backup's `records-TIME` directory."""
    files: dict[RelativePath, Digest]
    """The SHA-256 of each file in that directory."""
    packs: dict[Digest, int]
    """The size of each pack, by its name."""


def digest_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def is_whole(path: Path, digest: str) -> bool:
    """Return whether the file exists and has this SHA-256."""
    return path.is_file() and digest_of(path) == digest


def read_manifest(directory: Path) -> BackupManifest | None:
    """Return the directory's manifest, or None if it has none."""
    try:
        manifest = BackupManifest.model_validate_json((path := directory / MANIFEST).read_bytes())
    except FileNotFoundError:
        return None
    except ValidationError:
        raise Invalid(f"{path} is damaged, or a newer sandboxd wrote it.") from None
    if manifest.format != FORMAT:
        raise Conflict(f"{path} has format {manifest.format}. A newer sandboxd wrote it.")
    return manifest


@contextmanager
def locked(directory: Path) -> Iterator[None]:
    """Keep other backups and restores out of the directory during the block."""
    with descriptor(directory, os.O_DIRECTORY) as fd:
        try:
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Conflict(f"Another backup or restore is using {directory}.") from None
        yield


class Backup:
    """The backup in a directory, which a newer one can replace. Use it within `locked`."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self.manifest = read_manifest(directory)
        ours = {*self._records(), directory / "packs", directory / "lost+found"}
        if not self.manifest and set(directory.iterdir()) - ours:
            raise Conflict(f"{directory} holds other files. Give a backup a directory of its own.")
        directory.chmod(0o700)  # A backup has everyone's files, and the first admin token.

    def whole_packs(self) -> set[str]:
        """Read all packs and return the names of the whole ones, so the rest are fetched again."""
        return {p.name for p in self._directory.glob("packs/??/[!.]*") if _sync_if_whole(p, p.name)}

    def replace(self, stream: Iterator[bytes], had: set[str]) -> tuple[BackupManifest, list[str]]:
        """Replace the backup by what the daemon sends. `had` are the packs that it leaves out.

        Returns the new manifest, and the names of the packs that the daemon could not send whole.
        """
        self._remove_records(but=self.manifest.records if self.manifest else None)
        earlier = self._records()
        unpack(stream, str(self._directory))
        [records] = self._records() - earlier
        manifest = read_manifest(records)
        files = manifest.files if manifest else {}
        if not manifest or not all(_sync_if_whole(records / name, files[name]) for name in files):
            raise Conflict("The daemon's records arrived damaged. The earlier backup stays.")
        new = {name: path_in(self._directory, name) for name in manifest.packs.keys() - had}
        damaged = [name for name, path in new.items() if not _sync_if_whole(path, name)]
        for path in (records / MANIFEST, *self._directory.glob("**/")):
            sync(path)
        (records / MANIFEST).replace(self._directory / MANIFEST)
        sync(self._directory)

        self.manifest = manifest
        self._remove_records(but=manifest.records)
        for path in self._directory.glob("packs/??/*"):
            if path.name not in manifest.packs and _PACK_OR_PART.fullmatch(path.name):
                path.unlink()
        return manifest, damaged

    def _records(self) -> set[Path]:
        """Return every `records-TIME` directory, also those of backups that were cut off."""
        return set(self._directory.glob(_RECORDS_GLOB))

    def _remove_records(self, but: str | None) -> None:
        for path in self._records():
            if path.name != but:
                shutil.rmtree(path)


def _sync_if_whole(path: Path, digest: str) -> bool:
    """Return whether the file has this SHA-256. If it has, it is on disk when this returns."""
    if whole := is_whole(path, digest):
        sync(path)
    return whole
