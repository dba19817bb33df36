"""The daemon's calls about files. They run with the user's permissions."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import suppress

from ...protocol.frames import DATA
from ...protocol.layout import HOME
from ...transfer.disk import chunks, failure, open_regular, writing
from ..checkpoints.stillness import Stillness
from ..limits.quota import Quota
from ..link.connection import Connection, readable

_KINDS = {stat.S_IFREG: "file", stat.S_IFDIR: "directory", stat.S_IFLNK: "symlink"}
_LISTING_BATCH = 32  # With the longest paths and link targets, a batch still fits in a frame.


def _absolute(path: str) -> str:
    """Return a path as an absolute one. A relative path, and `~`, start at the home directory."""
    return os.path.join(HOME, path[2:] if path == "~" or path.startswith("~/") else path)


def _describe(path: str, follow: bool = False) -> dict[str, object]:
    """Return what the API says of a file. With `follow`, a link stands for its target."""
    status = os.stat(path, follow_symlinks=follow)
    kind = _KINDS.get(stat.S_IFMT(status.st_mode), "other")
    return {
        "name": readable(os.path.basename(path.rstrip("/"))),
        "kind": kind,
        "size": status.st_size,
        "mode": stat.S_IMODE(status.st_mode),
        "modified_at": status.st_mtime,
        "target": readable(os.readlink(path)) if kind == "symlink" else None,
    }


def _is_within(real_path: str, directory: str) -> bool:
    """Return whether a path that has no links in it is `directory`, or lies below it."""
    directory = os.path.realpath(directory)
    return os.path.commonpath([directory, real_path]) == directory


def _remove(path: str, recursive: bool) -> None:
    path = path.rstrip("/") or "/"
    if not stat.S_ISDIR(os.lstat(path).st_mode):
        os.unlink(path)
    elif _is_within(HOME, path):
        raise failure(errno.EBUSY, path, "The home directory cannot be removed")
    elif recursive:
        import shutil

        shutil.rmtree(path)
    else:
        os.rmdir(path)


class FileCalls:
    """The calls that read and change files. Changes wait while a checkpoint is being taken."""

    def __init__(self, stillness: Stillness, quota: Quota) -> None:
        self._stillness, self._quota = stillness, quota

    def read(self, connection: Connection, path: str, offset: int, length: int | None) -> None:
        """Send `length` bytes of a file from `offset`, or all the rest if `length` is None.

        A growing file is read only as far as it reached at first. One that claims a size of 0, as
        those in /proc do, is read to its end.
        """
        with open_regular(_absolute(path)) as file:
            if size := os.fstat(file.fileno()).st_size:
                left = max(0, size - offset)
                length = left if length is None else min(length, left)
            file.seek(offset)
            for data in chunks(file, length):
                connection.send(DATA, data)

    def describe(self, _: Connection, path: str, follow: bool) -> object:
        return _describe(_absolute(path), follow)

    def entries(self, connection: Connection, path: str, limit: int | None) -> None:
        """Send the descriptions of a directory's first `limit` entries by name, in batches."""
        path = _absolute(path)
        names = sorted(os.listdir(path))[:limit]
        for start in range(0, len(names), _LISTING_BATCH):
            batch = []
            for name in names[start : start + _LISTING_BATCH]:
                with suppress(FileNotFoundError):
                    batch.append(_describe(os.path.join(path, name)))
            connection.send_json(batch)

    def pack_directory(self, connection: Connection, path: str) -> None:
        """Send a directory's contents as a tar stream."""
        from ...transfer.archive import pack

        for data in pack(_absolute(path)):
            connection.send(DATA, data)

    def _admitted(self, pieces: Iterator[bytes], path: str) -> Iterator[bytes]:
        """Yield the pieces to be written to `path`, each only if the disk limit allows it.

        A checkpoint may be taken while the next piece is awaited.
        """
        while True:
            with self._stillness.between_changes():
                if (piece := next(pieces, None)) is None:
                    return
            self._quota.admit(path)
            yield piece

    def mkdir(self, _: Connection, path: str) -> None:
        with self._stillness.changing():
            os.makedirs(_absolute(path), exist_ok=True)

    def remove(self, _: Connection, path: str, recursive: bool) -> None:
        with self._stillness.changing():
            _remove(_absolute(path), recursive)

    def write(self, connection: Connection, path: str, mode: int | None) -> None:
        """Replace a file with the call's data, once all of it has come."""
        with self._stillness.changing(), writing(_absolute(path), mode) as file:
            file.writelines(self._admitted(connection.data(), path))

    def unpack_directory(self, connection: Connection, path: str) -> None:
        """Merge the tar stream in the call's data into a directory."""
        from ...transfer.archive import unpack

        with self._stillness.changing():
            unpack(self._admitted(connection.data(), path), _absolute(path))

    def move(self, _: Connection, source: str, destination: str) -> None:
        with self._stillness.changing():
            self._move(_absolute(source), _absolute(destination))

    def copy(self, _: Connection, source: str, destination: str) -> None:
        with self._stillness.changing():
            self._copy(_absolute(source), _absolute(destination))

    def _move(self, source: str, destination: str) -> None:
        """Rename a path or, from one file system to another, copy it and remove the original."""
        os.lstat(source)  # A missing source must fail before any directory is made.
        os.makedirs(os.path.dirname(destination.rstrip("/")) or "/", exist_ok=True)
        try:
            os.rename(source, destination)
        except OSError as error:
            if error.errno in (errno.EISDIR, errno.ENOTEMPTY):
                raise failure(error.errno, destination) from None
            if error.errno != errno.EXDEV:
                raise
            if os.path.islink(source):
                os.symlink(os.readlink(source), destination)
            elif os.path.isdir(source) and os.path.isdir(destination) and os.listdir(destination):
                raise failure(errno.ENOTEMPTY, destination) from None
            else:
                self._copy(source, destination)
            _remove(source, recursive=True)

    def _copy(self, source: str, destination: str) -> None:
        """Copy a file, or merge a directory's contents into `destination`."""
        if not os.path.isdir(source):
            mode = os.stat(source).st_mode & 0o777
            with open_regular(source) as original, writing(destination, mode) as file:
                file.writelines(self._admitted(chunks(original), destination))
            return
        from ...transfer.archive import pack, unpack

        if _is_within(os.path.realpath(destination), source):
            raise failure(errno.EINVAL, destination, "A directory cannot be copied into itself")
        unpack(self._admitted(pack(source), destination), destination)
