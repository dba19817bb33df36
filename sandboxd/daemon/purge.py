"""`sandboxd purge`: removes all that a daemon made."""

import shutil
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

from sandboxd.config.settings import DaemonSettings
from sandboxd.errors import NotFound
from sandboxd.host import engine
from sandboxd.protocol import discovery
from sandboxd.runtime.docker.inventory import Inventory
from sandboxd.sandboxes.lifecycle.directory import PROJECT_PREFIX
from sandboxd.storage import tables
from sandboxd.storage.content.store import DIRECTORY, INDEX
from sandboxd.storage.database import DATABASE, Database

from . import identity
from . import state as state_directory

_MADE = "blobs guest links outputs sources sandboxd.db* agent.db* token url lock"
"""What a daemon makes in the state directory. That may hold the operator's own files too."""


async def purge(settings: DaemonSettings, confirm: Callable[[str], object]) -> list[str]:
    """Remove a stopped daemon's sandboxes and state, and return the containers' names."""
    if not ((state := settings.state) / DATABASE).exists():
        raise NotFound(f"No daemon has had its state in {state}.")
    with state_directory.claim(state):
        docker = engine.connect()
        with closing(Database(state / DATABASE)) as database:
            who = await identity.establish(database, docker, identity.place_of(settings, docker))
            recorded = {row.id for row in await database.read(tables.sandboxes.select())}
        inventory = Inventory(docker, who.id, who.first_id)
        found = sorted(await inventory.survey())
        # A restored sandbox has no container until its first use, but it has files to lose.
        count = len(recorded.union(id for id in found if not id.startswith(PROJECT_PREFIX)))
        confirm(f"Delete {count} sandboxes with their files, and all records in {state}?")
        for id in found:  # A project's files, whose id starts with "project", come last.
            await inventory.remove(id)
        _remove_files(state)
    return [inventory.container_name(id) for id in found]


def _remove_files(state: Path) -> None:
    if (state / DIRECTORY / INDEX).exists():  # In format 1, that name can be the operator's own.
        shutil.rmtree(state / DIRECTORY)
    for path in [path for pattern in _MADE.split() for path in state.glob(pattern)]:
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()
    if discovery.latest_state().resolve() == state:
        discovery.latest_state().unlink()
    with suppress(OSError):  # It has the operator's policies or templates.
        state.rmdir()
