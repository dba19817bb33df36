"""The ids of recent commands, on disk, so that none runs again after a restart.

They are in a file of the container's. The latest are also in an attribute of the home directory,
which outlives the container without being among the working files.
"""

import os
import zlib
from collections import deque
from contextlib import suppress

from ...protocol.layout import HOME

_ATTRIBUTE = "user.sandboxd.commands"
_MARK_SIZE, _MARKS = 8, 256  # ext4 has one block for all of a directory's attributes.


def _mark(id: str) -> bytes:
    return (zlib.crc32(id.encode()) << 32 | zlib.adler32(id.encode())).to_bytes(_MARK_SIZE, "big")


class Journal:
    def __init__(self, path: str, length: int) -> None:
        self._fd = os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600)
        with open(self._fd, closefd=False) as file:
            ids = file.read().split()
        self._recent = deque(ids, maxlen=length)
        self._lines, self._most_lines = len(ids), 2 * length
        self._marks = b""
        with suppress(OSError):
            self._marks = os.getxattr(HOME, _ATTRIBUTE)
        starts = range(0, len(self._marks), _MARK_SIZE)
        self._earlier = {*map(_mark, ids), *(self._marks[at : at + _MARK_SIZE] for at in starts)}

    def ran_before_restart(self, id: str) -> bool:
        return _mark(id) in self._earlier

    def record(self, id: str) -> None:
        """Before the command starts. On a full disk, the one that frees it must still run."""
        self._marks = (self._marks + _mark(id))[-_MARK_SIZE * _MARKS :]
        with suppress(OSError):
            os.setxattr(HOME, _ATTRIBUTE, self._marks)
        self._recent.append(id)
        self._lines += 1
        with suppress(OSError):
            if self._lines > self._most_lines:
                os.ftruncate(self._fd, 0)
                self._lines, id = len(self._recent), "\n".join(self._recent)
            os.write(self._fd, f"{id}\n".encode())
