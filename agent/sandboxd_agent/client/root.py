"""The asynchronous client, with the agent's calls."""

from typing import Any

from sandboxd import client
from sandboxd_agent.records import ThreadInfo

from .team import AsyncLibrary, AsyncTeam
from .threads import AsyncThread


class AsyncClient(client.AsyncClient):
    @property
    def team(self) -> AsyncTeam:
        return AsyncTeam(self._session)

    @property
    def library(self) -> AsyncLibrary:
        return AsyncLibrary(self._session)

    def thread(self, id: str) -> AsyncThread:
        return AsyncThread(self._session, id)

    async def create_thread(self, /, **settings: Any) -> AsyncThread:
        """It takes what `thread.update` does, and `agent` and `project`."""
        return self.thread(
            (await self._session.call("POST", "/v1/threads", document=settings))["id"]
        )

    async def threads(self, words: str = "", *, session: str | None = None) -> list[ThreadInfo]:
        """The latest used first. With words, those that have all of them."""
        return await self._session.items(ThreadInfo, "/v1/threads", q=words, session=session)
