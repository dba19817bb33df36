"""What threads may reach: grants, questions, policies and the audit log."""

from collections.abc import AsyncIterator
from urllib.parse import quote

from sandboxd.protocol.records import (
    Explanation,
    Grant,
    LogEntry,
    PolicyFile,
    PolicyKind,
    Question,
    QuestionEvent,
)

from .session import Session


class AsyncNetwork:
    """`box.network` is about one thread. `client.network` is about all of them."""

    def __init__(self, session: Session, path: str, thread: str | None) -> None:
        self._session, self._path, self._thread = session, path, thread

    async def allow(self, host: str, *, seconds: float | None = None) -> Grant:
        """Grant `example.com`, `*.example.com` or `example.com:5432`. No port means 80 and 443."""
        document = {"host": host, "seconds": seconds}
        return await self._session.get(Grant, "POST", self._path + "/grants", document=document)

    async def revoke(self, host: str) -> None:
        """Take a grant or a denial back, and close the connections that relied on a grant."""
        await self._session.call("DELETE", self._path + "/grants", query={"host": host})

    async def grants(self) -> list[Grant]:
        return await self._session.items(Grant, self._path + "/grants")

    async def pending(self) -> list[Question]:
        return await self._session.items(Question, "/v1/questions", thread=self._thread)

    def watch(self) -> AsyncIterator[QuestionEvent]:
        """The pending questions, and then each change. After a restart they are told again."""
        return self._session.events(QuestionEvent, "/v1/questions/events", thread=self._thread)

    async def answer(
        self, id: str, allow: bool, *, seconds: float | None = None, everyone: bool = False
    ) -> Grant:
        document = {"allow": allow, "seconds": seconds, "everyone": everyone}
        path = f"/v1/questions/{quote(id, safe='')}/answer"
        return await self._session.get(Grant, "POST", path, document=document)

    async def explain(self, host: str, *, policy: str | None = None) -> Explanation:
        """The rule that would decide. No port means 443."""
        query = {"host": host, "thread": self._thread, "policy": policy}
        return await self._session.get(Explanation, "GET", "/v1/explanation", query=query)

    async def log(self, limit: int = 100) -> list[LogEntry]:
        """The latest decisions, oldest first."""
        return await self._session.items(LogEntry, "/v1/log", thread=self._thread, limit=limit)

    def follow_log(self, after: int = 0) -> AsyncIterator[LogEntry]:
        return self._session.events(LogEntry, "/v1/log/events", thread=self._thread, after=after)


class AsyncPolicyFiles:
    def __init__(self, session: Session, kind: PolicyKind) -> None:
        self._session, self._path = session, f"/v1/{kind}"

    async def list(self) -> list[PolicyFile]:
        return await self._session.items(PolicyFile, self._path)

    async def save(self, name: str, text: str, version: str | None = None) -> PolicyFile:
        """To replace a file, give the version that the edit started from."""
        path, document = f"{self._path}/{quote(name, safe='')}", {"text": text, "version": version}
        return await self._session.get(PolicyFile, "PUT", path, document=document)
