"""The Runtime on a Docker engine, and the engine's images. The only importer of `docker`."""

import asyncio
import io
import re
import tarfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import docker
from docker.errors import APIError, DockerException, NotFound
from docker.types import LogConfig, Mount, Ulimit

from sandboxd.config.templates import Template
from sandboxd.errors import EngineError
from sandboxd.protocol.layout import HOME, LINK_DIR, OWNER_NOTE, PROJECT, UNUSED_MARK
from sandboxd.runtime import Found, Status, Wedged

T = TypeVar("T")

DAEMON_LABEL, SANDBOX_LABEL = "sandboxd.daemon", "sandboxd.sandbox"
_TEMPLATE_LABEL, _NEW_LABEL = "sandboxd.template", "sandboxd.new"
_THREADS = 16
_LONGEST_NOTE = 200
_CPU_PERIOD = 100_000
_STATUSES = {"running": Status.RUNNING, "paused": Status.FROZEN}

# An engine that stops while it starts a container leaves containerd with a task under its id.
# And a container's mounts lead nowhere once the state directory has moved. No status code tells
# either from a passing failure.
_WEDGED = re.compile(
    r"task \w+: already exists|id already in use|start shim: .*file exists"
    r"|bind source path does not exist"
)
_GUEST_PARENT = "/opt/sandboxd"
_BOOT = f"import sys; sys.path.append('{_GUEST_PARENT}'); from guest.main import main; main()"
_LIST_IMAGE = """
import os, sys
for top, directories, files in os.walk(b"/"):
    sys.stdout.buffer.write(b"%s\\0%s\\0" % (top, b"/".join(directories + files)))
    if top == b"/":
        directories[:] = set(directories) - {b"dev", b"proc", b"sys"}
sys.stdout.buffer.write(b"end")
"""
# No command gets these: see guest/privileges.py.
_BOOT_CAPABILITIES = [
    "CHOWN",
    "DAC_OVERRIDE",
    "NET_ADMIN",
    "NET_BIND_SERVICE",
    "SETGID",
    "SETPCAP",
    "SETUID",
]
# What a package manager needs, for commands that run as root.
_ROOT_CAPABILITIES = ["FOWNER", "FSETID", "KILL"]


@contextmanager
def _engine_errors() -> Iterator[None]:
    try:
        yield
    except APIError as error:
        raise EngineError(f"The Docker engine refused: {error.explanation}") from error
    except (DockerException, OSError) as error:
        cause: BaseException = error
        while cause.__context__:
            cause = cause.__context__
        raise EngineError(f"The Docker engine does not answer: {cause}") from error


class Engine:
    """Blocking calls about the engine as a whole."""

    def __init__(self) -> None:
        with _engine_errors():
            self.api = docker.from_env(max_pool_size=_THREADS, timeout=120).api

    def info(self) -> dict[str, Any]:
        with _engine_errors():
            return dict(self.api.info())

    def mountpoint(self, volume: str) -> Path:
        """Where the engine itself has a volume's files."""
        with _engine_errors():
            return Path(self.api.inspect_volume(volume)["Mountpoint"])

    def has_volume_at(self, path: Path) -> bool:
        """Whether this path of the engine's lies in one of its volumes."""
        with _engine_errors():
            volumes = self.api.volumes()["Volumes"] or []
        return any(path.is_relative_to(volume["Mountpoint"]) for volume in volumes)

    def has_image(self, name: str) -> bool:
        with _engine_errors(), suppress(NotFound):
            return bool(self.api.inspect_image(name))  # type: ignore[no-untyped-call]
        return False

    def pull(self, name: str) -> Iterator[str]:
        with _engine_errors():
            yield from _progress(self.api.pull(name, stream=True, decode=True))

    def import_image(self, archive: str, name: str) -> None:
        repository, _, tag = name.partition(":")
        with _engine_errors():
            self.api.import_image_from_file(archive, repository=repository, tag=tag)

    def build(self, context: Path, name: str, arguments: dict[str, str]) -> Iterator[str]:
        with _engine_errors():
            events = self.api.build(
                str(context),
                tag=name,
                buildargs=arguments,
                network_mode="host",  # The engine may have no bridge with a way out.
                forcerm=True,
                decode=True,
            )
            yield from _progress(events)


def _progress(events: Iterator[dict[str, Any]]) -> Iterator[str]:
    for event in events:
        if "error" in event:
            raise EngineError(event["error"])
        if line := (event.get("stream") or event.get("status") or "").strip():
            yield line


class DockerRuntime:
    def __init__(self, engine: Engine, daemon_id: str, prefix: str) -> None:
        """All that it makes is labelled with `daemon_id`, and named with `prefix` and an id."""
        self._api, self._daemon_id, self._prefix = engine.api, daemon_id, prefix
        self._threads = ThreadPoolExecutor(_THREADS, thread_name_prefix="docker")
        self._listings: dict[str, bytes] = {}
        self._listing = asyncio.Lock()

    async def _run(self, call: Callable[..., T], *args: Any, **kwargs: Any) -> T:
        work = _engine_errors()(partial(call, *args, **kwargs))
        return await asyncio.get_running_loop().run_in_executor(self._threads, work)

    async def _find(self, call: Callable[..., T], id: str, **kwargs: Any) -> T | None:
        """As `_run`, for a container or volume that may be gone."""
        try:
            return await self._run(call, self.container_name(id), **kwargs)
        except EngineError as error:
            if isinstance(error.__cause__, NotFound):
                return None
            raise

    def container_name(self, id: str) -> str:
        return self._prefix + id

    async def create(
        self, id: str, template: Template, guest: Path, link: Path, is_new: bool
    ) -> None:
        name = self.container_name(id)
        labels = {DAEMON_LABEL: self._daemon_id, SANDBOX_LABEL: id}
        shared = [
            Mount(PROJECT, self.container_name(project), labels=labels | {SANDBOX_LABEL: project})
            for project in filter(None, [template.project])
        ]
        host_config = self._api.create_host_config(
            network_mode="none",
            mounts=[
                Mount(HOME, name, labels=labels),
                *shared,
                Mount(f"{_GUEST_PARENT}/guest", str(guest), type="bind", read_only=True),
                Mount(LINK_DIR, str(link), type="bind", read_only=True),
            ],
            cap_drop=["ALL"],
            cap_add=_BOOT_CAPABILITIES + _ROOT_CAPABILITIES * template.allow_root,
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
        await self._run(
            self._api.create_container,
            template.image,
            name=name,
            labels=labels | {_TEMPLATE_LABEL: template.name, _NEW_LABEL: str(is_new)},
            hostname="sandbox",
            user="0:0",
            working_dir="/",
            entrypoint=["python3", "-I", "-S", "-X", "utf8", "-c", _BOOT],
            command=[f"root={template.allow_root}", f"disk={template.disk:d}"],
            environment=template.env,
            stop_signal="SIGKILL",  # The guest hears no other.
            healthcheck={"test": ["NONE"]},
            network_disabled=True,  # Skips the engine's network set-up, half of a start.
            use_config_proxy=False,  # The operator's proxy address may hold a password.
            host_config=host_config,
        )

    async def start(self, id: str) -> None:
        try:
            await self._run(self._api.start, self.container_name(id))
        except EngineError as error:
            if _WEDGED.search(str(error)):
                raise Wedged(error) from None
            raise

    async def stop(self, id: str) -> None:
        await self._run(self._api.stop, self.container_name(id))

    async def freeze(self, id: str) -> None:
        await self._run(self._api.pause, self.container_name(id))

    async def thaw(self, id: str) -> None:
        await self._run(self._api.unpause, self.container_name(id))

    async def discard(self, id: str) -> None:
        await self._find(self._api.remove_container, id, force=True, v=True)

    async def remove(self, id: str) -> None:
        await self.discard(id)
        await self._find(self._api.remove_volume, id)

    async def status(self, id: str) -> Status:
        found = await self._find(self._api.inspect_container, id)
        return _STATUSES.get(found["State"]["Status"], Status.STOPPED) if found else Status.MISSING

    async def has_files(self, id: str) -> bool:
        return await self._find(self._api.inspect_volume, id) is not None

    async def list_image(self, id: str) -> bytes:
        container = await self._run(self._api.inspect_container, self.container_name(id))
        image, runtime = container["Image"], container["HostConfig"]["Runtime"]
        async with self._listing:
            if image not in self._listings:
                self._listings[image] = await self._run(self._list_image, image, runtime)
        return self._listings[image]

    def _list_image(self, image: str, runtime: str) -> bytes:
        """Once for each image. The engine's own comparison takes seconds at every checkpoint."""
        host_config = self._api.create_host_config(
            network_mode="none",
            cap_drop=["ALL"],
            cap_add=["DAC_OVERRIDE"],
            security_opt=["no-new-privileges"],
            read_only=True,
            auto_remove=True,
            log_config=LogConfig(type="none"),
            runtime=runtime,
        )
        made = self._api.create_container(
            image,
            user="0:0",
            entrypoint=["python3", "-I", "-S", "-c", _LIST_IMAGE],
            healthcheck={"test": ["NONE"]},
            network_disabled=True,
            use_config_proxy=False,
            host_config=host_config,
        )["Id"]
        with closing(self._api.attach(made, stdout=True, stderr=False, stream=True)) as output:
            self._api.start(made)
            listing = b"".join(output)
        if not listing.endswith(b"\0end"):
            raise EngineError("The files of the sandbox's image could not be listed.")
        return listing

    async def describe(self, id: str) -> Found | None:
        if not (container := await self._find(self._api.inspect_container, id)):
            volume = await self._find(self._api.inspect_volume, id)
            return Found(datetime.fromisoformat(volume["CreatedAt"])) if volume else None
        sources = {mount["Target"]: mount["Source"] for mount in container["HostConfig"]["Mounts"]}
        return Found(
            datetime.fromisoformat(container["Created"]),
            container["Config"]["Labels"].get(_TEMPLATE_LABEL),
            sources.get(PROJECT, "").removeprefix(self._prefix) or None,
            Path(sources[LINK_DIR]),
            container["State"]["StartedAt"],
        )

    async def was_never_used(self, id: str) -> bool:
        container = await self._find(self._api.inspect_container, id)
        if not container or container["Config"]["Labels"].get(_NEW_LABEL) != "True":
            return False
        if container["State"]["Status"] == "created":
            return True
        return bool(await self._find(self._read_note, id, path=UNUSED_MARK))

    async def owner(self, id: str) -> str | None:
        note = await self._find(self._read_note, id, path=OWNER_NOTE) or b""
        return note.decode() if re.fullmatch(rb"[\w-]+/[\w.-]+", note) else None

    def _read_note(self, name: str, path: str) -> bytes:
        """A short file in a container of any state. Root in there may have put anything in it."""
        stream, status = self._api.get_archive(name, path)
        with closing(stream):
            if status["size"] > _LONGEST_NOTE or status["mode"] != 0o600:
                return b""
            with tarfile.open(fileobj=io.BytesIO(b"".join(stream))) as archive:
                file = archive.extractfile(archive.getmembers()[0])
                return file.read() if file else b""

    async def survey(self) -> dict[str, Status]:
        ours = {"label": f"{DAEMON_LABEL}={self._daemon_id}"}
        volumes = (await self._run(self._api.volumes, filters=ours))["Volumes"] or []
        containers = await self._run(self._api.containers, all=True, filters=ours)
        return {volume["Labels"][SANDBOX_LABEL]: Status.MISSING for volume in volumes} | {
            found["Labels"][SANDBOX_LABEL]: _STATUSES.get(found["State"], Status.STOPPED)
            for found in containers
        }

    async def last_words(self, id: str) -> str:
        output: bytes | None = await self._find(self._api.logs, id, tail=3)
        return (output or b"").decode(errors="replace").strip()[-500:]
