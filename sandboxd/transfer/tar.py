"""The pieces of a tar stream, for writing one without holding it."""

import tarfile

END = bytes(2 * tarfile.BLOCKSIZE)


def header(name: str, size: int) -> bytes:
    info = tarfile.TarInfo(name)
    info.size = size
    return info.tobuf(tarfile.GNU_FORMAT)


def padding(size: int) -> bytes:
    return bytes(-size % tarfile.BLOCKSIZE)


def member(name: str, content: bytes) -> bytes:
    return header(name, len(content)) + content + padding(len(content))
