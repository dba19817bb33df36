"""Makes files what a checkpoint holds. Steps that were cut off can be taken again from the start.

The steps may come from a hostile archive, so none passes through a symbolic link, and root's
rights are used only where the template allows root.
"""

from __future__ import annotations

import errno
import json
import os
import stat
from contextlib import suppress
from io import FileIO

from ...protocol.frames import END
from ...protocol.layout import DELETED_FROM_IMAGE
from ...transfer.disk import CHUNK, failure
from ..link.connection import Connection, from_link, readable
from . import sparse

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_OF_THE_HOST = (errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.EMFILE, errno.ENFILE, errno.ENOMEM)
_MOST_NAMED = 20
_NEVER_WRITTEN = ("/dev/", "/proc/", "/run/sandboxd", "/sys/", "//")


class _Content:
    """The bytes that follow a step."""

    def __init__(self, connection: Connection, length: int) -> None:
        self._connection, self._to_come = connection, length
        self._rest = memoryview(b"")

    def read(self, size: int) -> bytes:
        parts = []
        while size and (self._rest or self._to_come > 0):
            if not self._rest:
                self._rest = memoryview(self._connection.receive()[1])
                self._to_come -= len(self._rest)
            parts.append(self._rest[:size])
            self._rest, size = self._rest[size:], size - len(parts[-1])
        return b"".join(parts)

    def skip_rest(self) -> None:
        while self.read(CHUNK):
            pass


class Applier:
    def __init__(self, root: str, sets_owners: bool) -> None:
        self._root, self._sets_owners = root, sets_owners
        self._directories: list[tuple[str, dict[str, Any]]] = []
        self._real_directories: set[str] = set()
        self.failures: list[str] = []
        """The first few paths that could not be put back, each with its cause."""

    def clear(self) -> None:
        _open_directory(self._root)
        for name in os.listdir(self._root):
            with suppress(OSError):
                _remove_all(os.path.join(self._root, name))

    def run(self, connection: Connection) -> None:
        """Steps come in the order in which to take them. One without a kind is a removal."""
        _open_directory(self._root)
        while (frame := connection.receive())[0] != END:
            step = json.loads(frame[1])
            content = _Content(connection, step["length"])
            if step["path"] == DELETED_FROM_IMAGE:
                for name in filter(None, content.read(step["length"]).split(b"\0")):
                    self._attempt(os.fsdecode(name), {"kind": "deleted"}, content)
            else:
                self._attempt(os.path.join(self._root, from_link(step["path"])), step, content)
            content.skip_rest()
        for path, step in reversed(self._directories):
            with suppress(OSError):  # It has been replaced since, or is root's.
                if self._is_reached_directly(path) and stat.S_ISDIR(os.lstat(path).st_mode):
                    self._set_attributes(path, step)

    def _attempt(self, path: str, step: dict[str, Any], content: _Content) -> None:
        try:
            self._take(path, step, content)
        except OSError as error:
            if error.errno in _OF_THE_HOST:
                raise
            if len(self.failures) < _MOST_NAMED:
                self.failures.append(f"{readable(path)[-200:]} ({error.strerror})")

    def _is_reached_directly(self, path: str) -> bool:
        """Whether all above this path are directories, and none is a link."""
        unknown = []
        while (path := os.path.dirname(path)) != "/" and path not in self._real_directories:
            unknown.append(path)
        for directory in reversed(unknown):
            if not os.path.isdir(directory) or os.path.islink(directory):
                return False
            self._real_directories.add(directory)
        return True

    def _take(self, path: str, step: dict[str, Any], content: _Content) -> None:
        kind = step["kind"]
        if path.startswith(_NEVER_WRITTEN) or path != os.path.normpath(path):
            raise failure(errno.EPERM, path)
        if not self._is_reached_directly(path):
            if kind in (None, "deleted") or step["is_around"]:
                return  # An earlier attempt has removed or replaced its directory.
            raise failure(errno.ENOTDIR, path, "Its directory is missing, or a link")
        if kind != "directory" and path in self._real_directories:
            self._real_directories.clear()
        if kind is None:
            _remove(path)
        elif kind == "deleted":
            _remove_all(path)
        elif kind == "directory":
            _open_directory(path)
            self._directories.append((path, step))
        elif kind == "symlink":
            _remove_all(path)
            os.symlink(from_link(step["target"]), path)
            self._set_attributes(path, step)
        elif step["same_file_as"]:
            original = os.path.join(self._root, from_link(step["same_file_as"]))
            _remove_all(path)
            os.link(original, path, follow_symlinks=False)
        else:
            with FileIO(_create(path), "w") as file:
                _write(file, path, step, content)
                with suppress(PermissionError):  # It is another's file that all may write.
                    self._set_attributes(file.fileno(), step)

    def _set_attributes(self, path: str | int, step: dict[str, Any]) -> None:
        is_link = step["kind"] == "symlink"
        if self._sets_owners:
            os.chown(path, step["uid"], step["gid"], follow_symlinks=not is_link)
        if not is_link:
            os.chmod(path, step["mode"])
        os.utime(path, ns=(step["mtime"],) * 2, follow_symlinks=not is_link)


def _create(path: str) -> int:
    flags = os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK
    try:
        return os.open(path, flags | os.O_EXCL, 0o600)
    except FileExistsError:
        with suppress(PermissionError):  # Its directory is closed to us, but the file may not be.
            _remove_all(path)
        return os.open(path, flags | os.O_TRUNC, 0o600)


def _write(file: FileIO, path: str, step: dict[str, Any], content: _Content) -> None:
    if step["sparse"]:
        file.truncate(step["size"])
        for offset, data in sparse.decode(content.read, step["size"], path):
            file.seek(offset)
            _write_all(file, data)
    else:
        while data := content.read(4 * CHUNK):
            _write_all(file, data)


def _write_all(file: FileIO, data: bytes) -> None:
    while data:
        data = data[file.write(data) :]


def _open_directory(path: str) -> None:
    """Make it if need be, and let us change what is in it."""
    try:
        mode = os.lstat(path).st_mode
    except FileNotFoundError:
        mode = 0
    if not stat.S_ISDIR(mode):
        _remove(path)
        os.mkdir(path, 0o700)
    elif mode & 0o700 != 0o700:
        with suppress(PermissionError):
            os.chmod(path, mode | 0o700)


def _remove(path: str) -> None:
    """A directory stays if it holds what no checkpoint can, such as a socket."""
    try:
        (os.rmdir if stat.S_ISDIR(os.lstat(path).st_mode) else os.unlink)(path)
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ENOTEMPTY):
            raise


def _remove_all(path: str) -> None:
    try:
        is_directory = stat.S_ISDIR(os.lstat(path).st_mode)
    except (FileNotFoundError, NotADirectoryError):
        return
    directories = [path] if is_directory else []
    for directory in directories:  # It grows as we go, parents first.
        _open_directory(directory)
        for entry in list(os.scandir(directory)):
            if entry.is_dir(follow_symlinks=False):
                directories.append(entry.path)
            else:
                os.unlink(entry.path)
    for directory in reversed(directories):
        os.rmdir(directory)
    if not is_directory:
        os.unlink(path)
