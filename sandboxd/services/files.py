"""Use cases for a sandbox's files. A relative path starts at /home/user.

The guest does all the work, with the permissions of the sandbox's user: see guest/calls/files.py.
"""

from collections.abc import AsyncGenerator, AsyncIterator
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from sandboxd.access.caller import Caller, takes
from sandboxd.protocol.records import FileInfo, Role
from sandboxd.sandboxes.calls.commands import Text
from sandboxd.sandboxes.lifecycle.manager import Sandboxes
from sandboxd.sandboxes.lifecycle.sandbox import Sandbox
from sandboxd.sandboxes.link.call import Body, parse

from .inputs import Document, Offset, Thread

FilePath = Annotated[Text, Field(min_length=1, max_length=4096, examples=["data/a.csv"])]


class Transfer(Document):
    source: FilePath
    destination: FilePath


@dataclass
class FileService:
    sandboxes: Sandboxes

    async def _to_read(self, caller: Caller, thread: str) -> Sandbox:
        """Return the thread's sandbox. Reading makes a new one only for those who could write."""
        if caller.has(Role.RUNNER):
            return await self.sandboxes.open(caller, thread)
        return await self.sandboxes.get(caller, thread)

    async def _download(
        self, caller: Caller, thread: str, call: str, **arguments: object
    ) -> AsyncGenerator[bytes]:
        sandbox = await self._to_read(caller, thread)
        async with sandbox.use() as link, link.call(call, None, **arguments) as exchange:
            async for _, payload in exchange.frames():
                yield payload

    async def _change(
        self, caller: Caller, thread: str, call: str, body: Body | None = None, **arguments: object
    ) -> None:
        await (await self.sandboxes.open(caller, thread)).ask(dict, call, body, **arguments)

    @takes(Role.RUNNER)
    async def write_file(
        self, caller: Caller, thread: str, path: str, content: Body, mode: int | None
    ) -> None:
        """Write a file. It replaces an old one whole, or not at all."""
        await self._change(caller, thread, "write", content, path=path, mode=mode)

    @takes(Role.VIEWER)
    async def read_file(
        self,
        caller: Caller,
        thread: Thread,
        path: FilePath,
        offset: Offset = 0,
        length: Offset | None = None,
    ) -> AsyncGenerator[bytes]:
        return self._download(caller, thread, "read", path=path, offset=offset, length=length)

    @takes(Role.VIEWER)
    async def list_files(
        self, caller: Caller, thread: str, path: str, limit: int | None
    ) -> AsyncGenerator[list[FileInfo]]:
        """List a directory, sorted by name."""
        sandbox = await self._to_read(caller, thread)
        async with sandbox.use() as link, link.call("entries", path=path, limit=limit) as call:
            async for _, batch in call.frames():
                yield parse(list[FileInfo], batch)

    @takes(Role.VIEWER)
    async def stat_file(
        self, caller: Caller, thread: Thread, path: FilePath, follow: bool = True
    ) -> FileInfo:
        """Describe a file. Without `follow`, a symbolic link is described instead of its target."""
        sandbox = await self._to_read(caller, thread)
        return await sandbox.ask(FileInfo, "describe", path=path, follow=follow)

    @takes(Role.RUNNER)
    async def remove_file(
        self, caller: Caller, thread: Thread, path: FilePath, recursive: bool = False
    ) -> None:
        await self._change(caller, thread, "remove", path=path, recursive=recursive)

    @takes(Role.RUNNER)
    async def make_directory(self, caller: Caller, thread: Thread, path: FilePath) -> None:
        await self._change(caller, thread, "mkdir", path=path)

    @takes(Role.RUNNER)
    async def move_file(self, caller: Caller, thread: Thread, body: Transfer) -> None:
        await self._change(caller, thread, "move", **vars(body))

    @takes(Role.RUNNER)
    async def copy_file(self, caller: Caller, thread: Thread, body: Transfer) -> None:
        await self._change(caller, thread, "copy", **vars(body))

    @takes(Role.RUNNER)
    async def unpack_archive(
        self, caller: Caller, thread: Thread, path: FilePath, content: AsyncIterator[bytes]
    ) -> None:
        """Merge a tar archive, compressed or not, into a directory."""
        await self._change(caller, thread, "unpack_directory", content, path=path)

    @takes(Role.VIEWER)
    async def pack_archive(
        self, caller: Caller, thread: Thread, path: FilePath
    ) -> AsyncGenerator[bytes]:
        """Stream a directory's contents as a tar archive."""
        return self._download(caller, thread, "pack_directory", path=path)
