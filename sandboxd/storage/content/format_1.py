"""Moves content into the store from where a state directory of format 1 kept it.

Each step can be cut off and begun again.
"""

import logging
import re
import shutil
from pathlib import Path

from sqlalchemy import inspect, text

from sandboxd.storage.database import Database
from sandboxd.transfer.disk import chunks, open_regular

from .store import ContentStore

log = logging.getLogger(__name__)

_BATCH = 500


async def move_files(content: ContentStore, holder: str, directory: Path) -> None:
    """Move the files that are named by their digest. Whatever else is in the directory stays."""
    if not directory.exists():  # noqa: ASYNC240
        return
    log.info("Moving %s into the content store", directory)
    shutil.rmtree(directory / "incoming", ignore_errors=True)
    for path in _stored_in(directory):
        with content.intake(holder) as intake, open_regular(str(path)) as file:
            digest, _ = await intake.add(chunks(file))
            await intake.flush()
        if digest == path.name:
            path.unlink()
        else:
            log.warning("%s is damaged, and stays where it is.", path)
    _remove_empty(directory)


def _stored_in(directory: Path) -> list[Path]:
    return [path for path in directory.rglob("*") if re.fullmatch("[0-9a-f]{64}", path.name)]


def _remove_empty(directory: Path) -> None:
    for path in [*directory.glob("*/"), directory]:
        if path.is_dir() and not any(path.iterdir()):
            path.rmdir()


async def move_rows(content: ContentStore, holder: str, database: Database) -> None:
    """Move the small blobs, which format 1 kept in a table of the daemon's own database."""
    if not await database.transact(lambda db: inspect(db).has_table("blobs")):
        return
    page = f"FROM blobs WHERE rowid IN (SELECT rowid FROM blobs ORDER BY rowid LIMIT {_BATCH})"
    while rows := await database.read(text(f"SELECT data {page}")):
        with content.intake(holder) as intake:
            for row in rows:
                if row.data is not None:
                    await intake.add([row.data])
            await intake.flush()
        await database.write(text(f"DELETE {page}"))
    await database.write(text("DROP TABLE blobs"))
