"""Finds, inspects and removes the containers and volumes that one daemon has in the engine."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from docker.errors import NotFound

from sandboxd.errors import EngineError
from sandboxd.protocol.layout import LINK_DIR, PROJECT
from sandboxd.runtime import Description, Status

from .engine import THREADS, Engine, engine_errors

T = TypeVar("T")

DAEMON_LABEL, SANDBOX_LABEL = "sandboxd.daemon", "sandboxd.sandbox"
TEMPLATE_LABEL = "sandboxd.template"
_STATUSES = {"running": Status.RUNNING, "paused": Status.FROZEN}


def mount_sources(container: dict[str, Any]) -> dict[str, str]:
    """Map each mount point of an inspected container to its volume or its path on the host."""
    return {mount["Target"]: mount["Source"] for mount in container["HostConfig"]["Mounts"]}


class Inventory:
    """The calls of `Runtime` that need no state directory. `sandboxd purge` uses them alone."""

    def __init__(self, engine: Engine, daemon_id: str, first_daemon_id: str) -> None:
        """The two ids differ in a copied or restored state, whose containers need other names."""
        self._api, self._daemon_id = engine.api, daemon_id
        self._prefix = "sandboxd-" if daemon_id == first_daemon_id else f"sandboxd-{daemon_id[:8]}-"
        self._threads = ThreadPoolExecutor(THREADS, thread_name_prefix="docker")

    async def _run(self, call: Callable[..., T], *args: Any, **kwargs: Any) -> T:
        """Make a blocking call of the `docker` library without holding up the event loop."""
        work = engine_errors()(partial(call, *args, **kwargs))
        return await asyncio.get_running_loop().run_in_executor(self._threads, work)

    async def _find(self, call: Callable[..., T], id: str, **kwargs: Any) -> T | None:
        """Make a call about this id's container or volume. Returns None if that is gone."""
        try:
            return await self._run(call, self.container_name(id), **kwargs)
        except EngineError as error:
            if isinstance(error.__cause__, NotFound):
                return None
            raise

    def container_name(self, id: str) -> str:
        """Return the container's name. The volume with its working files has the same one."""
        return self._prefix + id

    async def discard(self, id: str) -> None:
        await self._find(self._api.remove_container, id, force=True, v=True)

    async def remove(self, id: str) -> None:
        await self.discard(id)
        await self._find(self._api.remove_volume, id)

    async def status(self, id: str) -> Status:
        found = await self._find(self._api.inspect_container, id)
        return _STATUSES.get(found["State"]["Status"], Status.STOPPED) if found else Status.MISSING

    async def survey(self) -> dict[str, Status]:
        ours = {"label": f"{DAEMON_LABEL}={self._daemon_id}"}
        volumes = (await self._run(self._api.volumes, filters=ours))["Volumes"] or []
        containers = await self._run(self._api.containers, all=True, filters=ours)
        statuses = {volume["Labels"][SANDBOX_LABEL]: Status.MISSING for volume in volumes}
        for found in containers:
            statuses[found["Labels"][SANDBOX_LABEL]] = _STATUSES.get(found["State"], Status.STOPPED)
        return statuses

    async def has_files(self, id: str) -> bool:
        return await self._find(self._api.inspect_volume, id) is not None

    async def describe(self, id: str) -> Description | None:
        if not (container := await self._find(self._api.inspect_container, id)):
            volume = await self._find(self._api.inspect_volume, id)
            return Description(datetime.fromisoformat(volume["CreatedAt"])) if volume else None
        return Description(
            datetime.fromisoformat(container["Created"]),
            container["Config"]["Labels"].get(TEMPLATE_LABEL),
            mount_sources(container).get(PROJECT, "").removeprefix(self._prefix) or None,
            container["State"]["StartedAt"],
        )

    async def mounted_state(self) -> Path | None:
        """Return the state directory from which the containers mount their sockets, if any do."""
        for id in await self.survey():
            if container := await self._find(self._api.inspect_container, id):
                return Path(mount_sources(container)[LINK_DIR]).parent.parent
        return None
