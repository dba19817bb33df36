"""Outputs: files that the agent has saved for people. They have versions, and outlive threads."""

import asyncio
import mimetypes
import secrets
from typing import Any

from sqlalchemy import Connection, Select, column, func, select, table

from sandboxd.errors import Conflict, Invalid, NotFound, TooLarge
from sandboxd.storage.content.store import ContentStore
from sandboxd.storage.database import Database
from sandboxd_agent.records import OutputInfo
from sandboxd_agent.storage.contents import HOLDER
from sandboxd_agent.storage.rows import now, record_of
from sandboxd_agent.storage.tables import outputs
from sandboxd_agent.threads.search import terms_of
from sandboxd_agent.threads.thread import Thread

from . import table_outputs
from .table_outputs import RowChange

MAX_OUTPUT = 100_000_000
"""How many bytes an output may have."""
_SUFFIXES = {
    "table": (".csv", ".tsv"),
    "document": (".md", ".txt", ".pdf", ".docx"),
    "page": (".html", ".htm"),
    "slides": (".pptx", ".odp"),
    "image": (".png", ".jpg", ".jpeg", ".gif", ".webp", ".svg"),
}
"""The endings of a name that give an output its kind. Any other output is a `file`."""
_index = table("output_search", column("rowid"), column("text"), column("output_search"))


def _kind_of(name: str) -> str:
    return next((kind for kind, ends in _SUFFIXES.items() if name.lower().endswith(ends)), "file")


def _latest(workspace: str) -> Select[tuple[object, ...]]:
    """Select the latest version of each of the workspace's outputs, newest first."""
    number = outputs.c.number
    newest = select(func.max(number)).filter_by(workspace=workspace).group_by(outputs.c.id)
    return outputs.select().where(number.in_(newest)).order_by(number.desc())


def _insert_version(db: Connection, row: dict[str, Any], text: str) -> OutputInfo:
    """Store `row` as its output's next version, unless the latest has that content and title.

    `text` replaces the output's text in the full-text index.
    """
    same_name = outputs.select().filter_by(scope=row["scope"], name=row["name"])
    last = db.execute(same_name.order_by(outputs.c.version.desc())).first()
    if last and (last.digest, last.title) == (row["digest"], row["title"]):
        return record_of(OutputInfo, last)
    id, version = f"o{secrets.token_hex(8)}", 1
    if last:
        id, version = last.id, last.version + 1
        db.execute(_index.delete().where(_index.c.rowid == last.number))
    insert = outputs.insert().values(id=id, version=version, created_at=now(), **row)
    made = db.execute(insert.returning(outputs)).one()
    db.execute(_index.insert().values(rowid=made.number, text=f"{made.name} {made.title} {text}"))
    return record_of(OutputInfo, made)


class Library:
    """The outputs of all workspaces. Each version is a row, with its bytes in the content store."""

    def __init__(self, database: Database, content: ContentStore) -> None:
        self._database, self.content = database, content
        self._changing = asyncio.Lock()
        """Lets one change through at a time, so that none is made to a version that is outdated."""

    async def find(self, workspace: str, words: str, thread: str | None) -> list[OutputInfo]:
        """Return the latest versions that have all the words, and are from `thread` if given."""
        query = _latest(workspace).filter_by(thread=thread) if thread else _latest(workspace)
        if terms := terms_of(words):
            match = _index.c.output_search.match(" ".join(f'"{term}"*' for term in terms))
            query = query.where(outputs.c.number.in_(select(_index.c.rowid).where(match)))
        return [record_of(OutputInfo, row) for row in await self._database.read(query)]

    async def versions(self, workspace: str, id: str) -> list[OutputInfo]:
        """Return every version of an output, oldest first, or raise `NotFound`."""
        query = outputs.select().filter_by(workspace=workspace, id=id).order_by("version")
        if not (rows := await self._database.read(query)):
            raise NotFound(f"There is no output {id!r}.")
        return [record_of(OutputInfo, row) for row in rows]

    async def get(self, workspace: str, id: str, version: int | None = None) -> OutputInfo:
        """Return this version of an output, by default the latest, or raise `NotFound`."""
        versions = await self.versions(workspace, id)
        if version and version > len(versions):
            raise NotFound(f"The output has no version {version}.")
        return versions[version - 1] if version else versions[-1]

    async def named(self, thread: Thread, name: str) -> OutputInfo | None:
        """Return the latest version of the output that has `name` as its name or id, if any.

        The thread's own output is preferred, then its session's, then the workspace's newest.
        """
        query = _latest(thread.workspace).where((outputs.c.name == name) | (outputs.c.id == name))
        rows = await self._database.read(query)
        rank = {thread.row["session"]: 1, thread.id: 0}
        best = min(rows, key=lambda row: rank.get(row.scope, 2), default=None)
        return record_of(OutputInfo, best) if best else None

    async def save(self, thread: Thread, name: str, title: str, content: bytes) -> OutputInfo:
        """Save a file from the thread's active run. Under a name in use, it is a new version.

        A regular CSV or TSV file becomes a table, which the thread shares with its forks.
        """
        if (kind := _kind_of(name)) == "table":
            try:
                content = await asyncio.to_thread(table_outputs.normalized, content)
                name = f"{name[:-4]}.csv"
            except (Invalid, TooLarge):
                kind = "file"
        scope = thread.row["session"] if kind == "table" else thread.id
        row = {"workspace": thread.workspace, "scope": scope, "name": name, "kind": kind}
        row |= {"title": title or name, "thread": thread.id, "run": thread.current_run().id}
        async with self._changing:
            return await self._add_version(row, content)

    async def rows(self, output: OutputInfo) -> table_outputs.Rows:
        """Return the cells of an output that is a table."""
        if output.kind != "table":
            raise Conflict(f"{output.name} is not a table.")
        return await asyncio.to_thread(table_outputs.parse, await self.content.read(output.digest))

    async def change_rows(
        self, workspace: str, id: str, changes: list[RowChange], origin: dict[str, str | None]
    ) -> OutputInfo:
        """Save a new version of a table with these changes made.

        `origin` says who made them, as values for the columns `by`, `run` and perhaps `thread`.
        """
        async with self._changing:
            rows = await self.rows(await self.get(workspace, id))
            rows = await asyncio.to_thread(table_outputs.changed, rows, changes)
            content = await asyncio.to_thread(table_outputs.dump_checked, rows)
            old = (await self._database.read(_latest(workspace).filter_by(id=id)))[0]._mapping
            kept = ("workspace", "scope", "name", "kind", "title", "thread")
            return await self._add_version({key: old[key] for key in kept} | origin, content)

    async def _add_version(self, row: dict[str, Any], content: bytes) -> OutputInfo:
        """Store the content as the next version of the output that `row` describes."""
        text = "" if b"\0" in content[:8000] else content[:1_000_000].decode(errors="ignore")
        media_type = mimetypes.guess_type(row["name"])[0] or "application/octet-stream"
        with self.content.intake(HOLDER) as intake:
            digest, size = await intake.add([content])
            await intake.flush()
            row = row | {"digest": digest, "size": size, "media_type": media_type}
            return await self._database.transact(_insert_version, row, text)

    async def delete(self, workspace: str, id: str) -> None:
        """Delete an output with all of its versions."""

        def remove(db: Connection) -> None:
            removal = outputs.delete().filter_by(workspace=workspace, id=id)
            gone = db.scalars(removal.returning(outputs.c.number)).all()
            db.execute(_index.delete().where(_index.c.rowid.in_(gone)))

        async with self._changing:
            await self.get(workspace, id)
            await self._database.transact(remove)
        self.content.collector.run_soon()
