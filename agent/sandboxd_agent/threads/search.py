"""Finds threads by what was said in them."""

import re

from sqlalchemy import Connection, column, func, literal_column, or_, select, table

from sandboxd.errors import Invalid
from sandboxd_agent.records import ThreadInfo
from sandboxd_agent.storage.rows import record_of
from sandboxd_agent.storage.tables import events, threads

MAX_TERMS = 32
_index = table("search", column("rowid"), column("search"))
_SAID = events.join(_index, _index.c.rowid == events.c.number)
"""The events in which something was said, each joined to its row in the full-text index."""


def terms_of(words: str) -> list[str]:
    """Split a search into its distinct words, which are safe to quote in a full-text query."""
    if len(terms := list(dict.fromkeys(re.findall(r"\w+", words)))) > MAX_TERMS:
        raise Invalid(f"A search has {MAX_TERMS} words at most. Each of them must occur.")
    return terms


def find(
    db: Connection, /, workspace: str, words: str, skip: int, limit: int, **only: str | None
) -> list[ThreadInfo]:
    """Return the threads that have each word in their title, summary, tags or transcript.

    The most recently used come first. `only` gives values that columns must have, unless None.
    """
    query = threads.select().filter_by(workspace=workspace, **{k: v for k, v in only.items() if v})
    for word in terms_of(words):
        hits = select(events.c.thread).select_from(_SAID).where(_index.c.search.match(f'"{word}"*'))
        labels = threads.c.title, threads.c.summary, threads.c.tags.cast(threads.c.title.type)
        named = (label.icontains(word, autoescape=True) for label in labels)
        query = query.where(or_(threads.c.id.in_(hits), *named))
    rows = db.execute(query.order_by(threads.c.updated_at.desc()).offset(skip).limit(limit))
    return [record_of(ThreadInfo, row) for row in rows]


def passages(db: Connection, thread: str, words: str) -> list[str]:
    """Return up to three passages of the thread's transcript that have any of the words."""
    match = _index.c.search.match(" OR ".join(f'"{word}"*' for word in terms_of(words)) or '""')
    snippet = func.snippet(literal_column("search"), 0, "", "", "…", 48)
    query = select(snippet).select_from(_SAID).where(match, events.c.thread == thread)
    return list(db.scalars(query.limit(3)))
