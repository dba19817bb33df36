"""Which containers and volumes are this daemon's.

The id labels them, and lives with the records, so a daemon that has lost those leaves them alone.
A copy of the state takes a new id, and so cannot touch what the original has in the same engine.
"""

import logging
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from sandboxd.config.settings import DaemonSettings
from sandboxd.runtime.docker.containers import DockerRuntime, Engine
from sandboxd.storage import tables
from sandboxd.storage.database import DATABASE, Database

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Identity:
    id: str
    origin: str
    """The id that the state had at first."""

    def runtime(self, engine: Engine) -> DockerRuntime:
        prefix = "sandboxd-" if self.id == self.origin else f"sandboxd-{self.id[:8]}-"
        return DockerRuntime(engine, self.id, prefix)


def place_of(settings: DaemonSettings, engine: Engine, volume_root: Path | None = None) -> Path:
    """Where the engine finds the state directory. That differs for a daemon in a container."""
    if not settings.state_volume:
        return settings.state
    inside = settings.state.relative_to(volume_root or settings.state)
    return engine.mountpoint(settings.state_volume) / inside


async def establish(database: Database, engine: Engine, place: Path) -> Identity:
    """`place` is from `place_of`."""
    [row] = await database.read(tables.daemon.select())
    identity = Identity(row.id, row.origin)
    before = Path(row.place) if row.place else await _place_of_containers(identity.runtime(engine))
    if before and before != place and _is_still_there(before, place, identity.id, engine):
        log.warning(
            "This state is a copy of the one in %s, whose sandboxes are left alone. Each thread"
            " here starts from its latest checkpoint.",
            before,
        )
        await database.write(tables.new_identity())
    if row.place != str(place):
        await database.write(tables.daemon.update().values(place=str(place)))
    [row] = await database.read(tables.daemon.select())
    return Identity(row.id, row.origin)


async def _place_of_containers(runtime: DockerRuntime) -> Path | None:
    """Format 1 did not record its place, but a container has its socket there."""
    for id in await runtime.survey():
        if (found := await runtime.describe(id)) and found.link:
            return found.link.parent.parent
    return None


def _is_still_there(before: Path, place: Path, id: str, engine: Engine) -> bool:
    """Whether the state has been copied from `before`, and not moved."""
    try:
        if not (before / DATABASE).exists():
            return engine.has_volume_at(before)  # A daemon in a container cannot look into that.
        if place.exists() and before.samefile(place):
            return False
        with closing(sqlite3.connect(f"{(before / DATABASE).as_uri()}?mode=ro", uri=True)) as other:
            return bool(other.execute("SELECT id FROM daemon").fetchone() == (id,))
    except (OSError, sqlite3.Error):  # It is another user's, for one. Leaving it alone is safe.
        return True
