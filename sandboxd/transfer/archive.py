"""Packs directories into tar streams and unpacks them, in constant memory.

An archive may be hostile, and so may links that an earlier one left behind. Unpacking therefore
never passes through a symbolic link, which lets it keep every link exactly as it was.
"""

import errno
import os
import stat
import tarfile
from collections.abc import Iterator

from . import tar
from .disk import CHUNK, ChunkReader, chunks, failure, open_regular, replacing, temporary_beside


def _walk(root: str) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Yield everything below `root` with its relative name, parents first, not following links."""
    pending = [""]
    while pending:
        directory = pending.pop()
        with os.scandir(os.path.join(root, directory)) as entries:
            for entry in entries:
                name = os.path.join(directory, entry.name)
                yield name, entry
                if entry.is_dir(follow_symlinks=False):
                    pending.append(name)


def pack(root: str) -> Iterator[bytes]:
    """Yield the contents of `root` as a tar stream. Sockets, FIFOs and devices are left out."""
    batch = bytearray()
    for name, entry in _walk(root):
        for piece in _pack_entry(name, entry):
            batch += piece
            if len(batch) >= CHUNK:
                yield bytes(batch)
                batch.clear()
    yield bytes(batch) + tar.END


def _pack_entry(name: str, entry: os.DirEntry[str]) -> Iterator[bytes]:
    status = entry.stat(follow_symlinks=False)
    member = tarfile.TarInfo(name)
    member.mode, member.mtime = status.st_mode & 0o777, int(status.st_mtime)
    if stat.S_ISDIR(status.st_mode):
        member.type = tarfile.DIRTYPE
        yield member.tobuf()
    elif stat.S_ISLNK(status.st_mode):
        member.type, member.linkname = tarfile.SYMTYPE, os.readlink(entry.path)
        yield member.tobuf()
    elif stat.S_ISREG(status.st_mode):
        member.size = status.st_size
        with open_regular(entry.path) as file:
            yield member.tobuf()
            yield from chunks(file, member.size)
            if file.tell() < member.size:
                raise failure(errno.EAGAIN, entry.path, "The file shrank while it was read")
        yield tar.padding(member.size)


class _StrictTarInfo(tarfile.TarInfo):
    """Reports a cut or damaged header, which tarfile would take for the archive's end."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> "_StrictTarInfo":
        try:
            return super().fromtarfile(archive)
        except tarfile.EOFHeaderError:  # type: ignore[attr-defined]
            raise
        except tarfile.HeaderError as error:
            raise tarfile.ReadError(str(error)) from None


def unpack(source: Iterator[bytes], root: str) -> None:
    """Merge a tar stream, compressed or not, into `root`. Each file is replaced whole."""
    os.makedirs(root, exist_ok=True)
    unpacker = _Unpacker(root)
    try:
        with tarfile.open(None, "r|*", ChunkReader(source), tarinfo=_StrictTarInfo) as archive:
            while member := archive.next():
                unpacker.add(archive, member)
                archive.members.clear()  # type: ignore[attr-defined]
    except (tarfile.TarError, OverflowError, ValueError) as error:
        raise failure(errno.EINVAL, root, f"Not a whole tar archive ({error})") from None
    unpacker.finish()
    for _ in source:  # Read the padding after the archive's end.
        pass


class _Unpacker:
    """Writes an archive's members below `root`, and nowhere else."""

    def __init__(self, root: str) -> None:
        self._root = root
        self._checked = {root}
        """The paths that are known to be real directories."""
        self._directories: list[tuple[str, int, float]] = []

    def _place(self, name: str) -> str:
        """Return the path for a member's name, after making real directories all the way to it."""
        parts = [part for part in name.split("/") if part not in ("", ".")]
        if name.startswith("/") or ".." in parts:
            raise failure(errno.EINVAL, name, "The archive names a path outside its directory")
        path = self._root
        for part in parts:
            self._make_directory(path)
            path = os.path.join(path, part)
        return path

    def _make_directory(self, path: str) -> None:
        if path in self._checked:
            return
        try:
            os.mkdir(path)
        except FileExistsError:
            if not stat.S_ISDIR(os.lstat(path).st_mode):
                raise failure(errno.ENOTDIR, path, "A file or a link is in the way") from None
        self._checked.add(path)

    def add(self, archive: tarfile.TarFile, member: tarfile.TarInfo) -> None:
        path = self._place(member.name)
        if path == self._root:
            return
        if member.isdir():
            self._make_directory(path)
            self._directories.append((path, member.mode & 0o777 | 0o700, member.mtime))
        elif member.isreg():
            content = archive.extractfile(member)
            assert content
            with replacing(path, member.mode & 0o777, member.mtime) as file:
                while data := content.read(CHUNK):
                    file.write(data)
        elif member.issym() or member.islnk():
            temporary = temporary_beside(path)
            if member.issym():
                os.symlink(member.linkname, temporary)
            else:
                os.link(self._place(member.linkname), temporary, follow_symlinks=False)
            try:
                os.replace(temporary, path)
            finally:
                if os.path.lexists(temporary):
                    os.unlink(temporary)
        else:
            raise failure(errno.EINVAL, member.name, "Devices and FIFOs cannot be unpacked")

    def finish(self) -> None:
        """Set the directories' modes and times, now that nothing more is written into them."""
        for path, mode, mtime in self._directories:
            os.chmod(path, mode)
            os.utime(path, (mtime, mtime))
