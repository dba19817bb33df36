"""Sends the daemon what has changed in a tree of files since its last checkpoint."""

import os
import re
import stat
import time
from collections.abc import Callable
from contextlib import nullcontext, suppress
from io import FileIO

from ...protocol.frames import DATA
from ...protocol.layout import SAVED_VARIABLES, STDIN_PREFIX
from ...transfer.disk import chunks, open_regular
from ..link.connection import Connection, from_link, to_link
from . import scanning, sparse
from .scanning import UNSURE, Stamps, stamp_of

_LONGEST_PATH = 4000  # With the home directory before it, a path must fit the kernel's 4,096.
_CLOCK_STEP = 0.02  # A file this new could change again without its ctime changing.
_FEW_FILES, _FEW_BYTES = 2000, 16 << 20
_UNFINISHED = re.compile(r"\.sandboxd-[0-9a-f]{12}\.part")
"""Matches the name of a file that the guest is still writing. See `temporary_beside`."""

_FirstNames = dict[tuple[int, int], object]
"""The path under which each file with several names was first sent, by its device and inode."""


class TrackedTree:
    """Remembers a tree's stamps as the daemon last got them, and sends the files that differ."""

    def __init__(self, root: str, scan: Callable[[], Stamps], is_shared: bool = False) -> None:
        """`scan` returns the tree's present stamps. Its relative paths are below `root`.

        `is_shared` says that processes of other sandboxes can map the tree's files.
        """
        self.root, self._scan, self._is_shared = root, scan, is_shared
        self.token: str | None = None
        """The daemon's name for the state that the stamps describe, or None if it has none."""
        self._stamps: Stamps = {}
        self._changed: list[tuple[str, str]] = []
        self._gone: list[str] = []
        self._maps_are_flushed = False
        """Whether the next write through any memory map is sure to change its file's stamp."""

    def load(self, stamps: list[tuple[str, int]], token: str) -> None:
        """Take the daemon's stamps, by path, as the state that `token` names."""
        self._stamps = {}
        self.token = token
        for path, stamp in stamps:
            directory, name = os.path.split(from_link(path))
            self._stamps.setdefault(directory, {})[name] = stamp

    def find_changes(self) -> bool:
        """Scan for changes, and return whether they are few enough to send during this hold.

        Call this while the files are held still.
        """
        self.token = None
        old = self._stamps
        self._maps_are_flushed = scanning.flush_memory_maps() and not self._is_shared
        self._stamps = self._scan()
        self._changed, self._gone = scanning.differences(old, self._stamps)
        if len(self._changed) <= _FEW_FILES and self._changed_bytes() <= _FEW_BYTES:
            return True
        time.sleep(_CLOCK_STEP)  # Now no stamp is too new to be trusted, and none is sent twice.
        return False

    def _changed_bytes(self) -> int:
        total = 0
        for directory, name in self._changed:
            with suppress(OSError):
                total += os.lstat(os.path.join(self.root, directory, name)).st_blocks * 512
        return total

    def send_changes(self, connection: Connection, token: str, is_held: bool) -> None:
        """Send an entry for each change that was found, and after a file's entry its content.

        Unless the files are held still, one that has changed again is left for the next round.
        """
        first_names: _FirstNames = {}
        for directory, name in self._changed:
            path = os.path.join(directory, name)
            if _UNFINISHED.fullmatch(name) or path.startswith((STDIN_PREFIX, SAVED_VARIABLES)):
                continue
            expected = None if is_held else self._stamps[directory][name]
            self._stamps[directory][name] = self._send(connection, path, expected, first_names)
        for path in self._gone:
            connection.send_json({"path": to_link(path)})
        self._changed, self._gone = [], []
        self.token = token

    def _send(
        self, connection: Connection, path: str, expected: int | None, first_names: _FirstNames
    ) -> int:
        """Send one path's entry and content, and return the stamp to remember for it.

        Nothing is sent if a stamp is `expected` and the file has another.
        """
        entry, status, file = _describe(os.path.join(self.root, path), to_link(path))
        with file or nullcontext():
            if expected is not None and not (status and stamp_of(status) == expected):
                return UNSURE
            is_settled = status and status.st_ctime_ns < time.time_ns() - _CLOCK_STEP * 1e9
            stamp = entry["stamp"] = stamp_of(status) if status and is_settled else UNSURE
            if file and status and status.st_nlink > 1:  # Its content is sent only once.
                entry["target"] = first_names.get((status.st_dev, status.st_ino))
                first_names.setdefault((status.st_dev, status.st_ino), entry["path"])
            connection.send_json(entry)
            if file and status and not entry.get("target"):
                if not self._maps_are_flushed:
                    os.fdatasync(file.fileno())
                read = sparse.encode if entry["sparse"] else chunks
                for data in read(file, status.st_size):
                    connection.send(DATA, data)
            return stamp


def _describe(
    path: str, name_on_link: str
) -> tuple[dict[str, object], os.stat_result | None, FileIO | None]:
    """Return a path's entry, its status if that can be read, and the open file if it is regular."""
    entry: dict[str, object] = {"path": name_on_link, "kind": "other"}
    if len(name_on_link) > _LONGEST_PATH:
        return entry, None, None
    file = None
    try:
        status = os.lstat(path)
        if stat.S_ISREG(status.st_mode):
            file = open_regular(path)
            status = os.fstat(file.fileno())  # The name may lead elsewhere by now.
            entry |= {"kind": "file", "size": status.st_size}
            entry["sparse"] = sparse.has_holes(file, status)
            # The names of one file share this number. A file with one name has 0.
            entry["link"] = status.st_ino % (1 << 62) + 1 if status.st_nlink > 1 else 0
        elif stat.S_ISLNK(status.st_mode):
            entry |= {"target": to_link(os.readlink(path)), "kind": "symlink"}
        elif stat.S_ISDIR(status.st_mode):
            entry["kind"] = "directory"
    except FileNotFoundError:
        return {"path": name_on_link}, None, None
    except OSError:
        return {"path": name_on_link, "kind": "other"}, None, None
    entry |= {"mode": status.st_mode & 0o7777, "mtime": status.st_mtime_ns}
    return entry | {"uid": status.st_uid, "gid": status.st_gid}, status, file
