"""The seam between sandboxes and whatever runs their containers."""

from dataclasses import dataclass
from datetime import datetime
from enum import Enum, auto
from pathlib import Path
from typing import Protocol

from sandboxd.config.templates import Template
from sandboxd.errors import EngineError


class Status(Enum):
    RUNNING = auto()
    FROZEN = auto()
    STOPPED = auto()
    MISSING = auto()


@dataclass(frozen=True)
class Found:
    """What the engine knows of an id. Without a container, that is only its volume's age."""

    created_at: datetime
    template: str | None = None
    project: str | None = None
    link: Path | None = None
    """The directory of its socket."""
    last_start: str | None = None
    """It differs after each start of the container."""


class Wedged(EngineError):
    """The engine will never start this container again, though it can make another."""


class Runtime(Protocol):
    """A call takes a sandbox's id, and raises `EngineError` if the engine is down or refuses."""

    def container_name(self, id: str) -> str: ...

    async def create(
        self, id: str, template: Template, guest: Path, link: Path, is_new: bool
    ) -> None:
        """Make a stopped container. Unless the id `is_new`, it may have working files already."""

    async def start(self, id: str) -> None:
        """Does nothing to a running container. Fails on a missing, frozen or `Wedged` one."""

    async def stop(self, id: str) -> None:
        """End all processes at once. Does nothing to a stopped container."""

    async def freeze(self, id: str) -> None:
        """Fails unless the container is running."""

    async def thaw(self, id: str) -> None:
        """Fails unless the container is frozen."""

    async def discard(self, id: str) -> None:
        """Remove the container, if it is there, and keep the working files."""

    async def remove(self, id: str) -> None:
        """Remove the container and the working files, in any state. Either may be gone already."""

    async def status(self, id: str) -> Status: ...

    async def has_files(self, id: str) -> bool:
        """Whether working files exist under this id."""

    async def list_image(self, id: str) -> bytes:
        """Each directory of the container's image: its path, NUL, its names joined by `/`, NUL."""

    async def describe(self, id: str) -> Found | None:
        """None if there is neither a container nor working files under this id."""

    async def owner(self, id: str) -> str | None:
        """Whose sandbox it is, as workspace/thread, if its guest has noted that."""

    async def was_never_used(self, id: str) -> bool:
        """True only if the container was made with a new id, and has served no call since."""

    async def survey(self) -> dict[str, Status]:
        """Every id that this daemon has a container or working files for."""

    async def last_words(self, id: str) -> str:
        """The end of the guest's own output, to explain why it stopped."""
