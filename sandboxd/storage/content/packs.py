"""Pack files: compressed pieces, one after another. A pack never changes once it is written."""

import hashlib
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from sandboxd.transfer.disk import descriptor

_SALT_BYTES = 16  # A pack begins with random bytes, so that no two have the same name.


@dataclass(frozen=True)
class Pack:
    """A pack file that has just been written."""

    name: str
    """The SHA-256 of the whole file."""
    size: int
    places: list[tuple[int, int]]
    """The start and the length of each piece."""


def path_in(directory: Path, name: str) -> Path:
    """Return where a pack lies in the directory of a content store or of a backup."""
    return directory / "packs" / name[:2] / name


def sync(path: Path) -> None:
    """Wait until a file, or a directory's list of names, is on disk."""
    with descriptor(path, os.O_RDONLY) as fd:
        os.fsync(fd)


class Packs:
    """Writes, reads and removes the pack files of one content store."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self.incoming = directory / "incoming"
        """A directory for temporary files. It is emptied when the daemon starts."""
        shutil.rmtree(self.incoming, ignore_errors=True)
        self._pending = directory / "pending"
        """A new pack has a hard link here until the index has it, so that a crash leaks none."""
        for path in (self.incoming, self._pending, directory / "packs"):
            path.mkdir(parents=True, exist_ok=True)
        self.left_pending = os.listdir(self._pending)
        """The packs that the last daemon wrote, but may not have recorded in the index."""

    def path(self, name: str) -> Path:
        return path_in(self._directory, name)

    def write(self, pieces: Iterable[bytes]) -> Pack:
        """Write the pieces to a new pack. Record it in the index within `being_indexed`."""
        content, places = bytearray(os.urandom(_SALT_BYTES)), []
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

    @contextmanager
    def being_indexed(self, pack: Pack) -> Iterator[None]:
        """Wrap the transaction that records a new pack. If that fails, the pack is removed."""
        try:
            yield
        except Exception:  # Not a cancellation, after which the transaction may still succeed.
            self.remove(pack.name)
            raise
        self.settle(pack.name)

    def settle(self, name: str) -> None:
        """Note that a pack is no longer waiting to be recorded in the index."""
        (self._pending / name).unlink(missing_ok=True)

    def remove(self, name: str) -> None:
        self.path(name).unlink(missing_ok=True)
        self.settle(name)

    def read(self, name: str, places: Iterable[tuple[int, int]]) -> list[bytes]:
        """Return the pack's bytes at each of these places, which are a start and a length."""
        with self.path(name).open("rb", buffering=0) as file:
            return [os.pread(file.fileno(), length, start) for start, length in places]
