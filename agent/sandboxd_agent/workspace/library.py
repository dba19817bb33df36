"""Outputs: files that the agent has saved for people. They have versions, and outlive threads."""

import asyncio
import mimetypes
import secrets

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

MAX_OUTPUT = 100_000_000
_KINDS = {
    "table": ".csv .tsv",
    "document": ".md .txt .pdf .docx",
    "page": ".html .htm",
    "slides": ".pptx .odp",
    "image": ".png .jpg .jpeg .gif .webp .svg",
}
_index = table("output_search", column("rowid"), column("text"), column("output_search"))


def _kind(name: str) -> str:
    return next(
        (k for k, ends in _KINDS.items() if name.lower().endswith(tuple(ends.split()))), "file"
    )


def _latest(workspace: str) -> Select[tuple[object, ...]]:
    newest = (
        select(func.max(outputs.c.number)).filter_by(workspace=workspace).group_by(outputs.c.id)
    )
    return outputs.select().where(outputs.c.number.in_(newest)).order_by(outputs.c.number.desc())


class Library:
    """A row is one version. The content is in the content store."""

    def __init__(self, database: Database, content: ContentStore) -> None:
        self._database, self.content = database, content
        self._changing = asyncio.Lock()

    async def find(self, workspace: str, words: str, thread: str | None) -> list[OutputInfo]:
        query = _latest(workspace).filter_by(thread=thread) if thread else _latest(workspace)
        if terms := terms_of(words):
            match = _index.c.output_search.match(" ".join(f'"{term}"*' for term in terms))
            query = query.where(outputs.c.number.in_(select(_index.c.rowid).where(match)))
        return [record_of(OutputInfo, row) for row in await self._database.read(query)]

    async def versions(self, workspace: str, id: str) -> list[OutputInfo]:
        query = outputs.select().filter_by(workspace=workspace, id=id).order_by("version")
        if not (rows := await self._database.read(query)):
            raise NotFound(f"There is no output {id!r}.")
        return [record_of(OutputInfo, row) for row in rows]

    async def get(self, workspace: str, id: str, version: int | None = None) -> OutputInfo:
        versions = await self.versions(workspace, id)
        if version and version > len(versions):
            raise NotFound(f"The output has no version {version}.")
        return versions[(version or 0) - 1]

    async def named(self, thread: Thread, name: str) -> OutputInfo | None:
        """By id or name: this thread's, or else its session's, or else the workspace's latest."""
        query = _latest(thread.workspace).where((outputs.c.name == name) | (outputs.c.id == name))
        scopes = [thread.id, thread.row["session"]]
        rows = await self._database.read(query)
        rows = sorted(rows, key=lambda row: [*scopes, row.scope].index(row.scope))
        return record_of(OutputInfo, rows[0]) if rows else None

    async def save(self, thread: Thread, name: str, title: str, content: bytes) -> OutputInfo:
        """Under a name that it has used before, this is a new version. Forks share tables."""
        if (kind := _kind(name)) == "table":
            try:
                rows = await asyncio.to_thread(
                    table_outputs.parse, content, table_outputs.delimiter_of(content)
                )
                content, name = (
                    await asyncio.to_thread(table_outputs.checked, rows),
                    f"{name[:-4]}.csv",
                )
            except (Invalid, TooLarge):
                kind = "file"
        scope = thread.row["session"] if kind == "table" else thread.id
        row = {"workspace": thread.workspace, "scope": scope, "name": name, "kind": kind}
        row |= {
            "title": title or name,
            "thread": thread.id,
            "run": thread.current_run().id,
            "by": None,
        }
        async with self._changing:
            return await self._add(row, content)

    async def rows(self, output: OutputInfo) -> table_outputs.Rows:
        if output.kind != "table":
            raise Conflict(f"{output.name} is not a table.")
        return await asyncio.to_thread(table_outputs.parse, await self.content.read(output.digest))

    async def change_rows(
        self,
        workspace: str,
        id: str,
        changes: list[table_outputs.RowChange],
        origin: dict[str, str | None],
    ) -> OutputInfo:
        """`origin` is who did it: `by`, `thread` and `run`."""
        async with self._changing:
            rows = await self.rows(await self.get(workspace, id))
            content = await asyncio.to_thread(
                lambda: table_outputs.checked(table_outputs.changed(rows, changes))
            )
            old = (await self._database.read(_latest(workspace).filter_by(id=id)))[0]
            kept = {
                key: old._mapping[key]
                for key in ("workspace", "scope", "name", "kind", "title", "thread")
            }
            return await self._add(kept | origin, content)

    async def _add(self, row: dict[str, object], content: bytes) -> OutputInfo:
        with self.content.intake(HOLDER) as intake:
            digest, _ = await intake.add([content])
            await intake.flush()
            return await self._add_version(row, digest, content)

    async def _add_version(self, row: dict[str, object], digest: str, content: bytes) -> OutputInfo:
        name = str(row["name"])
        text = "" if b"\0" in content[:8000] else content[:1_000_000].decode(errors="ignore")

        def insert(db: Connection) -> OutputInfo:
            same = outputs.select().filter_by(scope=row["scope"], name=name)
            last = db.execute(same.order_by(outputs.c.version.desc())).first()
            if last and (last.digest, last.title) == (digest, row["title"]):
                return record_of(OutputInfo, last)
            new = {
                "id": last.id if last else f"o{secrets.token_hex(8)}",
                "digest": digest,
                "size": len(content),
            }
            new |= {"version": last.version + 1 if last else 1, "created_at": now()}
            new["media_type"] = mimetypes.guess_type(name)[0] or "application/octet-stream"
            made = db.execute(outputs.insert().returning(outputs), row | new).one()
            db.execute(_index.delete().where(_index.c.rowid == (last.number if last else 0)))
            db.execute(
                _index.insert().values(rowid=made.number, text=f"{name} {row['title']} {text}")
            )
            return record_of(OutputInfo, made)

        return await self._database.transact(insert)

    async def delete(self, workspace: str, id: str) -> None:
        def remove(db: Connection) -> None:
            removal = outputs.delete().filter_by(workspace=workspace, id=id)
            gone = db.scalars(removal.returning(outputs.c.number)).all()
            db.execute(_index.delete().where(_index.c.rowid.in_(gone)))

        async with self._changing:
            await self.get(workspace, id)
            await self._database.transact(remove)
        self.content.collector.run_soon()
