"""Routes for the Library."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Query, Response
from pydantic import Field

from sandboxd.access import tokens as access
from sandboxd.api.openapi import gives
from sandboxd.api.route import BUILDER, Document, Route
from sandboxd.protocol.records import Page
from sandboxd_agent.records import OutputInfo, TableRows
from sandboxd_agent.workspace import table_outputs

from . import AllThreads
from .downloads import attachment, download

router = APIRouter(route_class=Route)

OUTPUT = "/v1/outputs/{output}"
Version = Annotated[int | None, Query(ge=1, description="By default, the latest.")]
# What a model wrote must never run as one of our pages.
_INERT = {
    "Content-Security-Policy": "sandbox; default-src 'none'",
    "X-Content-Type-Options": "nosniff",
}


class RowChanges(Document):
    changes: list[table_outputs.RowChange] = Field(max_length=1000)


@router.get("/v1/outputs")
async def search_library(
    threads: AllThreads, q: Annotated[str, Query(max_length=500)] = "", thread: str | None = None
) -> Page[OutputInfo]:
    """The latest version of each, newest first."""
    return Page(await threads.library.find(access.workspace(), q, thread))


@router.get(OUTPUT + "/versions")
async def list_versions(threads: AllThreads, output: str) -> Page[OutputInfo]:
    return Page(await threads.library.versions(access.workspace(), output))


@router.get(OUTPUT + "/content", **gives("*/*"))
async def download_output(threads: AllThreads, output: str, version: Version = None) -> Response:
    """A table comes as CSV in which a spreadsheet finds no formula."""
    found = await threads.library.get(access.workspace(), output, version)
    headers = _INERT | attachment(found.name)
    if found.kind != "table":
        return download(
            threads.library.content, found.digest, found.size, found.media_type, headers
        )
    content = await asyncio.to_thread(
        table_outputs.for_spreadsheet, await threads.library.rows(found)
    )
    return Response(content, headers=headers, media_type=found.media_type)


@router.get(OUTPUT + "/rows")
async def read_rows(
    threads: AllThreads,
    output: str,
    version: Version = None,
    first: Annotated[int, Query(ge=1)] = 1,
    limit: Annotated[int, Query(ge=1, le=10_000)] = 1000,
) -> TableRows:
    rows = await threads.library.rows(
        await threads.library.get(access.workspace(), output, version)
    )
    return TableRows(rows[0], rows[first : first + limit], len(rows) - 1)


@router.patch(OUTPUT + "/rows")
async def write_rows(threads: AllThreads, output: str, body: RowChanges) -> OutputInfo:
    """The changes make one new version."""
    origin = {"by": access.member(), "run": None}
    return await threads.library.change_rows(access.workspace(), output, body.changes, origin)


@router.delete(OUTPUT, status_code=204, openapi_extra=BUILDER)
async def delete_output(threads: AllThreads, output: str) -> None:
    await threads.library.delete(access.workspace(), output)
