"""`sandboxd restore`: makes a new state directory from a backup."""

import json
import shutil
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from sqlalchemy import Connection, func, select

from sandboxd.config.files import list_directory
from sandboxd.errors import Conflict, Invalid, NotFound
from sandboxd.storage import tables
from sandboxd.storage.content import index
from sandboxd.storage.content.packs import path_in, sync
from sandboxd.storage.content.store import DIRECTORY, INDEX
from sandboxd.storage.database import DATABASE, Database

from .directory import MANIFEST, BackupManifest, is_whole, locked, read_manifest


@dataclass(frozen=True)
class Restored:
    """What a restore brought back, and what it found damaged."""

    taken_at: datetime
    threads: int
    damaged_packs: list[str]
    damaged_threads: list[str]
    """Each workspace/thread whose checkpoints or project have content in a damaged pack."""


async def restore(backup: Path, state: Path) -> Restored:
    """Fill the empty directory `state` from a backup. If that fails, it is left empty."""
    with locked(backup):
        manifest = _check(backup, state)
        try:
            damaged = _copy(backup, manifest, state)
            return await _finish(state, manifest, damaged)
        except BaseException:
            for path in _contents(state):
                if path.is_dir():
                    shutil.rmtree(path)
                else:
                    path.unlink()
            raise


def _contents(state: Path) -> list[Path]:
    """Return what is in the directory, except the `lost+found` of a fresh file system."""
    return [path for path in list_directory(state) if path.name != "lost+found"]


def _check(backup: Path, state: Path) -> BackupManifest:
    """Return the backup's manifest, after checking its records and that `state` is empty."""
    if not (manifest := read_manifest(backup)):
        raise NotFound(f"{backup} holds no backup: it has no {MANIFEST}.")
    if _contents(state):
        raise Conflict(f"{state} is not empty. Restore into a new directory.")
    for name, digest in manifest.files.items():
        if not is_whole(path := backup / manifest.records / name, digest):
            raise Invalid(f"The backup cannot be restored: {path} is missing or damaged.")
    return manifest


def _unfinished(state: Path) -> Path:
    """Return the database's path during a restore, where no daemon serves it with its old id."""
    return state / f"{DATABASE}-unfinished"


def _copy(backup: Path, manifest: BackupManifest, state: Path) -> list[str]:
    """Copy the backup, and return the packs that are missing or damaged. Those are copied too."""
    state.mkdir(parents=True, exist_ok=True)
    state.chmod(0o700)
    copies = {backup / manifest.records / name: state / name for name in manifest.files}
    copies[backup / manifest.records / DATABASE] = _unfinished(state)
    copies |= {path_in(backup, name): path_in(state / DIRECTORY, name) for name in manifest.packs}
    for original, copy in copies.items():
        if original.exists():
            copy.parent.mkdir(parents=True, exist_ok=True)
            sync(shutil.copyfile(original, copy))
    return [name for name in manifest.packs if not is_whole(path_in(state / DIRECTORY, name), name)]


async def _finish(state: Path, manifest: BackupManifest, damaged: list[str]) -> Restored:
    """Give the copied state a new daemon id, and find the threads that have lost content."""
    with closing(Database(state / DIRECTORY / INDEX, "sandboxd.storage.content")) as content:
        lost = await content.transact(index.blobs_in, damaged)
    with closing(Database(_unfinished(state))) as database:
        await database.write(tables.new_identity())
        threads = len(await database.read(select(tables.sandboxes.c.id)))
        damaged_threads = await database.transact(_threads_with, lost)
    _publish(state)
    return Restored(manifest.taken_at, threads, damaged, damaged_threads)


def _publish(state: Path) -> None:
    """Put the database where a daemon finds it, and wait until all names are on disk."""
    _unfinished(state).rename(state / DATABASE)
    for directory in state.glob("**/"):
        sync(directory)


def _threads_with(db: Connection, digests: list[str]) -> list[str]:
    """Return each workspace/thread whose checkpoints or project have one of these blobs."""
    sandboxes, own, shared = tables.sandboxes, tables.entries, tables.project_entries
    lost = select(func.json_each(json.dumps(digests)).table_valued("value"))
    is_own = sandboxes.c.id.in_(select(own.c.sandbox).where(own.c.digest.in_(lost)))
    is_shared = sandboxes.c.project.in_(select(shared.c.project).where(shared.c.digest.in_(lost)))
    rows = db.execute(select(sandboxes).where(is_own | is_shared))
    return sorted(f"{row.workspace}/{row.thread}" for row in rows)
