"""The calls about what sandboxes may reach: grants, questions and the audit log."""

from collections.abc import AsyncIterator
from urllib.parse import quote

from sandboxd.protocol.records import Explanation, Grant, LogEntry, Question, QuestionEvent

from .daemon_api import DaemonApi


class AsyncNetwork:
    """Grants, questions and the audit log.

    `box.network` is about one sandbox. `client.network` is about the whole workspace: it has the
    questions and the log of every sandbox, and its grants are those for everyone, which only an
    admin can change.
    """

    def __init__(self, api: DaemonApi, path: str, thread: str | None) -> None:
        self._api, self._path, self._thread = api, path, thread

    async def allow(self, host: str, *, seconds: float | None = None) -> Grant:
        """Grant access to a host, and return the grant. Connections that wait for it go on.

        Args:
            host: A name such as `example.com`, `*.example.com` or `example.com:5432`. Without a
                port, it is granted on ports 80 and 443.
            seconds: How long the grant lasts. By default, until it is revoked.

        Raises:
            Invalid: The host is malformed, or is a wildcard as wide as `*.github.io`.
            Forbidden: The sandbox's policy denies the host.
            TooMany: There are as many grants as there may be.
        """
        document = {"host": host, "seconds": seconds}
        return await self._api.get(Grant, "POST", self._path + "/grants", document=document)

    async def revoke(self, host: str) -> None:
        """Take back a grant or a denial, and close the connections that relied on the grant.

        Args:
            host: The host as it was granted. Without a port, it is revoked on every port.

        Raises:
            NotFound: There is no grant or denial for exactly this host.
        """
        await self._api.call("DELETE", self._path + "/grants", query={"host": host})

    async def grants(self) -> list[Grant]:
        """Return the grants in force, with the denials that people gave as answers."""
        return await self._api.items(Grant, self._path + "/grants")

    async def pending(self) -> list[Question]:
        """Return the questions that wait for an answer.

        A question is raised when a sandbox tries to reach a host that no rule or grant covers, and
        its policy says to ask.
        """
        return await self._api.items(Question, "/v1/questions", thread=self._thread)

    def watch(self) -> AsyncIterator[QuestionEvent]:
        """Yield an `asked` event for each pending question, and then each change, without end.

        If the connection breaks, as in a restart, the pending questions are yielded again.
        """
        return self._api.events(QuestionEvent, "/v1/questions/events", thread=self._thread)

    async def answer(
        self, id: str, allow: bool, *, seconds: float | None = None, everyone: bool = False
    ) -> Grant:
        """Answer a question, and return the grant or the denial that this makes.

        Args:
            id: The question's id.
            allow: Whether the sandbox may reach the host.
            seconds: How long the answer holds. By default, until it is revoked.
            everyone: Whether to allow the host for all of the workspace's sandboxes.

        Raises:
            NotFound: The question is not pending. Someone else may have answered it.
            Forbidden: `everyone` is set, and the token is not an admin's.
            Invalid: `everyone` is set, and `allow` is not. Such a denial belongs in the policy.
        """
        document = {"allow": allow, "seconds": seconds, "everyone": everyone}
        path = f"/v1/questions/{quote(id, safe='')}/answer"
        return await self._api.get(Grant, "POST", path, document=document)

    async def explain(self, host: str, *, policy: str | None = None) -> Explanation:
        """Return what would happen to a connection, and which rule decides. No name is resolved.

        Args:
            host: The host, as `example.com` or `example.com:5432`. No port means 443.
            policy: For `client.network`, the policy of the new sandbox to imagine. The default is
                that of the default template. `box.network` always uses the sandbox's own.
        """
        query = {"host": host, "thread": self._thread, "policy": policy}
        return await self._api.get(Explanation, "GET", "/v1/explanation", query=query)

    async def log(self, limit: int = 100) -> list[LogEntry]:
        """Return the latest entries of the audit log, oldest first.

        Args:
            limit: The most entries to return, up to 1,000.
        """
        return await self._api.items(LogEntry, "/v1/log", thread=self._thread, limit=limit)

    def follow_log(self, after: int = 0) -> AsyncIterator[LogEntry]:
        """Yield the entries of the audit log, and then new ones as they come, without end.

        Args:
            after: The id of the last entry to leave out. With 0, all are yielded.
        """
        return self._api.events(LogEntry, "/v1/log/events", thread=self._thread, after=after)
