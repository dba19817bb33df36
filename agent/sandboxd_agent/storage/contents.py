"""The agent's share of the content store: sources and outputs."""

from pathlib import Path

from sandboxd.storage.content import format_1
from sandboxd.storage.content.collector import ContentHolder
from sandboxd.storage.content.store import ContentStore
from sandboxd.storage.database import Database

from .tables import content_epochs, outputs, past_sources, sources

HOLDER = "agent"


async def join(content: ContentStore, database: Database, state: Path) -> None:
    """Tell the content store how to learn what the agent still needs."""
    for name in ("sources", "outputs"):
        await format_1.move_files(content, HOLDER, state / name)
    columns = [sources.c.digest, past_sources.c.digest, outputs.c.digest]
    await content.collector.add_holder(ContentHolder(HOLDER, database, columns, content_epochs))
