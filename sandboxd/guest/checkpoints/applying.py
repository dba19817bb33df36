"""Writes a checkpoint's files back, by taking the steps that the daemon sends, one for each path.

Steps that were cut off can be taken again from the start. They may come from a hostile archive, so
none passes through a symbolic link, and root's rights are used only where the template allows root.
"""

from __future__ import annotations

import errno
import json
import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from io import FileIO

from ...protocol.layout import DELETED_FROM_IMAGE
from ...transfer.disk import ChunkReader, failure
from ..link.connection import Connection, from_link, readable
from . import sparse

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_HOST_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.EMFILE, errno.ENFILE, errno.ENOMEM)
"""The errors that are not one path's fault, and so fail the whole call."""
_MOST_FAILURES = 20
_NEVER_WRITTEN = ("/dev/", "/proc/", "/run/sandboxd", "/sys/", "//")


def _content(connection: Connection, length: int) -> Iterator[bytes]:
    """Yield the frames with the `length` bytes of content that follow a step."""
    while length > 0:
        data = connection.receive()[1]
        length -= len(data)
        yield data


class Applier:
    """Takes the steps of one restore. Their relative paths are below `root`."""

    def __init__(self, root: str, sets_owners: bool) -> None:
        self._root, self._sets_owners = root, sets_owners
        self._directories: list[tuple[str, dict[str, Any]]] = []
        """The directories whose mode and time are set last, once nothing more changes in them."""
        self._real_directories: set[str] = set()
        self.failures: list[str] = []
        """The first few paths that could not be put back, each with its cause."""

    def clear(self) -> None:
        """Remove all that can be removed below the root."""
        _make_writable_directory(self._root)
        for name in os.listdir(self._root):
            with suppress(OSError):
                _remove_all(os.path.join(self._root, name))

    def run(self, connection: Connection) -> None:
        """Take each step that the daemon sends, in order. A step without a kind is a removal."""
        _make_writable_directory(self._root)
        for payload in connection.data():
            step = json.loads(payload)
            content = _content(connection, step["length"])
            if step["path"] == DELETED_FROM_IMAGE:
                for name in filter(None, b"".join(content).split(b"\0")):
                    self._try_step(os.fsdecode(name), {"kind": "deleted"}, content)
            else:
                self._try_step(os.path.join(self._root, from_link(step["path"])), step, content)
            for _ in content:  # A step that failed has left its content unread.
                pass
        for path, step in reversed(self._directories):
            with suppress(OSError):  # It has been replaced since, or is root's.
                if self._is_reached_directly(path) and stat.S_ISDIR(os.lstat(path).st_mode):
                    self._set_attributes(path, step)

    def _try_step(self, path: str, step: dict[str, Any], content: Iterator[bytes]) -> None:
        """Take a step. If it fails for a reason of its own, note that and go on."""
        try:
            self._take_step(path, step, content)
        except OSError as error:
            if error.errno in _HOST_ERRORS:
                raise
            if len(self.failures) < _MOST_FAILURES:
                self.failures.append(f"{readable(path)[-200:]} ({error.strerror})")

    def _is_reached_directly(self, path: str) -> bool:
        """Return whether every path above this one is a directory, and none is a link."""
        unknown = []
        while (path := os.path.dirname(path)) != "/" and path not in self._real_directories:
            unknown.append(path)
        for directory in reversed(unknown):
            if not os.path.isdir(directory) or os.path.islink(directory):
                return False
            self._real_directories.add(directory)
        return True

    def _take_step(self, path: str, step: dict[str, Any], content: Iterator[bytes]) -> None:
        """Make one path what the step says.

        A step that `is_around` only makes writable a directory in which later steps make changes.
        """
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
            _make_writable_directory(path)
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
    """Open an empty file at `path` for writing, in place of whatever is there."""
    flags = os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK
    try:
        return os.open(path, flags | os.O_EXCL, 0o600)
    except FileExistsError:
        with suppress(PermissionError):  # Its directory is closed to us, but the file may not be.
            _remove_all(path)
        return os.open(path, flags | os.O_TRUNC, 0o600)


def _write(file: FileIO, path: str, step: dict[str, Any], content: Iterator[bytes]) -> None:
    """Write a step's content into its file, leaving holes where a sparse file has them."""
    if step["sparse"]:
        file.truncate(step["size"])
        for offset, data in sparse.decode(ChunkReader(content).read, step["size"], path):
            file.seek(offset)
            _write_all(file, data)
    else:
        for data in content:
            _write_all(file, data)


def _write_all(file: FileIO, data: bytes) -> None:
    while data:
        data = data[file.write(data) :]


def _make_writable_directory(path: str) -> None:
    """Make `path` a directory if it is not one, and let us change what is in it."""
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
    """Remove a file or an empty directory.

    A directory stays if it still holds something, such as a socket, which no checkpoint can hold.
    """
    try:
        (os.rmdir if stat.S_ISDIR(os.lstat(path).st_mode) else os.unlink)(path)
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ENOTEMPTY):
            raise


def _remove_all(path: str) -> None:
    """Remove a path and all below it, whatever the modes, without recursion or following links."""
    try:
        is_directory = stat.S_ISDIR(os.lstat(path).st_mode)
    except (FileNotFoundError, NotADirectoryError):
        return
    directories = [path] if is_directory else []
    for directory in directories:  # It grows as we go, parents first.
        _make_writable_directory(directory)
        for entry in list(os.scandir(directory)):
            if entry.is_dir(follow_symlinks=False):
                directories.append(entry.path)
            else:
                os.unlink(entry.path)
    for directory in reversed(directories):
        os.rmdir(directory)
    if not is_directory:
        os.unlink(path)
