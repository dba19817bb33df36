"""The records of a workspace's memories. Each function runs inside a transaction."""

import re

from sqlalchemy import Connection, column, table

from sandboxd.errors import NotFound
from sandboxd_agent.records import MemoryRecord
from sandboxd_agent.storage.rows import now, record_of
from sandboxd_agent.storage.tables import memory_records as records

from . import resources

MAX_RECORD = 2000
"""How many characters a record may have."""
_index = table("memory_search", column("rowid"), column("memory_search"), column("rank"))
_COMMON_WORDS = """about and are but can for from has have how into its not our please that the
their them then there this was what when which who why will with you your"""
_COMMON = frozenset(_COMMON_WORDS.split())
"""Words that a search ignores, because they would make every record relevant to every message."""


def search(
    db: Connection, workspace: str, memories: list[str], text: str | None, limit: int
) -> list[MemoryRecord]:
    """Return the records that best match any word of `text` or, if that is None, the latest."""
    query = records.select().filter_by(workspace=workspace).where(records.c.memory.in_(memories))
    if text is None:
        query = query.order_by(records.c.id.desc())
    else:
        words = [w for w in dict.fromkeys(re.findall(r"\w{3,}", text.lower())) if w not in _COMMON]
        if not words:
            return []
        match = _index.c.memory_search.match(" OR ".join(f'"{word}"' for word in words[:50]))
        query = query.join(_index, _index.c.rowid == records.c.id)
        query = query.where(match).order_by(_index.c.rank)
    return [record_of(MemoryRecord, row) for row in db.execute(query.limit(limit))]


def add(db: Connection, workspace: str, memory: str, text: str, by: str) -> MemoryRecord:
    resources.get(db, workspace, "memories", memory)
    row = {"workspace": workspace, "memory": memory, "text": text, "by": by, "created_at": now()}
    return record_of(MemoryRecord, db.execute(records.insert().returning(records), row).one())


def remove(db: Connection, workspace: str, memory: str, id: int) -> None:
    removal = records.delete().filter_by(workspace=workspace, memory=memory, id=id)
    if not db.execute(removal).rowcount:
        raise NotFound(f"The memory {memory!r} has no record {id}.")


def as_text(found: list[MemoryRecord]) -> str:
    """Return the records as the model is shown them, one to a line."""
    return "\n".join(f"{r.memory} #{r.id} ({r.created_at:%Y-%m-%d}): {r.text}" for r in found)
