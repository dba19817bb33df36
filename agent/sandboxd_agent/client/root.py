"""The asynchronous client, with the agent's calls."""

from typing import Any

from sandboxd import client
from sandboxd_agent.records import ThreadInfo

from .library import AsyncLibrary
from .team import AsyncTeam
from .threads import AsyncThread


class AsyncClient(client.AsyncClient):
    """The daemon's client, with the agent's calls added: threads, `team` and `library`.

    `sandboxd.client.AsyncClient` describes the arguments.
    """

    @property
    def team(self) -> AsyncTeam:
        """The workspace's `Team`: its agents, connections, memories, skills and projects."""
        return AsyncTeam(self._api)

    @property
    def library(self) -> AsyncLibrary:
        """The workspace's `Library`: the outputs that its agents have saved."""
        return AsyncLibrary(self._api)

    def thread(self, id: str) -> AsyncThread:
        """Return a handle on an existing thread. This sends nothing.

        Args:
            id: The thread's id.
        """
        return AsyncThread(self._api, id)

    async def create_thread(self, /, **settings: Any) -> AsyncThread:
        """Make a thread, and return a handle on it.

        Args:
            **settings: Any that `Thread.update` takes, and two that cannot be changed later:
                `agent` and `project`, each by its name.

        Raises:
            NotFound: There is no such agent, project, memory or skill.
            Invalid: A setting is unknown or out of range.
        """
        made = await self._api.call("POST", "/v1/threads", document=settings)
        return self.thread(made["id"])

    async def threads(self, words: str = "", *, session: str | None = None) -> list[ThreadInfo]:
        """Return the workspace's threads, the most recently used first.

        Args:
            words: Words to search for. Only the threads that have all of them are returned.
            session: A thread's `session`, to return only the threads that share it by forking.
        """
        return await self._api.items(ThreadInfo, "/v1/threads", q=words, session=session)
