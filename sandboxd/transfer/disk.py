"""Reads and writes single files safely."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BufferedWriter, BytesIO, FileIO, RawIOBase

CHUNK = 256 * 1024


def failure(number: int, path: str, reason: str = "") -> OSError:
    """Return the OSError for this errno and path. `reason` replaces the system's own words."""
    return OSError(number, reason or os.strerror(number), path)


@contextmanager
def descriptor(path: str | bytes | os.PathLike[str], flags: int) -> Iterator[int]:
    """Give the result of `os.open`, and close it when the block ends."""
    fd = os.open(path, flags)
    try:
        yield fd
    finally:
        os.close(fd)


def _require_regular(mode: int, path: str) -> None:
    if stat.S_ISDIR(mode):
        raise failure(errno.EISDIR, path)
    if not stat.S_ISREG(mode):
        raise failure(errno.EINVAL, path, "Not a regular file")


def open_regular(path: str) -> FileIO:
    """Open a regular file to read. Refuse a FIFO or a device: it may block, or never end."""
    more_flags = os.O_NONBLOCK | os.O_NOCTTY
    file = FileIO(path, opener=lambda name, flags: os.open(name, flags | more_flags))
    try:
        _require_regular(os.fstat(file.fileno()).st_mode, path)
    except OSError:
        file.close()
        raise
    return file


def chunks(file: FileIO, length: int | None = None) -> Iterator[bytes]:
    """Yield the file's next `length` bytes in pieces, or all the rest if `length` is None."""
    while length != 0 and (data := file.read(CHUNK if length is None else min(CHUNK, length))):
        length = None if length is None else length - len(data)
        yield data


class ChunkReader(RawIOBase):
    """Reads from an iterator of chunks as from a file."""

    def __init__(self, source: Iterator[bytes]) -> None:
        self._source, self._chunk = source, BytesIO()

    def read(self, size: int = -1) -> bytes:
        """Return the next `size` bytes, or fewer at the end. `size` must be given."""
        data = self._chunk.read(size)
        while len(data) < size and (chunk := next(self._source, None)) is not None:
            self._chunk = BytesIO(chunk)
            data += self._chunk.read(size - len(data))
        return data


def temporary_beside(path: str) -> str:
    """Return a new name for a temporary file in the same directory as `path`."""
    return os.path.join(os.path.dirname(path), f".sandboxd-{os.urandom(6).hex()}.part")


@contextmanager
def replacing(path: str, mode: int | None, mtime: float | None = None) -> Iterator[BufferedWriter]:
    """Open a new file that takes the place of `path` only if the block ends without an error."""
    temporary = temporary_beside(path)
    try:
        with open(temporary, "xb") as file:
            if mode is not None:
                os.fchmod(file.fileno(), mode)
            yield file
            file.flush()
            if mtime is not None:
                os.utime(file.fileno(), (mtime, mtime))
        os.replace(temporary, path)
    except BaseException as error:
        with suppress(OSError):
            os.unlink(temporary)
        if isinstance(error, OSError) and error.filename == temporary and error.errno:
            raise failure(error.errno, path) from None
        raise


@contextmanager
def writing(path: str, mode: int | None = None) -> Iterator[BufferedWriter]:
    """Replace a file as `replacing` does, but treat `path` as an ordinary write would.

    It follows links, needs permission to write the file, and keeps its mode unless one is given.
    Missing directories are made.
    """
    try:
        if stat.S_ISLNK(os.lstat(path).st_mode):
            if path.startswith(("/dev/", "/proc/")):  # It would lead to a file that is in use.
                raise failure(errno.EINVAL, path, "Not a regular file")
            path = os.path.realpath(path)
        old = os.stat(path).st_mode
    except FileNotFoundError:
        if path.endswith("/"):
            raise failure(errno.EISDIR, path) from None
        os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    else:
        _require_regular(old, path)
        if not os.access(path, os.W_OK, effective_ids=True):
            raise failure(errno.EACCES, path)
        mode = old & 0o777 if mode is None else mode
    with replacing(path, mode) as file:
        yield file
