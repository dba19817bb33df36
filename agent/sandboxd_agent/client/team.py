"""A workspace's agents, connections, memories, skills, projects and suggestions."""

import os
from base64 import b64encode
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sandboxd.client.daemon_api import ClientPart
from sandboxd.client.files import PathLike
from sandboxd_agent.records import MemoryRecord, Resource, ResourceKind, Suggestion


def _visible_files(folder: Path) -> Iterator[Path]:
    """Yield the files below a folder. Unlike `rglob`, this raises if a folder cannot be read."""
    for path in folder.iterdir():
        if path.name.startswith(".") or path.is_symlink():
            continue
        if path.is_dir():
            yield from _visible_files(path)
        elif path.is_file():
            yield path


class AsyncTeam(ClientPart):
    """A workspace's resources and the agents' suggestions, as `client.team`.

    A resource is an agent, a connection, a memory, a skill or a project. Its `kind` is the plural:
    `agents`, `connections`, `memories`, `skills` or `projects`. A change takes a builder's token. A
    call raises `NotFound` if something that it names does not exist.
    """

    async def resources(self, kind: ResourceKind) -> list[Resource]:
        """Return the current revision of each resource of one kind, sorted by name.

        Args:
            kind: The kind of resource.
        """
        return await self._api.items(Resource, self._route(kind))

    async def get(self, kind: ResourceKind, name: str) -> Resource:
        """Return the current revision of one resource.

        Args:
            kind: The kind of resource.
            name: Its name.
        """
        return await self._api.get(Resource, "GET", self._route(kind, name))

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
        return await self._api.get(Resource, "PUT", self._route(kind, name), **options)

    async def save_skill(self, folder: PathLike, name: str | None = None) -> Resource:
        """Make or replace a skill from a local folder, leaving out hidden files and symlinks.

        Args:
            folder: A folder with a `SKILL.md`, whose front matter has a `description`.
            name: The skill's name. The default is the folder's name in lower case.

        Raises:
            Invalid: `SKILL.md` is missing or malformed.
        """

        def read() -> dict[str, str]:
            paths = {str(path.relative_to(folder)): path for path in _visible_files(Path(folder))}
            return {name: b64encode(path.read_bytes()).decode() for name, path in paths.items()}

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
        await self._api.call("DELETE", self._route(kind, name))

    async def revisions(self, agent: str) -> list[Resource]:
        """Return all revisions of an agent, oldest first.

        Args:
            agent: The agent's name.
        """
        return await self._api.items(Resource, self._route("agents", agent, "revisions"))

    async def use_revision(self, agent: str, revision: int) -> None:
        """Make one of an agent's revisions the current one, which new runs use.

        Args:
            agent: The agent's name.
            revision: The revision's number.
        """
        await self._api.call("POST", self._route("agents", agent, "revisions", revision, "use"))

    async def records(self, memory: str, words: str | None = None) -> list[MemoryRecord]:
        """Return up to 1,000 records of a memory.

        Args:
            memory: The memory's name.
            words: Words to search for, to get the best matches. By default, the latest records.
        """
        path = self._route("memories", memory, "records")
        return await self._api.items(MemoryRecord, path, q=words)

    async def remember(self, memory: str, text: str) -> MemoryRecord:
        """Add a record to a memory, and return it.

        Args:
            memory: The memory's name.
            text: What to remember.
        """
        path = self._route("memories", memory, "records")
        return await self._api.get(MemoryRecord, "POST", path, document={"text": text})

    async def forget(self, memory: str, record: int) -> None:
        """Remove a record from a memory.

        Args:
            memory: The memory's name.
            record: The record's id.
        """
        await self._api.call("DELETE", self._route("memories", memory, "records", record))

    async def suggestions(self) -> list[Suggestion]:
        """Return the suggestions that wait for a builder to accept or dismiss them."""
        return await self._api.items(Suggestion, self._route("suggestions"))

    async def settle(self, suggestion: str, accept: bool) -> None:
        """Accept or dismiss a suggestion.

        Args:
            suggestion: The suggestion's id.
            accept: Whether to save it, which gives its agent a new revision.

        Raises:
            Conflict: It would replace an existing skill, or the agent has no room for it.
        """
        path = self._route("suggestions", suggestion)
        await self._api.call("POST", path, document={"accept": accept})
