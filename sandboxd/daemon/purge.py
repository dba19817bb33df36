"""`sandboxd purge`: removes all that a daemon made."""

import shutil
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

from sandboxd.config.settings import DaemonSettings
from sandboxd.errors import NotFound
from sandboxd.host import engine
from sandboxd.protocol import discovery
from sandboxd.storage.database import DATABASE, Database

from . import identity
from . import state as state_directory

# By name, as the state directory may have been given to hold other things too.
_MADE = "blobs content guest links outputs sources sandboxd.db* agent.db* token url lock"


async def purge(settings: DaemonSettings, confirm: Callable[[str], object]) -> list[str]:
    """Return the names of what was removed from the engine."""
    if not ((state := settings.state) / DATABASE).exists():
        raise NotFound(f"No daemon has had its state in {state}.")
    with state_directory.claim(state):
        docker = engine.connect()
        with closing(Database(state / DATABASE)) as database:
            who = await identity.establish(database, docker, identity.place_of(settings, docker))
        runtime = who.runtime(docker)
        found = sorted(await runtime.survey())
        confirm(f"Delete {len(found)} sandboxes with their files, and all records in {state}?")
        for id in found:  # A project's files, whose id starts with "project", come last.
            await runtime.remove(id)
        _remove_files(state)
    return [runtime.container_name(id) for id in found]


def _remove_files(state: Path) -> None:
    for path in [path for pattern in _MADE.split() for path in state.glob(pattern)]:
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    if discovery.latest_state().resolve() == state:
        discovery.latest_state().unlink()
    with suppress(OSError):  # It has the operator's policies or templates.
        state.rmdir()
