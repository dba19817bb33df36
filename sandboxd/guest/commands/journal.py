"""Keeps the ids of recent commands on disk, so that none runs again after a restart.

They are in a file in the container. Digests of the latest are also in an extended attribute of the
home directory, which outlives the container without being among the working files.
"""

import os
import zlib
from collections import deque
from contextlib import suppress

from ...protocol.layout import HOME

_ATTRIBUTE = "user.sandboxd.commands"
_DIGEST_SIZE, _MOST_DIGESTS = 8, 256  # ext4 has one block for all of a directory's attributes.


def _digest(id: str) -> bytes:
    return (zlib.crc32(id.encode()) << 32 | zlib.adler32(id.encode())).to_bytes(_DIGEST_SIZE, "big")


class Journal:
    """Remembers at least the last `length` ids, one to a line in the file at `path`."""

    def __init__(self, path: str, length: int) -> None:
        self._fd = os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600)
        with open(self._fd, closefd=False) as file:
            ids = file.read().split()
        self._recent = deque(ids, maxlen=length)
        self._lines = len(ids)
        self._most_lines = 2 * length
        self._digests = b""
        with suppress(OSError):
            self._digests = os.getxattr(HOME, _ATTRIBUTE)
        starts = range(0, len(self._digests), _DIGEST_SIZE)
        self._earlier = {self._digests[at : at + _DIGEST_SIZE] for at in starts}
        self._earlier.update(map(_digest, ids))

    def ran_before_restart(self, id: str) -> bool:
        return _digest(id) in self._earlier

    def record(self, id: str) -> None:
        """Note an id before its command starts.

        Failures are ignored: on a full disk, the command that frees it must still run.
        """
        self._digests = (self._digests + _digest(id))[-_DIGEST_SIZE * _MOST_DIGESTS :]
        with suppress(OSError):
            os.setxattr(HOME, _ATTRIBUTE, self._digests)
        self._recent.append(id)
        self._lines += 1
        with suppress(OSError):
            if self._lines > self._most_lines:
                os.ftruncate(self._fd, 0)
                self._lines = len(self._recent)
                os.write(self._fd, "".join(f"{each}\n" for each in self._recent).encode())
            else:
                os.write(self._fd, f"{id}\n".encode())
