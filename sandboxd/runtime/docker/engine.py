"""The connection to a Docker engine, and the calls about its images and volumes."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import docker
from docker.errors import APIError, DockerException, NotFound

from sandboxd.errors import EngineError

THREADS = 16
"""How many calls to the engine can be under way at once."""


@contextmanager
def engine_errors() -> Iterator[None]:
    """Turn the `docker` library's errors in the block into `EngineError`."""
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
        with engine_errors():
            self.api = docker.from_env(max_pool_size=THREADS, timeout=120).api

    def info(self) -> dict[str, Any]:
        with engine_errors():
            return dict(self.api.info())

    def mountpoint(self, volume: str) -> Path:
        """Return the directory of a volume's files, on the engine's host."""
        with engine_errors():
            return Path(self.api.inspect_volume(volume)["Mountpoint"])

    def has_volume_at(self, path: Path) -> bool:
        """Whether this path on the engine's host lies inside one of the engine's volumes."""
        with engine_errors():
            volumes = self.api.volumes()["Volumes"] or []
        return any(path.is_relative_to(volume["Mountpoint"]) for volume in volumes)

    def has_image(self, name: str) -> bool:
        with engine_errors(), suppress(NotFound):
            return bool(self.api.inspect_image(name))  # type: ignore[no-untyped-call]
        return False

    def pull(self, name: str) -> Iterator[str]:
        with engine_errors():
            yield from _progress(self.api.pull(name, stream=True, decode=True))

    def import_image(self, archive: str, name: str) -> None:
        repository, _, tag = name.partition(":")
        with engine_errors():
            self.api.import_image_from_file(archive, repository=repository, tag=tag)

    def build(self, context: Path, name: str, arguments: dict[str, str]) -> Iterator[str]:
        with engine_errors():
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
