"""The daemon's calls about files. They run with the user's permissions."""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress

from ...protocol.frames import DATA
from ...protocol.layout import HOME
from ...transfer.disk import chunks, failure, open_regular, writing
from ..limits.quota import Quota
from ..link.connection import Connection, readable
from ..system.stillness import Stillness

_KINDS = {stat.S_IFREG: "file", stat.S_IFDIR: "directory", stat.S_IFLNK: "symlink"}
_LISTING_BATCH = 32  # With the longest paths and link targets, a batch still fits in a frame.


def _absolute(path: str) -> str:
    return os.path.join(HOME, path[2:] if path == "~" or path.startswith("~/") else path)


def _describe(path: str, follow: bool = False) -> dict[str, object]:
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


def read(connection: Connection, path: str, offset: int, length: int | None) -> object:
    with open_regular(_absolute(path)) as file:
        # A growing file is read as far as it reached at first. Files in /proc claim a size of 0.
        if size := os.fstat(file.fileno()).st_size:
            left = max(0, size - offset)
            length = left if length is None else min(length, left)
        file.seek(offset)
        for data in chunks(file, length):
            connection.send(DATA, data)
    return {}


def describe(_: Connection, path: str, follow: bool) -> object:
    return _describe(_absolute(path), follow)


def entries(connection: Connection, path: str, limit: int | None) -> object:
    path = _absolute(path)
    names = sorted(os.listdir(path))[:limit]
    for start in range(0, len(names), _LISTING_BATCH):
        batch = []
        for name in names[start : start + _LISTING_BATCH]:
            with suppress(FileNotFoundError):
                batch.append(_describe(os.path.join(path, name)))
        connection.send_json(batch)
    return {}


def _remove(path: str, recursive: bool) -> None:
    path = path.rstrip("/") or "/"
    if not stat.S_ISDIR(os.lstat(path).st_mode):
        os.unlink(path)
    elif os.path.commonpath([real := os.path.realpath(path), HOME]) == real:
        raise failure(errno.EBUSY, path, "The home directory cannot be removed")
    elif recursive:
        import shutil

        shutil.rmtree(path)
    else:
        os.rmdir(path)


def pack_directory(connection: Connection, path: str) -> object:
    from ...transfer.archive import pack

    for data in pack(_absolute(path)):
        connection.send(DATA, data)
    return {}


class FileCalls:
    """Those that change files, and the list of them all."""

    def __init__(self, stillness: Stillness, quota: Quota) -> None:
        self._stillness, self._quota = stillness, quota

    def calls(self) -> list[Callable[..., object]]:
        changes = self.mkdir, self.remove, self.write, self.move, self.copy, self.unpack_directory
        waiting_their_turn = [self._stillness.changing()(call) for call in changes]
        return [read, describe, entries, pack_directory, *waiting_their_turn]

    def _admitted(self, pieces: Iterator[bytes], path: str) -> Iterator[bytes]:
        while True:
            with self._stillness.between_changes():
                if (piece := next(pieces, None)) is None:
                    return
            self._quota.admit(path)
            yield piece

    def mkdir(self, _: Connection, path: str) -> object:
        os.makedirs(_absolute(path), exist_ok=True)
        return {}

    def remove(self, _: Connection, path: str, recursive: bool) -> object:
        _remove(_absolute(path), recursive)
        return {}

    def write(self, connection: Connection, path: str, mode: int | None) -> object:
        with writing(_absolute(path), mode) as file:
            file.writelines(self._admitted(connection.data(), path))
        return {}

    def unpack_directory(self, connection: Connection, path: str) -> object:
        from ...transfer.archive import unpack

        unpack(self._admitted(connection.data(), path), _absolute(path))
        return {}

    def move(self, _: Connection, source: str, destination: str) -> object:
        source, destination = _absolute(source), _absolute(destination)
        os.lstat(source)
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
                self.copy(_, source, destination)
            _remove(source, recursive=True)
        return {}

    def copy(self, _: Connection, source: str, destination: str) -> object:
        source, destination = _absolute(source), _absolute(destination)
        if not os.path.isdir(source):
            mode = os.stat(source).st_mode & 0o777
            with open_regular(source) as original, writing(destination, mode) as file:
                file.writelines(self._admitted(chunks(original), destination))
            return {}
        from ...transfer.archive import pack, unpack

        real = os.path.realpath(source)
        if os.path.commonpath([real, os.path.realpath(destination)]) == real:
            raise failure(errno.EINVAL, destination, "A directory cannot be copied into itself")
        unpack(self._admitted(pack(source), destination), destination)
        return {}
