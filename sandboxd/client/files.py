"""The calls about a sandbox's files."""

import os
from collections.abc import AsyncIterator, Iterable, Iterator
from functools import partial

from sandboxd.protocol.records import FileInfo
from sandboxd.transfer import disk

from .daemon_api import ClientPart, Progress

PathLike = str | os.PathLike[str]


def counted(pieces: Iterable[bytes], progress: Progress | None) -> Iterator[bytes]:
    """Yield `pieces`, and report the size of each to `progress` once it has been taken."""
    for piece in pieces:
        yield piece
        if progress:
            progress(len(piece))


class AsyncFiles(ClientPart):
    """A sandbox's files, as `box.files`.

    A relative path starts at `/home/user`, and the permissions are those of the sandbox's `user`. A
    failure raises the `OSError` that it would locally, such as `FileNotFoundError` or
    `PermissionError`. Transfers are streamed, and are limited only by the sandbox's disk.
    """

    async def write(
        self, path: PathLike, data: bytes | str | Iterable[bytes], *, mode: int | None = None
    ) -> None:
        """Write a file, making its directories. An old file is replaced whole or not at all.

        Args:
            path: The file in the sandbox.
            data: Bytes, text to store as UTF-8, an iterable of bytes, or an open binary file.
            mode: The permissions, such as `0o755`. By default an old file keeps its own.

        Raises:
            TypeError: `data` is a file that was opened in text mode.
        """
        if isinstance(data, str):
            data = data.encode()
        elif isinstance(data, bytearray | memoryview):
            data = bytes(data)
        elif read := getattr(data, "read", None):
            if isinstance(read(0), str):
                raise TypeError("Open the file in binary mode.")
            data = iter(partial(read, disk.CHUNK), b"")
        query = {"path": path, "mode": None if mode is None else f"{mode:03o}"}
        body = data if isinstance(data, bytes) else iter(data)
        await self._api.call("PUT", self._path + "/content", query=query, body=body)

    async def read(self, path: PathLike, *, offset: int = 0, length: int | None = None) -> bytes:
        """Return the bytes of a file, or of a part of it.

        Args:
            path: The file in the sandbox. It must be a regular file, or a link to one.
            offset: The byte to start at.
            length: The most bytes to read. By default, all to the end.
        """
        query = {"path": path, "offset": offset, "length": length}
        return await self._api.read("GET", self._path + "/content", query=query)

    async def read_text(self, path: PathLike, encoding: str = "utf-8") -> str:
        """Return a file's content as text.

        Args:
            path: The file in the sandbox.
            encoding: The file's encoding.

        Raises:
            UnicodeDecodeError: The file is not in that encoding.
        """
        return (await self.read(path)).decode(encoding)

    def stream(
        self, path: PathLike, *, offset: int = 0, length: int | None = None
    ) -> AsyncIterator[bytes]:
        """Yield a file's bytes in pieces, so that a large file need not fit in memory.

        Args:
            path: The file in the sandbox.
            offset: The byte to start at.
            length: The most bytes to read. By default, all to the end.
        """
        query = {"path": path, "offset": offset, "length": length}
        return self._api.pieces("GET", self._path + "/content", query=query)

    async def list(self, path: PathLike = ".", *, limit: int | None = None) -> list[FileInfo]:
        """Return a directory's entries, sorted by name. A symlink is described, not followed.

        Args:
            path: The directory in the sandbox.
            limit: The most entries to return. By default, all.
        """
        return await self._api.items(FileInfo, self._path, path=path, limit=limit)

    async def stat(self, path: PathLike, *, follow: bool = True) -> FileInfo:
        """Return the kind, size, permissions and time of a file or directory.

        Args:
            path: The path in the sandbox.
            follow: Whether to describe what a symlink points to, instead of the link itself.
        """
        query = {"path": path, "follow": follow}
        return await self._api.get(FileInfo, "GET", self._path + "/stat", query=query)

    async def exists(self, path: PathLike) -> bool:
        """Return whether a file or directory exists. A symlink counts only if its target does.

        Args:
            path: The path in the sandbox.
        """
        try:
            await self.stat(path)
        except (FileNotFoundError, NotADirectoryError):
            return False
        return True

    async def mkdir(self, path: PathLike) -> None:
        """Make a directory and any missing parents. It is no error if it exists already.

        Args:
            path: The directory in the sandbox.
        """
        await self._api.call("PUT", self._path + "/directory", query={"path": path})

    async def move(self, source: PathLike, destination: PathLike) -> None:
        """Move or rename a file or directory within the sandbox.

        Args:
            source: What to move.
            destination: Its new name, not a directory to move it into. Missing parents are made,
                and a file of that name is replaced.
        """
        await self._transfer("/move", source, destination)

    async def copy(self, source: PathLike, destination: PathLike) -> None:
        """Copy a file or directory within the sandbox.

        Args:
            source: What to copy.
            destination: The copy's name, not a directory to copy into. A file of that name is
                replaced, and a directory is merged with the copy.
        """
        await self._transfer("/copy", source, destination)

    async def _transfer(self, route: str, source: PathLike, destination: PathLike) -> None:
        document = {"source": os.fspath(source), "destination": os.fspath(destination)}
        await self._api.call("POST", self._path + route, document=document)

    async def remove(self, path: PathLike, *, recursive: bool = False) -> None:
        """Remove a file, a symlink or a directory. `/home/user` itself cannot be removed.

        Args:
            path: The path in the sandbox.
            recursive: Whether to remove a directory that is not empty, with all that it holds.
        """
        await self._api.call("DELETE", self._path, query={"path": path, "recursive": recursive})

    async def upload(
        self, local: PathLike, path: PathLike, *, progress: Progress | None = None
    ) -> None:
        """Copy a local file or directory into the sandbox.

        Args:
            local: The file or directory on this machine.
            path: The copy's name in the sandbox. A directory is merged into what is there.
            progress: A function to call with the size in bytes of each piece that is sent.
        """
        local = os.fspath(local)
        if await self._api.transport.run_blocking(partial(os.path.isdir, local)):
            from sandboxd.transfer.archive import pack

            body = counted(pack(local), progress)
            await self._api.call("PUT", self._path + "/archive", query={"path": path}, body=body)
            return
        with disk.open_regular(local) as file:
            mode = os.fstat(file.fileno()).st_mode & 0o777 | 0o600  # So that `user` can edit it.
            await self.write(path, counted(disk.chunks(file), progress), mode=mode)

    async def download(
        self, path: PathLike, local: PathLike, *, progress: Progress | None = None
    ) -> None:
        """Copy a file or directory out of the sandbox.

        A transfer that is cut off changes nothing at `local`.

        Args:
            path: The file or directory in the sandbox.
            local: The copy's name on this machine. A directory is merged into what is there.
            progress: A function to call with the size in bytes of each piece that arrives.
        """
        local = os.fspath(local)
        info, query = await self.stat(path), {"path": path}
        if info.kind != "directory":
            with disk.writing(local, 0o755 if info.mode & 0o100 else None) as file:
                await self._api.save("GET", self._path + "/content", file, progress, query=query)
            return
        import tempfile

        from sandboxd.transfer.archive import unpack

        parent = os.path.dirname(local.rstrip("/")) or "."
        os.makedirs(parent, exist_ok=True)
        spool_in = local if os.access(local + "/", os.W_OK) else parent  # /tmp may be in RAM.
        with tempfile.TemporaryFile(dir=spool_in) as spool:
            await self._api.save("GET", self._path + "/archive", spool, progress, query=query)
            spool.seek(0)
            pieces = iter(partial(spool.read, disk.CHUNK), b"")
            await self._api.transport.run_blocking(partial(unpack, pieces, local))
