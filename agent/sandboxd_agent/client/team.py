"""A workspace's agents, connections, memories, skills, projects, suggestions and outputs."""

import base64
import os
from pathlib import Path
from typing import Any
from urllib.parse import quote

from sandboxd.client.daemon_api import DaemonApi
from sandboxd.client.files import PathLike
from sandboxd_agent.records import (
    MemoryRecord,
    OutputInfo,
    Resource,
    ResourceKind,
    Suggestion,
    TableRows,
)


def _route(*parts: object) -> str:
    """Return the API's path that is made of these parts, each quoted."""
    return "/v1/" + "/".join(quote(str(part), safe="") for part in parts)


class AsyncTeam:
    """A workspace's resources and the agents' suggestions, as `client.team`.

    A resource is an agent, a connection, a memory, a skill or a project. Its `kind` is the plural:
    `agents`, `connections`, `memories`, `skills` or `projects`. A change takes a builder's token. A
    call raises `NotFound` if something that it names does not exist.
    """

    def __init__(self, api: DaemonApi) -> None:
        self._api = api

    async def resources(self, kind: ResourceKind) -> list[Resource]:
        """Return the current revision of each resource of one kind, sorted by name.

        Args:
            kind: The kind of resource.
        """
        return await self._api.items(Resource, _route(kind))

    async def get(self, kind: ResourceKind, name: str) -> Resource:
        """Return the current revision of one resource.

        Args:
            kind: The kind of resource.
            name: Its name.
        """
        return await self._api.get(Resource, "GET", _route(kind, name))

    async def save(
        self,
        kind: ResourceKind,
        name: str,
        spec: dict[str, Any] | None = None,
        *,
        current: bool = True,
    ) -> Resource:
        """Make or replace a resource, and return its new revision.

        Args:
            kind: The kind of resource.
            name: Its name: up to 40 lower-case letters, digits, `-` or `_`.
            spec: Its definition. For an agent or a connection, this has the keys of its TOML file.
                A memory or a project has only a `description`. For a skill, use `save_skill`.
            current: Whether runs use an agent's new revision from now on. If not, only messages
                that name the `revision` do.

        Raises:
            Invalid: The name or the definition is not valid.
            Forbidden: A connection leads to a program or an internal address, and the token is not
                that of an admin of the `default` workspace.
        """
        options = {"document": spec or {}, "query": {"current": current}}
        return await self._api.get(Resource, "PUT", _route(kind, name), **options)

    async def save_skill(self, folder: PathLike, name: str | None = None) -> Resource:
        """Make or replace a skill from a local folder, leaving out hidden files and symlinks.

        Args:
            folder: A folder with a `SKILL.md`, whose front matter has a `description`.
            name: The skill's name. The default is the folder's name in lower case.

        Raises:
            Invalid: `SKILL.md` is missing or malformed.
        """

        def read() -> dict[str, str]:
            files = {}
            for path in Path(folder).rglob("*"):
                inside = path.relative_to(folder)
                hidden = any(part.startswith(".") for part in inside.parts)
                if path.is_file() and not path.is_symlink() and not hidden:
                    files[str(inside)] = base64.b64encode(path.read_bytes()).decode()
            return files

        files = await self._api.transport.run_blocking(read)
        name = name or os.path.basename(os.path.abspath(folder)).lower()  # noqa: ASYNC240
        return await self.save("skills", name, {"files": files})

    async def delete(self, kind: ResourceKind, name: str) -> None:
        """Delete a resource. A project's threads and files, or a memory's records, go with it.

        Args:
            kind: The kind of resource.
            name: Its name.

        Raises:
            Conflict: An agent uses the resource, or it is the default agent or one with threads, or
                it is a project in which a run is active.
        """
        await self._api.call("DELETE", _route(kind, name))

    async def revisions(self, agent: str) -> list[Resource]:
        """Return all revisions of an agent, oldest first.

        Args:
            agent: The agent's name.
        """
        return await self._api.items(Resource, _route("agents", agent, "revisions"))

    async def use_revision(self, agent: str, revision: int) -> None:
        """Make one of an agent's revisions the current one, which new runs use.

        Args:
            agent: The agent's name.
            revision: The revision's number.
        """
        await self._api.call("POST", _route("agents", agent, "revisions", revision, "use"))

    async def records(self, memory: str, words: str | None = None) -> list[MemoryRecord]:
        """Return up to 1,000 records of a memory.

        Args:
            memory: The memory's name.
            words: Words to search for, to get the best matches. By default, the latest records.
        """
        return await self._api.items(MemoryRecord, _route("memories", memory, "records"), q=words)

    async def remember(self, memory: str, text: str) -> MemoryRecord:
        """Add a record to a memory, and return it.

        Args:
            memory: The memory's name.
            text: What to remember.
        """
        path = _route("memories", memory, "records")
        return await self._api.get(MemoryRecord, "POST", path, document={"text": text})

    async def forget(self, memory: str, record: int) -> None:
        """Remove a record from a memory.

        Args:
            memory: The memory's name.
            record: The record's id.
        """
        await self._api.call("DELETE", _route("memories", memory, "records", record))

    async def suggestions(self) -> list[Suggestion]:
        """Return the suggestions that wait for a builder to accept or dismiss them."""
        return await self._api.items(Suggestion, _route("suggestions"))

    async def settle(self, suggestion: str, accept: bool) -> None:
        """Accept or dismiss a suggestion.

        Args:
            suggestion: The suggestion's id.
            accept: Whether to save it, which gives its agent a new revision.

        Raises:
            Conflict: It would replace an existing skill, or the agent has no room for it.
        """
        await self._api.call("POST", _route("suggestions", suggestion), document={"accept": accept})


class AsyncLibrary:
    """The outputs that a workspace's agents have saved, as `client.library`.

    Outputs outlive their threads. A call raises `NotFound` if there is no such output or version.
    """

    def __init__(self, api: DaemonApi) -> None:
        self._api = api

    async def search(self, words: str = "", *, thread: str | None = None) -> list[OutputInfo]:
        """Return the latest version of each output, newest first.

        Args:
            words: Words to search for. Only the outputs that have all of them are returned.
            thread: A thread's id, to return only that thread's outputs.
        """
        return await self._api.items(OutputInfo, _route("outputs"), q=words, thread=thread)

    async def versions(self, id: str) -> list[OutputInfo]:
        """Return all versions of an output, oldest first.

        Args:
            id: The output's id.
        """
        return await self._api.items(OutputInfo, _route("outputs", id, "versions"))

    async def read(self, id: str, version: int | None = None) -> bytes:
        """Return an output's content.

        A table comes as CSV, in which a cell that a spreadsheet would take for a formula starts
        with an apostrophe.

        Args:
            id: The output's id.
            version: The version's number. By default, the latest.
        """
        path = _route("outputs", id, "content")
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
        query = {"first": first, "limit": limit}
        return await self._api.get(TableRows, "GET", _route("outputs", id, "rows"), query=query)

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
        path = _route("outputs", id, "rows")
        return await self._api.get(OutputInfo, "PATCH", path, document={"changes": changes})

    async def delete(self, id: str) -> None:
        """Delete an output with all of its versions. This takes a builder's token.

        Args:
            id: The output's id.
        """
        await self._api.call("DELETE", _route("outputs", id))
