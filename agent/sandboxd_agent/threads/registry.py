"""Finds threads by their ids, and has the clients through which they reach their sandboxes."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from weakref import WeakValueDictionary

from sandboxd.client import AsyncClient
from sandboxd.errors import Full, NotFound
from sandboxd.storage.database import Database
from sandboxd_agent.storage.tables import orphans

from .thread import Thread


class Threads:
    """All threads. Each has one `Thread` object, and so one lock, while anyone holds it."""

    def __init__(self, database: Database, daemon_url: str, first_token: str) -> None:
        self.database, self.daemon_url, self._token = database, daemon_url, first_token
        self.new_workspaces = asyncio.Queue[str]()
        """Gets the name of each workspace when a client is first made for it."""
        self.unfinished_forks: set[str] = set()
        """The ids that are in the `orphans` table only because their fork is still being made."""
        self._clients: dict[str, AsyncClient] = {}
        self._loaded: WeakValueDictionary[str, Thread] = WeakValueDictionary()
        self._recent: deque[Thread] = deque(maxlen=32)  # So that each call need not load it again.
        self._loading = asyncio.Lock()

    def client_for(self, workspace: str) -> AsyncClient:
        """Return the agent's own client of the daemon, which is an admin in this workspace."""
        if workspace not in self._clients:
            client = AsyncClient(self.daemon_url, self._token, workspace=workspace)
            self._clients[workspace] = client
            self.new_workspaces.put_nowait(workspace)
        return self._clients[workspace]

    async def get(self, workspace: str, id: str) -> Thread:
        """Return the thread. One of another workspace raises `NotFound`, as a missing one does."""
        if not (thread := self._loaded.get(id)):
            async with self._loading:
                if not (thread := self._loaded.get(id)):
                    thread = Thread(self.database, self.client_for(workspace).sandbox(id))
                    await self.database.transact(thread.load)
                    if thread.workspace == workspace:
                        self._loaded[id] = thread
                        self._recent.append(thread)
        if thread.workspace != workspace or thread.deleted:
            raise NotFound(f"There is no thread {id!r}.")
        return thread

    @asynccontextmanager
    async def locked(self, workspace: str, id: str) -> AsyncIterator[Thread]:
        """Get the thread, and hold its lock during the block."""
        thread = await self.get(workspace, id)
        async with thread.lock:
            yield thread

    async def delete_orphan(self, workspace: str, id: str) -> None:
        """Delete a sandbox whose thread does not exist, and then its row in the `orphans` table."""
        try:
            await self.client_for(workspace).sandbox(id).delete(with_project=True)
        except Full:
            self.database.refused.set()  # The daemon's database is on the same disk.
            raise
        await self.database.write(orphans.delete().filter_by(id=id))

    async def close(self) -> None:
        for client in self._clients.values():
            await client.close()
