"""A workspace's agents, connections, memories, skills, projects, suggestions and outputs."""

from __future__ import annotations

import base64
import os
from pathlib import Path
from typing import Any
from urllib.parse import quote

from sandboxd.client.files import PathLike
from sandboxd.client.session import Session
from sandboxd_agent.records import (
    MemoryRecord,
    OutputInfo,
    Resource,
    ResourceKind,
    Suggestion,
    TableRows,
)


def _at(*parts: object) -> str:
    return "/v1/" + "/".join(quote(str(part), safe="") for part in parts)


class AsyncTeam:
    def __init__(self, session: Session) -> None:
        self._session = session

    async def resources(self, kind: ResourceKind) -> list[Resource]:
        return await self._session.items(Resource, _at(kind))

    async def get(self, kind: ResourceKind, name: str) -> Resource:
        return await self._session.get(Resource, "GET", _at(kind, name))

    async def save(
        self,
        kind: ResourceKind,
        name: str,
        spec: dict[str, Any] | None = None,
        *,
        current: bool = True,
    ) -> Resource:
        """Without `current`, an agent's new revision is used only by messages that pin it."""
        options = {"document": spec or {}, "query": {"current": current}}
        return await self._session.get(Resource, "PUT", _at(kind, name), **options)

    async def save_skill(self, folder: PathLike, name: str | None = None) -> Resource:
        """A folder with a SKILL.md. Hidden files and links are left out."""

        def read() -> dict[str, str]:
            paths = (
                path.relative_to(folder)
                for path in Path(folder).rglob("*")
                if path.is_file() and not path.is_symlink()
            )
            shown = (path for path in paths if not any(part[0] == "." for part in path.parts))
            return {str(p): base64.b64encode(Path(folder, p).read_bytes()).decode() for p in shown}

        files = await self._session.transport.run_blocking(read)
        name = name or os.path.basename(os.path.abspath(folder)).lower()  # noqa: ASYNC240
        return await self.save("skills", name, {"files": files})

    async def delete(self, kind: ResourceKind, name: str) -> None:
        await self._session.call("DELETE", _at(kind, name))

    async def revisions(self, agent: str) -> list[Resource]:
        return await self._session.items(Resource, _at("agents", agent, "revisions"))

    async def use_revision(self, agent: str, revision: int) -> None:
        await self._session.call("POST", _at("agents", agent, "revisions", revision, "use"))

    async def records(self, memory: str, words: str | None = None) -> list[MemoryRecord]:
        return await self._session.items(MemoryRecord, _at("memories", memory, "records"), q=words)

    async def remember(self, memory: str, text: str) -> MemoryRecord:
        path = _at("memories", memory, "records")
        return await self._session.get(MemoryRecord, "POST", path, document={"text": text})

    async def forget(self, memory: str, record: int) -> None:
        await self._session.call("DELETE", _at("memories", memory, "records", record))

    async def suggestions(self) -> list[Suggestion]:
        return await self._session.items(Suggestion, _at("suggestions"))

    async def settle(self, suggestion: str, accept: bool) -> None:
        await self._session.call(
            "POST", _at("suggestions", suggestion), document={"accept": accept}
        )


class AsyncLibrary:
    def __init__(self, session: Session) -> None:
        self._session = session

    async def search(self, words: str = "", *, thread: str | None = None) -> list[OutputInfo]:
        return await self._session.items(OutputInfo, _at("outputs"), q=words, thread=thread)

    async def versions(self, id: str) -> list[OutputInfo]:
        return await self._session.items(OutputInfo, _at("outputs", id, "versions"))

    async def read(self, id: str, version: int | None = None) -> bytes:
        path = _at("outputs", id, "content")
        return await self._session.read("GET", path, query={"version": version})

    async def rows(self, id: str, first: int = 1, limit: int = 1000) -> TableRows:
        query = {"first": first, "limit": limit}
        return await self._session.get(TableRows, "GET", _at("outputs", id, "rows"), query=query)

    async def write_rows(self, id: str, changes: list[dict[str, Any]]) -> OutputInfo:
        """Each is {"row": 3, "values": {...}}. No row adds one, and values of None delete it."""
        path = _at("outputs", id, "rows")
        return await self._session.get(OutputInfo, "PATCH", path, document={"changes": changes})

    async def delete(self, id: str) -> None:
        await self._session.call("DELETE", _at("outputs", id))
