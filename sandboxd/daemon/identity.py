"""Decides which containers and volumes in the engine are this daemon's.

They are labelled with the daemon's id. That is kept in the database, so a daemon that has lost its
records leaves them alone. A copy of the state takes a new id, so it cannot touch the original's.
"""

import logging
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from sandboxd.config.settings import DaemonSettings
from sandboxd.runtime.docker.engine import Engine
from sandboxd.runtime.docker.inventory import Inventory
from sandboxd.storage import tables
from sandboxd.storage.database import DATABASE, Database

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Identity:
    id: str
    first_id: str
    """The id that the state had at first, before any copying or restoring."""


def place_of(settings: DaemonSettings, engine: Engine, volume_root: Path | None = None) -> Path:
    """Return where the engine finds the state directory, which differs inside a container."""
    if not settings.state_volume:
        return settings.state
    inside = settings.state.relative_to(volume_root or settings.state)
    return engine.mountpoint(settings.state_volume) / inside


async def establish(database: Database, engine: Engine, place: Path) -> Identity:
    """Return the daemon's ids, with a new one if the state is a copy. See `place_of`."""
    [row] = await database.read(tables.daemon.select())
    if row.place:
        before: Path | None = Path(row.place)
    else:  # Format 1 did not record its place.
        before = await Inventory(engine, row.id, row.origin).mounted_state()
    if before and before != place and _is_still_there(before, place, row.id, engine):
        log.warning(
            "This state is a copy of the one in %s, whose sandboxes are left alone. Each sandbox"
            " here starts from its latest checkpoint.",
            before,
        )
        await database.write(tables.new_identity())
    if row.place != str(place):
        await database.write(tables.daemon.update().values(place=str(place)))
    [row] = await database.read(tables.daemon.select())
    return Identity(row.id, row.origin)


def _is_still_there(before: Path, place: Path, id: str, engine: Engine) -> bool:
    """Whether the state has been copied from `before`, and not moved."""
    try:
        if not (before / DATABASE).exists():
            return engine.has_volume_at(before)  # A daemon in a container cannot look into that.
        if place.exists() and before.samefile(place):
            return False
        with closing(sqlite3.connect(f"{(before / DATABASE).as_uri()}?mode=ro", uri=True)) as other:
            return bool(other.execute("SELECT id FROM daemon").fetchone() == (id,))
    except (OSError, sqlite3.Error):  # It may be another user's. Calling it a copy is safe.
        return True
