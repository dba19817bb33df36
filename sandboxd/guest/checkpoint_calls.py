"""The daemon's calls that read and write the working files for checkpoints.

The guest remembers a stamp for each file of the last checkpoint, and sends only what differs. On
the link, a path is its bytes read as Latin-1, as a name need not be UTF-8.
"""

from __future__ import annotations

import errno
import json
import os
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import suppress

from . import HOME
from .connection import Connection
from .disk import chunks, failure, open_regular, replacing, temporary_beside
from .frames import DATA, END
from .quota import Quota

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_UNSURE = 0  # No file's stamp, so the file is looked at again next time.
_GONE_OR_CLOSED = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.EACCES, errno.ENAMETOOLONG)
_LONGEST_PATH = 4000  # A restore needs room for a temporary name within the kernel's 4,096 bytes.
_CLOCK_STEP = 20_000_000  # A file this new could change again without its ctime changing.


def _to_link(path: str) -> str:
    return os.fsencode(path).decode("latin-1")


def _from_link(path: str) -> str:
    return os.fsdecode(path.encode("latin-1"))


def _stamp(status: os.stat_result) -> int:
    return hash((status.st_ctime_ns, status.st_ino))


def _look(directory: str) -> tuple[dict[str, int], list[str]]:
    """Each name's stamp, and the subdirectories. This is nearly all of a checkpoint's time."""
    stamps, below = {}, []
    fd = os.open(os.path.join(HOME, directory), os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        for name in os.listdir(fd):
            try:
                status = os.lstat(name, dir_fd=fd)
            except FileNotFoundError:
                continue
            stamps[name] = _stamp(status)
            if status.st_mode & 0o170000 == stat.S_IFDIR:
                below.append(name)
    finally:
        os.close(fd)
    return stamps, below


class CheckpointCalls:
    def __init__(self, quota: Quota) -> None:
        self._quota = quota
        self._stamps: dict[str, dict[str, int]] = {}  # By directory and name.
        self._token: str | None = None  # The daemon's name for that state.

    def calls(self) -> list[Callable[..., object]]:
        return [self.load_stamps, self.send_changes, self.apply]

    def load_stamps(self, connection: Connection, token: str) -> object:
        self._stamps, self._token = {}, None
        for batch in connection.data():
            for path, stamp in json.loads(batch):
                directory, name = os.path.split(_from_link(path))
                self._stamps.setdefault(directory, {})[name] = stamp
        self._token = token
        return {}

    def send_changes(self, connection: Connection, since: str, token: str) -> object:
        """An entry for each change, with a file's content after it. False if `since` is unknown."""
        if since != self._token:
            return False
        self._token, old, new, pending = None, self._stamps, {}, [""]
        while pending:
            directory = pending.pop()
            try:
                stamps, below = _look(directory)
            except OSError as error:
                if not directory or error.errno not in _GONE_OR_CLOSED:
                    raise
                continue  # It has just gone, or has been sent as unreadable.
            pending += [os.path.join(directory, name) for name in below]
            new[directory], before = stamps, old.pop(directory, {})
            if stamps != before:
                for name in [name for name, s in stamps.items() if before.pop(name, None) != s]:
                    stamps[name] = self._send_entry(connection, os.path.join(directory, name))
                old[directory] = before
        for directory, gone in old.items():
            for name in gone:
                connection.send_json({"path": _to_link(os.path.join(directory, name))})
        self._stamps, self._token = new, token
        return True

    def _send_entry(self, connection: Connection, path: str) -> int:
        whole, file = os.path.join(HOME, path), None
        entry: dict[str, Any] = {"path": _to_link(path), "kind": "other", "stamp": _UNSURE}
        try:
            status = os.lstat(whole)
            entry |= {"mode": status.st_mode & 0o7777, "mtime": status.st_mtime_ns}
            if len(entry["path"]) > _LONGEST_PATH:
                raise failure(errno.ENAMETOOLONG, whole)
            if stat.S_ISREG(status.st_mode):
                file, entry["kind"] = open_regular(whole), "file"
            elif stat.S_ISLNK(status.st_mode):
                entry |= {"target": _to_link(os.readlink(whole)), "kind": "symlink"}
            elif stat.S_ISDIR(status.st_mode) and os.access(whole, os.R_OK | os.X_OK):
                entry["kind"] = "directory"
            if status.st_ctime_ns < time.time_ns() - _CLOCK_STEP:
                entry["stamp"] = _stamp(status)
        except FileNotFoundError:
            entry["kind"] = None
        except OSError:
            pass
        connection.send_json(entry)
        if file:
            with file:
                for data in chunks(file, status.st_size):
                    connection.send(DATA, data)
        return int(entry["stamp"])

    def apply(self, connection: Connection, clear: bool) -> object:
        """Steps come in the order in which to take them. An entry without a kind is a removal."""
        if clear:
            _clear(HOME)
        directories = []
        kind, payload = connection.receive()
        while kind != END:
            step = json.loads(payload)
            path = os.path.join(HOME, _from_link(step["path"]))
            if step["kind"] == "file":
                with replacing(path, step["mode"]) as file:
                    for data in _content(connection, step["size"]):
                        self._quota.admit(path)
                        file.write(data)
            elif step["kind"] == "symlink":
                os.symlink(_from_link(step["target"]), temporary := temporary_beside(path))
                os.replace(temporary, path)
            elif step["kind"] == "directory":
                _open_directory(path)
                directories.append((path, step))
            else:
                _remove(path)
            if step["kind"] in ("file", "symlink"):
                os.utime(path, ns=(step["mtime"],) * 2, follow_symlinks=False)
            kind, payload = connection.receive()
        for path, step in reversed(directories):
            with suppress(FileNotFoundError, PermissionError):  # Removed since, or root's.
                if stat.S_ISDIR(os.lstat(path).st_mode):
                    os.chmod(path, step["mode"])
                    os.utime(path, ns=(step["mtime"],) * 2)
        return {}


def _content(connection: Connection, size: int) -> Iterator[bytes]:
    while size > 0:
        data = connection.receive()[1]
        size -= len(data)
        yield data


def _open_directory(path: str) -> None:
    try:
        os.mkdir(path, 0o700)
    except FileExistsError:
        if not stat.S_ISDIR(mode := os.lstat(path).st_mode):
            raise failure(errno.ENOTDIR, path) from None
        with suppress(PermissionError):
            os.chmod(path, mode | 0o700)


def _remove(path: str) -> None:
    """A directory stays if it holds what no checkpoint can: a socket, or an unreadable file."""
    try:
        (os.rmdir if stat.S_ISDIR(os.lstat(path).st_mode) else os.unlink)(path)
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ENOTEMPTY):
            raise


def _clear(root: str) -> None:
    directories = [root]
    for directory in directories:  # It grows as we go, parents first.
        for entry in list(os.scandir(directory)):
            if entry.is_dir(follow_symlinks=False):
                _open_directory(entry.path)
                directories.append(entry.path)
            else:
                _remove(entry.path)
    for directory in reversed(directories[1:]):
        _remove(directory)
