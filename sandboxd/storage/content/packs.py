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
        self._pending = directory / "pending"  # A pack has a name here until the index has it.
        for path in (self.incoming, self._pending, directory / "packs"):
            path.mkdir(parents=True, exist_ok=True)
        self.left_pending = os.listdir(self._pending)
        """The packs that the last daemon may not have got into the index."""

    def path(self, name: str) -> Path:
        return path_in(self._directory, name)

    def write(self, pieces: Iterable[bytes]) -> Pack:
        """Call `settle` once the index has the pack, or else `remove`."""
        content, places = bytearray(os.urandom(_SALT)), []
        for piece in pieces:
            places.append((len(content), len(piece)))
            content += piece
        pack = Pack(hashlib.sha256(content).hexdigest(), len(content), places)
        try:
            (pending := self._pending / pack.name).write_bytes(content)
            sync(pending)
            if not (path := self.path(pack.name)).parent.exists():
                path.parent.mkdir(exist_ok=True)
                sync(path.parent.parent)
            os.link(pending, path)
            sync(path.parent)
        except OSError:
            self.remove(pack.name)
            raise
        return pack

    def settle(self, name: str) -> None:
        (self._pending / name).unlink(missing_ok=True)

    def remove(self, name: str) -> None:
        self.path(name).unlink(missing_ok=True)
        self.settle(name)

    def read(self, name: str, places: Iterable[tuple[int, int]]) -> list[bytes]:
        with self.path(name).open("rb", buffering=0) as file:
            return [os.pread(file.fileno(), length, start) for start, length in places]
