"""The pieces of a tar stream, for writing one without holding it all in memory."""

import tarfile

END = bytes(2 * tarfile.BLOCKSIZE)
"""The last bytes of every archive."""


def header(name: str, size: int) -> bytes:
    """Return the header of a regular file. Its content must follow, and then its `padding`."""
    info = tarfile.TarInfo(name)
    info.size = size
    return info.tobuf(tarfile.GNU_FORMAT)


def padding(size: int) -> bytes:
    """Return the zeros that fill up the last block of a file of this size."""
    return bytes(-size % tarfile.BLOCKSIZE)


def member(name: str, content: bytes) -> bytes:
    """Return a whole regular file: its header, its content and its padding."""
    return header(name, len(content)) + content + padding(len(content))
