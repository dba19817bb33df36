"""Use cases for the Library, which has the outputs that the agent has saved for people."""

import asyncio
from collections.abc import AsyncGenerator
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from sandboxd.access.caller import Caller, takes
from sandboxd.protocol.records import Page, Role
from sandboxd.services.inputs import Document
from sandboxd_agent.records import OutputInfo, TableRows
from sandboxd_agent.workspace import table_outputs
from sandboxd_agent.workspace.library import Library

Version = Annotated[int | None, Field(ge=1, description="By default, the latest.")]
Words = Annotated[str, Field(max_length=500)]


class RowChanges(Document):
    changes: list[table_outputs.RowChange] = Field(max_length=1000)


@dataclass(frozen=True)
class Download:
    """A file for the caller to save."""

    name: str
    media_type: str
    size: int
    content: AsyncGenerator[bytes]


async def _as_stream(content: bytes) -> AsyncGenerator[bytes]:
    yield content


@dataclass
class OutputService:
    library: Library

    @takes(Role.VIEWER)
    async def search_library(
        self, caller: Caller, q: Words = "", thread: str | None = None
    ) -> Page[OutputInfo]:
        """List the latest version of each output that has all the words of `q`, newest first."""
        return Page(await self.library.find(caller.workspace, q, thread))

    @takes(Role.VIEWER)
    async def list_versions(self, caller: Caller, output: str) -> Page[OutputInfo]:
        return Page(await self.library.versions(caller.workspace, output))

    @takes(Role.VIEWER)
    async def download_output(self, caller: Caller, output: str, version: Version) -> Download:
        """Download an output. A table comes as CSV in which a spreadsheet finds no formula."""
        found = await self.library.get(caller.workspace, output, version)
        if found.kind != "table":
            content = self.library.content.stream([found.digest])
            return Download(found.name, found.media_type, found.size, content)
        csv = await asyncio.to_thread(table_outputs.for_spreadsheet, await self.library.rows(found))
        return Download(found.name, found.media_type, len(csv), _as_stream(csv))

    @takes(Role.VIEWER)
    async def read_rows(
        self,
        caller: Caller,
        output: str,
        version: Version = None,
        first: Annotated[int, Field(ge=1)] = 1,
        limit: Annotated[int, Field(ge=1, le=10_000)] = 1000,
    ) -> TableRows:
        """Read rows of a table. Row 1 is the first below the names of the columns."""
        rows = await self.library.rows(await self.library.get(caller.workspace, output, version))
        return TableRows(rows[0], rows[first : first + limit], len(rows) - 1)

    @takes(Role.RUNNER)
    async def write_rows(self, caller: Caller, output: str, body: RowChanges) -> OutputInfo:
        """Change rows of a table. All the changes together make one new version."""
        origin = {"by": caller.member, "run": None}
        return await self.library.change_rows(caller.workspace, output, body.changes, origin)

    @takes(Role.BUILDER)
    async def delete_output(self, caller: Caller, output: str) -> None:
        """Delete an output with all of its versions."""
        await self.library.delete(caller.workspace, output)
