"""Pack files: compressed pieces, one after another. A pack never changes once it is written."""

import hashlib
import os
import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

_SALT = 16  # Random bytes at the start, so that no two packs have the same name.


@dataclass(frozen=True)
class Pack:
    name: str
    """Its SHA-256."""
    size: int
    places: list[tuple[int, int]]
    """The start and the length of each piece."""


def path_in(directory: Path, name: str) -> Path:
    return directory / "packs" / name[:2] / name


def sync(path: Path) -> None:
    """Wait until a file, or a directory's list of names, is on disk."""
    fd = os.open(path, os.O_RDONLY)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)


class Packs:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self.incoming = directory / "incoming"
        """For files that are of no use after a restart."""
        shutil.rmtree(self.incoming, ignore_errors=True)
        self.incoming.mkdir(parents=True)
        (directory / "packs").mkdir(exist_ok=True)

    def path(self, name: str) -> Path:
        return path_in(self._directory, name)

    def write(self, pieces: Iterable[bytes]) -> Pack:
        """The pack waits in `incoming` until it is given to `keep`."""
        content, places = bytearray(os.urandom(_SALT)), []
        for piece in pieces:
            places.append((len(content), len(piece)))
            content += piece
        pack = Pack(hashlib.sha256(content).hexdigest(), len(content), places)
        try:
            (self.incoming / pack.name).write_bytes(content)
            sync(self.incoming / pack.name)
        except OSError:
            self.abandon(pack)
            raise
        return pack

    def keep(self, pack: Pack) -> None:
        path = self.path(pack.name)
        if not path.parent.exists():
            path.parent.mkdir()
            sync(path.parent.parent)
        (self.incoming / pack.name).rename(path)
        sync(path.parent)

    def abandon(self, pack: Pack) -> None:
        """For a pack that did not get into the index."""
        for path in (self.incoming / pack.name, self.path(pack.name)):
            path.unlink(missing_ok=True)

    def read(self, name: str, places: Iterable[tuple[int, int]]) -> list[bytes]:
        with self.path(name).open("rb", buffering=0) as file:
            return [os.pread(file.fileno(), length, start) for start, length in places]
