"""What sandboxes need from whatever runs their containers. `docker/` is the one implementation."""

import socket
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from enum import Enum, auto
from typing import Protocol

from sandboxd.config.templates import Template
from sandboxd.errors import EngineError

OnConnection = Callable[[socket.socket], None]
Check = Callable[[], bool]


class Status(Enum):
    """The state of a container, as its runtime reports it."""

    RUNNING = auto()
    FROZEN = auto()
    STOPPED = auto()
    """The container exists and has no processes. One that was never started is stopped too."""
    MISSING = auto()
    """There is no container. Its working files may still exist."""


@dataclass(frozen=True)
class Description:
    """What a runtime knows of an id. If the container is missing, only `created_at` is set."""

    created_at: datetime
    template: str | None = None
    project: str | None = None
    last_start: str | None = None
    """A value that changes each time the container is started."""


class Unstartable(EngineError):
    """The engine will never start this container again, though it can make another."""


class Runtime(Protocol):
    """Runs containers, keeps their working files, and connects their guests to the daemon.

    A runtime decides what a container mounts, how it gets the guest's code, and how the guest
    reaches the daemon. `id` is the random id that the daemon gave a sandbox, and not the name that
    callers use. A project has such an id too, with files but no container. Each coroutine raises
    `EngineError` if the engine is down or refuses, which is what "fails" means below.
    """

    guest_version: str
    """The version that a guest reports if it runs this daemon's code."""

    def container_name(self, id: str) -> str:
        """Return the name by which an operator finds the container, whether it exists or not."""

    def listen(self, id: str, on_connection: OnConnection, has_room: Check) -> Callable[[], None]:
        """Pass each connection from this sandbox's guest, and from no other, to `on_connection`.

        This works in every state, must come before `create`, and lasts through restarts of the
        container. Connections wait while `has_room` is false. Returns a function that ends it.
        """

    def may_be_cut_off(self, id: str) -> bool:
        """Whether there is a sign that a running container's guest can no longer reach `listen`.

        Restarting the container mends that. In other states the answer means nothing.
        """

    async def create(self, id: str, template: Template, is_new: bool) -> None:
        """Make a stopped container in place of a missing one. Fails in any other state.

        Working files that exist under this id, or its project's, are kept. `is_new` promises that
        the id has never been used, which `was_never_used` relies on.
        """

    async def start(self, id: str) -> None:
        """Start a stopped container, without waiting for its guest to connect.

        Does nothing to a running one. Fails on a frozen or missing one, and raises `Unstartable`
        if the container has to be discarded and made again.
        """

    async def stop(self, id: str) -> None:
        """Kill all processes of a running or frozen container, and keep all of its files.

        Does nothing to a stopped one. Fails on a missing one.
        """

    async def freeze(self, id: str) -> None:
        """Pause all processes of a running container. Fails in any other state."""

    async def thaw(self, id: str) -> None:
        """Let the processes of a frozen container go on. Fails in any other state."""

    async def discard(self, id: str) -> None:
        """Remove the container in any state, and keep the working files. It may be missing."""

    async def remove(self, id: str) -> None:
        """Remove the container in any state, and the working files. Either may be gone already.

        Fails on a project's files while a container still has them.
        """

    def remove_leftovers(self, is_needed: Callable[[str], bool]) -> None:
        """Remove what `listen` set up for each id that is not needed. No sandbox loses files."""

    async def status(self, id: str) -> Status:
        """Return the container's state. An id that the runtime has never seen is missing."""

    async def survey(self) -> dict[str, Status]:
        """Return the state of every id for which this daemon has a container or working files."""

    async def has_files(self, id: str) -> bool:
        """Whether working files exist under this id, in whatever state the container is."""

    async def describe(self, id: str) -> Description | None:
        """Describe the id in any state. Returns None if it has neither a container nor files."""

    async def list_image(self, id: str) -> bytes:
        """List the files of the container's image, without waking it. Fails on a missing one.

        Each directory is given as its path, NUL, its names joined by `/`, and NUL.
        """

    async def owner(self, id: str) -> str | None:
        """Return `workspace/thread` as the guest noted it, without waking the container.

        Returns None if the container is missing, has no such note, or cannot be looked into.
        """

    async def was_never_used(self, id: str) -> bool:
        """Whether it is certain that the container was made with `is_new` and has served no call.

        This wakes nothing. For a missing container, the answer is false.
        """

    async def last_output(self, id: str) -> str:
        """Return the end of the guest's own output, in any state. A missing container has none."""
