"""The routes that write a file and list a directory."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Annotated

from fastapi import Query, Request
from pydantic_core import to_json

from sandboxd.api.routes import Routes
from sandboxd.api.streaming import Streamed
from sandboxd.protocol.records import FileInfo, Page
from sandboxd.services.files import FilePath, FileService
from sandboxd.services.inputs import MAX_NUMBER, Thread

from .paths import FILES

Mode = Annotated[str | None, Query(pattern="^0?[0-7]{3}$", description="Permissions, in octal.")]
Limit = Annotated[int | None, Query(ge=1, lt=MAX_NUMBER, description="Only the first names.")]

_SMALL_BODY = 64 * 1024
"""A body up to this size is read whole, and goes to the guest in one write with its request."""


def add_routes(routes: Routes, files: FileService) -> None:
    @routes.adapt(f"PUT {FILES}/content", files.write_file)
    async def write(request: Request, thread: Thread, path: FilePath, mode: Mode = None) -> None:
        is_small = int(request.headers.get("content-length", MAX_NUMBER)) <= _SMALL_BODY
        content = await request.body() if is_small else request.stream()
        await files.write_file(request.user, thread, path, content, int(mode, 8) if mode else None)

    @routes.adapt(f"GET {FILES}", files.list_files, response_model=Page[FileInfo])
    async def list_directory(
        request: Request, thread: Thread, path: FilePath = ".", limit: Limit = None
    ) -> Streamed:
        batches = files.list_files(request.user, thread, path, limit)
        return Streamed(_as_page(batches), "application/json")


async def _as_page(batches: AsyncGenerator[list[FileInfo]]) -> AsyncGenerator[bytes]:
    """Write a page's JSON as its items come, since a directory may hold millions of names."""
    opening, has_begun = b'{"next":null,"items":[', False
    async with aclosing(batches):
        async for batch in batches:
            if batch:
                yield (b"," if has_begun else opening) + to_json(batch)[1:-1]
                has_begun = True
    yield b"]}" if has_begun else opening + b"]}"
