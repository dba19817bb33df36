"""Reading and writing single files safely. The client uses this too."""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BufferedWriter, FileIO

CHUNK = 256 * 1024


def failure(number: int, path: str, reason: str = "") -> OSError:
    return OSError(number, reason or os.strerror(number), path)


def require_regular(mode: int, path: str) -> None:
    if stat.S_ISDIR(mode):
        raise failure(errno.EISDIR, path)
    if not stat.S_ISREG(mode):
        raise failure(errno.EINVAL, path, "Not a regular file")


def open_regular(path: str) -> FileIO:
    """A FIFO or a device is refused: reading one could wait, or last, for ever."""
    file = FileIO(
        path, opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK | os.O_NOCTTY)
    )
    try:
        require_regular(os.fstat(file.fileno()).st_mode, path)
    except OSError:
        file.close()
        raise
    return file


def chunks(file: FileIO, length: int | None = None) -> Iterator[bytes]:
    while length != 0 and (data := file.read(CHUNK if length is None else min(CHUNK, length))):
        length = None if length is None else length - len(data)
        yield data


def temporary_beside(path: str) -> str:
    return os.path.join(os.path.dirname(path), f".sandboxd-{os.urandom(6).hex()}.part")


@contextmanager
def replacing(path: str, mode: int | None, mtime: float | None = None) -> Iterator[BufferedWriter]:
    """A file that takes the place of `path` only if the block ends well."""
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
    """As `replacing`, but like an ordinary write: it follows links and keeps the file's mode."""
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
        require_regular(old, path)
        if not os.access(path, os.W_OK, effective_ids=True):
            raise failure(errno.EACCES, path)
        mode = old & 0o777 if mode is None else mode
    with replacing(path, mode) as file:
        yield file
