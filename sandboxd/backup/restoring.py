"""`sandboxd restore`: makes a new state directory from a backup."""

import shutil
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from sqlalchemy import Connection, select

from sandboxd.errors import Conflict, Invalid, NotFound
from sandboxd.storage import tables
from sandboxd.storage.content import index
from sandboxd.storage.content.packs import path_in, sync
from sandboxd.storage.content.store import DIRECTORY, INDEX
from sandboxd.storage.database import DATABASE, Database

from .directory import MANIFEST, Manifest, is_whole, locked, read_manifest


@dataclass(frozen=True)
class Restored:
    taken_at: datetime
    threads: int
    damaged_packs: list[str]
    damaged_threads: list[str]
    """Those whose checkpoints or project have content in such a pack, as workspace/thread."""


async def restore(backup: Path, state: Path) -> Restored:
    with locked(backup):
        manifest = _check(backup, state)
        try:
            damaged = _copy(backup, manifest, state)
            return await _finish(state, manifest, damaged)
        except BaseException:
            for path in _contents(state):
                shutil.rmtree(path) if path.is_dir() else path.unlink()
            raise


def _contents(state: Path) -> list[Path]:
    return [path for path in state.glob("*") if path.name != "lost+found"]


def _check(backup: Path, state: Path) -> Manifest:
    if not (manifest := read_manifest(backup)):
        raise NotFound(f"{backup} holds no backup: it has no {MANIFEST}.")
    if _contents(state):
        raise Conflict(f"{state} is not empty. Restore into a new directory.")
    for name, digest in manifest.files.items():
        if not is_whole(path := backup / manifest.records / name, digest):
            raise Invalid(f"The backup cannot be restored: {path} is missing or damaged.")
    return manifest


def _unfinished(state: Path) -> Path:
    """The database's name until all else is done, as it must not be served with its old id."""
    return state / f"{DATABASE}-unfinished"


def _copy(backup: Path, manifest: Manifest, state: Path) -> list[str]:
    """Return the packs that are missing or damaged. What is left of them is copied too."""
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


async def _finish(state: Path, manifest: Manifest, damaged: list[str]) -> Restored:
    with closing(Database(state / DIRECTORY / INDEX, "sandboxd.storage.content")) as content:
        lost = await content.transact(lambda db: index.blobs_in(db, damaged))
    with closing(Database(_unfinished(state))) as database:
        await database.write(tables.new_identity())
        threads = len(await database.read(select(tables.sandboxes.c.id)))
        hurt = await database.transact(lambda db: _threads_with(db, lost))
    _publish(state)
    return Restored(manifest.taken_at, threads, damaged, hurt)


def _publish(state: Path) -> None:
    _unfinished(state).rename(state / DATABASE)
    for directory in state.glob("**/"):
        sync(directory)


def _threads_with(db: Connection, digests: list[str]) -> list[str]:
    sandboxes, own, shared = tables.sandboxes, tables.entries, tables.project_entries
    found: set[str] = set()
    for start in range(0, len(digests), 1000):
        batch = digests[start : start + 1000]
        is_own = sandboxes.c.id.in_(select(own.c.sandbox).where(own.c.digest.in_(batch)))
        is_shared = sandboxes.c.project.in_(
            select(shared.c.project).where(shared.c.digest.in_(batch))
        )
        found |= {
            f"{row.workspace}/{row.thread}"
            for row in db.execute(select(sandboxes).where(is_own | is_shared))
        }
    return sorted(found)
