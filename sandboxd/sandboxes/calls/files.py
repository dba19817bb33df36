"""Files in a sandbox. The guest does all the work, with the permissions of the sandbox's user."""

from collections.abc import AsyncGenerator
from typing import Annotated

from pydantic import Field

from sandboxd.protocol.records import FileInfo
from sandboxd.sandboxes.lifecycle.sandbox import Sandbox
from sandboxd.sandboxes.link.call import Body, parse

from .commands import Text

FilePath = Annotated[Text, Field(min_length=1, max_length=4096, examples=["data/a.csv"])]


async def _download(sandbox: Sandbox, call: str, **arguments: object) -> AsyncGenerator[bytes]:
    async with sandbox.use() as link, link.call(call, None, **arguments) as exchange:
        async for _, payload in exchange.frames():
            yield payload


def read(sandbox: Sandbox, path: str, offset: int, length: int | None) -> AsyncGenerator[bytes]:
    return _download(sandbox, "read", path=path, offset=offset, length=length)


def pack(sandbox: Sandbox, path: str) -> AsyncGenerator[bytes]:
    return _download(sandbox, "pack_directory", path=path)


async def entries(sandbox: Sandbox, path: str, limit: int | None) -> AsyncGenerator[list[FileInfo]]:
    """In batches, sorted by name."""
    async with sandbox.use() as link, link.call("entries", path=path, limit=limit) as call:
        async for _, payload in call.frames():
            yield parse(list[FileInfo], payload)


async def write(sandbox: Sandbox, path: str, content: Body, mode: int | None) -> None:
    await sandbox.ask(dict, "write", content, path=path, mode=mode)


async def unpack(sandbox: Sandbox, path: str, archive: Body) -> None:
    await sandbox.ask(dict, "unpack_directory", archive, path=path)


async def stat(sandbox: Sandbox, path: str, follow: bool) -> FileInfo:
    return await sandbox.ask(FileInfo, "describe", path=path, follow=follow)


async def mkdir(sandbox: Sandbox, path: str) -> None:
    await sandbox.ask(dict, "mkdir", path=path)


async def move(sandbox: Sandbox, source: str, destination: str) -> None:
    await sandbox.ask(dict, "move", source=source, destination=destination)


async def copy(sandbox: Sandbox, source: str, destination: str) -> None:
    await sandbox.ask(dict, "copy", source=source, destination=destination)


async def remove(sandbox: Sandbox, path: str, recursive: bool) -> None:
    await sandbox.ask(dict, "remove", path=path, recursive=recursive)
