"""The `Runtime` on a Docker engine. That protocol documents each call."""

import asyncio
import io
import os
import re
import tarfile
from collections.abc import Callable
from contextlib import closing
from typing import Any

from docker.types import LogConfig, Mount, Ulimit

from sandboxd.config.templates import Template
from sandboxd.errors import EngineError
from sandboxd.protocol.layout import GUEST_DIR, HOME, LINK_DIR, OWNER_NOTE, PROJECT, UNUSED_MARK
from sandboxd.runtime import Check, OnConnection, Unstartable

from . import listing
from .engine import Engine
from .inventory import DAEMON_LABEL, SANDBOX_LABEL, TEMPLATE_LABEL, Inventory, mount_sources
from .mounts import Mounts
from .sockets import Listener

_NEW_LABEL = "sandboxd.new"
_LONGEST_NOTE = 200
_CPU_PERIOD = 100_000

_UNSTARTABLE = re.compile(
    r"task \w+: already exists|id already in use|start shim: .*file exists"
    r"|bind source path does not exist"
)
"""The errors of a container that will never start. Temporary errors have the same statuses.

An engine that stops while it starts a container leaves containerd with a task under that id. And
a container's mounts lead nowhere once the state directory has moved.
"""

_GUEST_PARENT = os.path.dirname(GUEST_DIR)
_BOOT = f"import sys; sys.path.append('{_GUEST_PARENT}'); from guest.main import main; main()"
_BOOT_CAPABILITIES = "CHOWN DAC_OVERRIDE NET_ADMIN NET_BIND_SERVICE SETGID SETPCAP SETUID"
"""What the guest needs to start. It gives these up before it runs a command."""
_ROOT_CAPABILITIES = f"{_BOOT_CAPABILITIES} FOWNER FSETID KILL"
"""The same, with what a package manager needs, for a template that allows root."""


class DockerRuntime(Inventory):
    """Gives each sandbox a container with no network, a volume, and a Unix socket of its own."""

    def __init__(self, engine: Engine, daemon_id: str, first_daemon_id: str, mounts: Mounts):
        """`first_daemon_id` is the id that the daemon had before any copying of its state."""
        super().__init__(engine, daemon_id, first_daemon_id)
        self._mounts = mounts
        self.guest_version = mounts.guest_version
        self._listings: dict[str, bytes] = {}
        self._listing = asyncio.Lock()

    def listen(self, id: str, on_connection: OnConnection, has_room: Check) -> Callable[[], None]:
        return Listener(self._mounts.link(id), on_connection, has_room).close

    def may_be_cut_off(self, id: str) -> bool:
        return self._mounts.link_was_replaced(id)

    def _volume(self, target: str, id: str) -> Mount:
        """Describe the mount of an id's working files. The engine makes the volume if it is new."""
        labels = {DAEMON_LABEL: self._daemon_id, SANDBOX_LABEL: id}
        return Mount(target, self.container_name(id), labels=labels)

    async def create(self, id: str, template: Template, is_new: bool) -> None:
        for_engine = self._mounts.for_engine
        mounts = [
            self._volume(HOME, id),
            Mount(GUEST_DIR, for_engine(self._mounts.guest), type="bind", read_only=True),
            Mount(LINK_DIR, for_engine(self._mounts.link(id)), type="bind", read_only=True),
        ]
        if template.project:
            mounts.append(self._volume(PROJECT, template.project))
        host_config = self._api.create_host_config(
            network_mode="none",
            mounts=mounts,
            cap_drop=["ALL"],
            cap_add=(_ROOT_CAPABILITIES if template.allow_root else _BOOT_CAPABILITIES).split(),
            security_opt=["no-new-privileges"],
            mem_limit=template.memory,
            memswap_limit=template.memory,
            shm_size=template.memory // 4,
            cpu_period=_CPU_PERIOD,
            cpu_quota=int(template.cpus * _CPU_PERIOD),
            pids_limit=template.processes,
            ulimits=[Ulimit(name="core", soft=0, hard=0)],
            log_config=LogConfig(type="json-file", config={"max-size": "1m"}),
            runtime=template.runtime,
            init=False,  # The guest must be PID 1.
        )
        labels = {DAEMON_LABEL: self._daemon_id, SANDBOX_LABEL: id}
        await self._run(
            self._api.create_container,
            template.image,
            name=self.container_name(id),
            labels=labels | {TEMPLATE_LABEL: template.name, _NEW_LABEL: str(is_new)},
            hostname="sandbox",
            user="0:0",
            working_dir="/",
            entrypoint=["python3", "-I", "-S", "-X", "utf8", "-c", _BOOT],
            command=[f"root={template.allow_root}", f"disk={template.disk:d}"],
            environment=template.env,
            stop_signal="SIGKILL",  # The guest ignores every other signal.
            healthcheck={"test": ["NONE"]},
            network_disabled=True,  # This skips the engine's network set-up, half of a start.
            use_config_proxy=False,  # The operator's proxy address may hold a password.
            host_config=host_config,
        )

    async def start(self, id: str) -> None:
        self._mounts.note_start(id)
        try:
            await self._run(self._api.start, self.container_name(id))
        except EngineError as error:
            if _UNSTARTABLE.search(str(error)):
                raise Unstartable(error) from None
            raise

    async def stop(self, id: str) -> None:
        await self._run(self._api.stop, self.container_name(id))

    async def freeze(self, id: str) -> None:
        await self._run(self._api.pause, self.container_name(id))

    async def thaw(self, id: str) -> None:
        await self._run(self._api.unpause, self.container_name(id))

    async def remove(self, id: str) -> None:
        await super().remove(id)
        self._mounts.remove_link(id)

    def remove_leftovers(self, is_needed: Callable[[str], bool]) -> None:
        for id in self._mounts.link_ids():
            if not is_needed(id):
                self._mounts.remove_link(id)

    async def list_image(self, id: str) -> bytes:
        container = await self._run(self._api.inspect_container, self.container_name(id))
        image, oci = container["Image"], container["HostConfig"]["Runtime"]
        async with self._listing:
            if image not in self._listings:
                self._listings[image] = await self._run(listing.list_files, self._api, image, oci)
        return self._listings[image]

    async def owner(self, id: str) -> str | None:
        if not await self._inspect_if_ours(id):
            return None
        note = await self._find(self._read_note, id, path=OWNER_NOTE) or b""
        return note.decode() if re.fullmatch(rb"[\w-]+/[\w.-]+", note) else None

    async def was_never_used(self, id: str) -> bool:
        container = await self._inspect_if_ours(id)
        if not container or container["Config"]["Labels"].get(_NEW_LABEL) != "True":
            return False
        if container["State"]["Status"] == "created":
            return True
        return bool(await self._find(self._read_note, id, path=UNUSED_MARK))

    async def _inspect_if_ours(self, id: str) -> dict[str, Any] | None:
        """Inspect the container if it was made from this state directory, and not from a copy."""
        container, link = await self._find(self._api.inspect_container, id), self._mounts.link(id)
        if not container or mount_sources(container)[LINK_DIR] != self._mounts.for_engine(link):
            return None
        link.mkdir(exist_ok=True)  # The engine reads no file of a container whose mount is gone.
        return dict(container)

    def _read_note(self, name: str, path: str) -> bytes:
        """Read a short file that the guest wrote. Root in the container may have replaced it."""
        stream, status = self._api.get_archive(name, path)
        with closing(stream):
            if status["size"] > _LONGEST_NOTE or status["mode"] != 0o600:
                return b""
            with tarfile.open(fileobj=io.BytesIO(b"".join(stream))) as archive:
                file = archive.extractfile(archive.getmembers()[0])
                return file.read() if file else b""

    async def last_output(self, id: str) -> str:
        output: bytes | None = await self._find(self._api.logs, id, tail=3)
        return (output or b"").decode(errors="replace").strip()[-500:]
