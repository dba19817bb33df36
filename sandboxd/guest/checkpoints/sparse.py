"""How a checkpoint stores a file with holes: each stretch of data behind its offset and length."""

import errno
import os
import struct
from collections.abc import Callable, Iterator
from io import FileIO

from ...transfer.disk import CHUNK, failure

_STRETCH = struct.Struct("!QQ")
_BLOCK = 4096


def has_holes(file: FileIO, status: os.stat_result) -> bool:
    if status.st_blocks * 512 >= status.st_size:
        return False
    first_hole = os.lseek(file.fileno(), 0, os.SEEK_HOLE)
    file.seek(0)
    return first_hole < status.st_size


def encode(file: FileIO, size: int) -> Iterator[bytes]:
    """Yield each stretch of data in the file's first `size` bytes, behind its offset and length."""
    fd = file.fileno()
    end = 0
    while end < size:
        try:
            start = os.lseek(fd, end, os.SEEK_DATA)
            hole = os.lseek(fd, start, os.SEEK_HOLE)
        except OSError as error:
            if error.errno == errno.ENXIO:  # The rest is a hole.
                return
            raise
        start -= start % _BLOCK
        end = min(hole + -hole % _BLOCK, size)  # Both are rounded outwards to whole blocks.
        for offset in range(start, end, CHUNK):
            data = os.pread(fd, min(CHUNK, end - offset), offset)
            yield _STRETCH.pack(offset, len(data)) + data


def decode(read: Callable[[int], bytes], size: int, path: str) -> Iterator[tuple[int, bytes]]:
    """Yield the offset and the data of each stretch of an encoded file of `size` bytes.

    Only whole blocks are accepted, so that the file takes no more of the disk than was sent. `path`
    is for the error.
    """
    while header := read(_STRETCH.size):
        offset, length = _STRETCH.unpack(header.ljust(_STRETCH.size, b"\xff"))
        end = offset + length
        if offset % _BLOCK or length > CHUNK or end > size or (end % _BLOCK and end < size):
            raise failure(errno.EINVAL, path, "Its list of holes is damaged")
        yield offset, read(length)
