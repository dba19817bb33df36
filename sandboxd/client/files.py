"""A sandbox's files. Relative paths start at /home/user, and failures are `OSError`s."""

from __future__ import annotations

import builtins
import os
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from functools import partial

from sandboxd.protocol.records import FileInfo
from sandboxd.transfer import disk

from .session import Session

PathLike = str | os.PathLike[str]
Progress = Callable[[int], object]
"""Called with the size of each piece as it is moved."""


def counted(pieces: Iterable[bytes], progress: Progress | None) -> Iterator[bytes]:
    for piece in pieces:
        yield piece
        if progress:
            progress(len(piece))


async def save(
    session: Session,
    pieces: AsyncIterator[bytes],
    write: Callable[[bytes], int],
    progress: Progress | None,
) -> None:
    async for piece in pieces:
        await session.transport.run_blocking(partial(write, piece))
        if progress:
            progress(len(piece))


class AsyncFiles:
    def __init__(self, session: Session, sandbox_path: str) -> None:
        self._session, self._path = session, f"{sandbox_path}/files"

    async def write(
        self, path: PathLike, data: bytes | str | Iterable[bytes], *, mode: int | None = None
    ) -> None:
        """Replace the file whole, making its directories. `data` may be an open binary file."""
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
        await self._session.call("PUT", self._path + "/content", query=query, body=body)

    async def read(self, path: PathLike, *, offset: int = 0, length: int | None = None) -> bytes:
        query = {"path": path, "offset": offset, "length": length}
        return await self._session.read("GET", self._path + "/content", query=query)

    async def read_text(self, path: PathLike, encoding: str = "utf-8") -> str:
        return (await self.read(path)).decode(encoding)

    def stream(
        self, path: PathLike, *, offset: int = 0, length: int | None = None
    ) -> AsyncIterator[bytes]:
        """The file in pieces."""
        return self._get("/content", path=path, offset=offset, length=length)

    async def _get(self, route: str, **query: object) -> AsyncIterator[bytes]:
        async with self._session.stream("GET", self._path + route, query=query) as pieces:
            async for piece in pieces:
                yield piece

    async def list(
        self, path: PathLike = ".", *, limit: int | None = None
    ) -> builtins.list[FileInfo]:
        """Sorted by name. With `limit`, only the first so many."""
        return await self._session.items(FileInfo, self._path, path=path, limit=limit)

    async def stat(self, path: PathLike, *, follow: bool = True) -> FileInfo:
        query = {"path": path, "follow": follow}
        return await self._session.get(FileInfo, "GET", self._path + "/stat", query=query)

    async def exists(self, path: PathLike) -> bool:
        try:
            return bool(await self.stat(path))
        except (FileNotFoundError, NotADirectoryError):
            return False

    async def mkdir(self, path: PathLike) -> None:
        """With its parents. It may exist already."""
        await self._session.call("PUT", self._path + "/directory", query={"path": path})

    async def move(self, source: PathLike, destination: PathLike) -> None:
        """`destination` is the new name itself, not a directory to move into."""
        await self._transfer("/move", source, destination)

    async def copy(self, source: PathLike, destination: PathLike) -> None:
        """A file or a directory. `destination` is the copy's own name."""
        await self._transfer("/copy", source, destination)

    async def _transfer(self, route: str, source: PathLike, destination: PathLike) -> None:
        document = {"source": os.fspath(source), "destination": os.fspath(destination)}
        await self._session.call("POST", self._path + route, document=document)

    async def remove(self, path: PathLike, *, recursive: bool = False) -> None:
        await self._session.call("DELETE", self._path, query={"path": path, "recursive": recursive})

    async def upload(
        self, local: PathLike, path: PathLike, *, progress: Progress | None = None
    ) -> None:
        """Copy a local file or directory to `path`. A directory is merged into what is there."""
        local = os.fspath(local)
        if await self._session.transport.run_blocking(partial(os.path.isdir, local)):
            from sandboxd.transfer.archive import pack

            body = counted(pack(local), progress)
            await self._session.call(
                "PUT", self._path + "/archive", query={"path": path}, body=body
            )
            return
        with disk.open_regular(local) as file:
            mode = os.fstat(file.fileno()).st_mode & 0o777 | 0o600  # The user can always edit it.
            await self.write(path, counted(disk.chunks(file), progress), mode=mode)

    async def download(
        self, path: PathLike, local: PathLike, *, progress: Progress | None = None
    ) -> None:
        """Copy a file or directory to `local`. A transfer that is cut off changes nothing there."""
        local, info = os.fspath(local), await self.stat(path)
        if info.kind != "directory":
            with disk.writing(local, 0o755 if info.mode & 0o100 else None) as file:
                await save(self._session, self.stream(path), file.write, progress)
            return
        import tempfile

        from sandboxd.transfer.archive import unpack

        parent = os.path.dirname(local.rstrip("/")) or "."
        os.makedirs(parent, exist_ok=True)
        spool_in = local if os.access(local + "/", os.W_OK) else parent  # /tmp may be memory.
        with tempfile.TemporaryFile(dir=spool_in) as spool:
            await save(self._session, self._get("/archive", path=path), spool.write, progress)
            spool.seek(0)
            pieces = iter(partial(spool.read, disk.CHUNK), b"")
            await self._session.transport.run_blocking(partial(unpack, pieces, local))
