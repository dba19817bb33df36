"""The outputs that a workspace's agents have saved."""

from typing import Any

from sandboxd.client.daemon_api import ClientPart
from sandboxd_agent.records import OutputInfo, TableRows


class AsyncLibrary(ClientPart):
    """The outputs that a workspace's agents have saved, as `client.library`.

    Outputs outlive their threads. A call raises `NotFound` if there is no such output or version.
    """

    async def search(self, words: str = "", *, thread: str | None = None) -> list[OutputInfo]:
        """Return the latest version of each output, newest first.

        Args:
            words: Words to search for. Only the outputs that have all of them are returned.
            thread: A thread's id, to return only that thread's outputs.
        """
        return await self._api.items(OutputInfo, self._route("outputs"), q=words, thread=thread)

    async def versions(self, id: str) -> list[OutputInfo]:
        """Return all versions of an output, oldest first.

        Args:
            id: The output's id.
        """
        return await self._api.items(OutputInfo, self._route("outputs", id, "versions"))

    async def read(self, id: str, version: int | None = None) -> bytes:
        """Return an output's content.

        A table comes as CSV, in which a cell that a spreadsheet would take for a formula starts
        with an apostrophe.

        Args:
            id: The output's id.
            version: The version's number. By default, the latest.
        """
        path = self._route("outputs", id, "content")
        return await self._api.read("GET", path, query={"version": version})

    async def rows(self, id: str, first: int = 1, limit: int = 1000) -> TableRows:
        """Return rows of the latest version of a table.

        Args:
            id: The output's id.
            first: The number of the first row to return. The row after the header is 1.
            limit: The most rows to return, up to 10,000.

        Raises:
            Conflict: The output is not a table.
        """
        path, query = self._route("outputs", id, "rows"), {"first": first, "limit": limit}
        return await self._api.get(TableRows, "GET", path, query=query)

    async def write_rows(self, id: str, changes: list[dict[str, Any]]) -> OutputInfo:
        """Add, change or delete rows of a table, and return the one new version that this makes.

        Args:
            id: The output's id.
            changes: Up to 1,000 changes, each like `{"row": 3, "values": {"city": "Oslo"}}`. One
                without `row` adds a row, and one whose `values` is None deletes the row.

        Raises:
            Conflict: The output is not a table.
            Invalid: The table has no such row or column.
        """
        path = self._route("outputs", id, "rows")
        return await self._api.get(OutputInfo, "PATCH", path, document={"changes": changes})

    async def delete(self, id: str) -> None:
        """Delete an output with all of its versions. This takes a builder's token.

        Args:
            id: The output's id.
        """
        await self._api.call("DELETE", self._route("outputs", id))
