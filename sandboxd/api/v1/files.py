"""Routes for files. A relative path starts at /home/user."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Annotated

from fastapi import APIRouter, Query, Request
from pydantic_core import to_json

from sandboxd.access import tokens as access
from sandboxd.api.openapi import TAKES_BYTES, gives
from sandboxd.api.route import Document
from sandboxd.api.services import MAX_OFFSET, SANDBOX, Services, Thread
from sandboxd.api.shortcut import busy
from sandboxd.api.streaming import Streamed
from sandboxd.protocol.records import FileInfo, Page, Role
from sandboxd.sandboxes.calls import files
from sandboxd.sandboxes.calls.files import FilePath
from sandboxd.sandboxes.lifecycle.sandbox import Sandbox
from sandboxd.sandboxes.link.call import Body

FILES = SANDBOX + "/files"
_SMALL_BODY = 64 * 1024


class Transfer(Document):
    source: FilePath
    destination: FilePath


def add_routes(router: APIRouter, services: Services) -> None:
    sandboxes = services.sandboxes

    async def to_read(thread: str) -> Sandbox:
        """A viewer's use makes no sandbox."""
        return await (sandboxes.open if access.has(Role.RUNNER) else sandboxes.get)(thread)

    @router.put(FILES + "/content", status_code=204, openapi_extra=TAKES_BYTES)
    @busy
    async def write_file(
        thread: Thread,
        path: FilePath,
        request: Request,
        mode: Annotated[str | None, Query(pattern="^0?[0-7]{3}$", description="Octal.")] = None,
    ) -> None:
        """The body is the file. It replaces the old one whole, or not at all."""
        sandbox = await sandboxes.open(thread)
        await files.write(sandbox, path, await _body(request), int(mode, 8) if mode else None)

    @router.get(FILES + "/content", **gives("application/octet-stream"))
    async def read_file(
        thread: Thread,
        path: FilePath,
        offset: Annotated[int, Query(ge=0, lt=MAX_OFFSET)] = 0,
        length: Annotated[int | None, Query(ge=0, lt=MAX_OFFSET)] = None,
    ) -> Streamed:
        content = files.read(await to_read(thread), path, offset, length)
        return Streamed(content, "application/octet-stream")

    @router.get(FILES, response_model=Page[FileInfo])
    async def list_files(
        thread: Thread,
        path: FilePath = ".",
        limit: Annotated[
            int | None, Query(ge=1, lt=MAX_OFFSET, description="Only the first names.")
        ] = None,
    ) -> Streamed:
        batches = files.entries(await to_read(thread), path, limit)
        return Streamed(_as_page(batches), "application/json")

    @router.get(FILES + "/stat")
    async def stat_file(thread: Thread, path: FilePath, follow: bool = True) -> FileInfo:
        return await files.stat(await to_read(thread), path, follow)

    @router.delete(FILES, status_code=204)
    async def remove_file(thread: Thread, path: FilePath, recursive: bool = False) -> None:
        await files.remove(await sandboxes.open(thread), path, recursive)

    @router.put(FILES + "/directory", status_code=204)
    async def make_directory(thread: Thread, path: FilePath) -> None:
        await files.mkdir(await sandboxes.open(thread), path)

    @router.post(FILES + "/move", status_code=204)
    async def move_file(thread: Thread, body: Transfer) -> None:
        await files.move(await sandboxes.open(thread), body.source, body.destination)

    @router.post(FILES + "/copy", status_code=204)
    async def copy_file(thread: Thread, body: Transfer) -> None:
        await files.copy(await sandboxes.open(thread), body.source, body.destination)

    @router.put(FILES + "/archive", status_code=204, openapi_extra=TAKES_BYTES)
    async def unpack_archive(thread: Thread, path: FilePath, request: Request) -> None:
        """The body is a tar archive, compressed or not. It is merged into the directory."""
        await files.unpack(await sandboxes.open(thread), path, await _body(request))

    @router.get(FILES + "/archive", **gives("application/x-tar"))
    async def pack_archive(thread: Thread, path: FilePath) -> Streamed:
        """The directory's contents as a tar archive."""
        return Streamed(files.pack(await to_read(thread), path), "application/x-tar")


async def _body(request: Request) -> Body:
    """A small body goes to the guest in one write with its request."""
    small = int(request.headers.get("content-length", MAX_OFFSET)) <= _SMALL_BODY
    return await request.body() if small else request.stream()


async def _as_page(batches: AsyncGenerator[list[FileInfo]]) -> AsyncGenerator[bytes]:
    """JSON written as it comes, since a directory may hold millions of names."""
    opening = lead = b'{"next":null,"items":['
    async with aclosing(batches):
        async for batch in batches:
            if batch:
                yield lead + to_json(batch)[1:-1]
                lead = b","
    yield opening * (lead is opening) + b"]}"
