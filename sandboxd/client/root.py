"""The asynchronous client."""

from typing import Self

from sandboxd.protocol.records import SandboxInfo, TemplateInfo, Usage

from .host import AsyncHost
from .network import AsyncNetwork, AsyncPolicyFiles
from .sandbox import AsyncSandbox
from .session import Session
from .tokens import AsyncTokens
from .transport import Transport


class AsyncClient:
    """Without arguments it reads SANDBOXD_URL and SANDBOXD_TOKEN, or finds the local daemon.

    `reconnect` is how many seconds a command's caller waits for a daemon that is restarting.
    `workspace`, or SANDBOXD_WORKSPACE, is for the first token, which can act in any.
    """

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        reconnect: float = 30,
        workspace: str | None = None,
        *,
        read_timeout: float | None = 45,
    ) -> None:
        self._session = Session(url, token, reconnect, workspace, read_timeout, self._new_transport)
        self.url, self.token = self._session.url, self._session.token
        self.headers = self._session.headers
        self.network = AsyncNetwork(self._session, "/v1", None)
        self.policies = AsyncPolicyFiles(self._session, "policies")
        self.bundles = AsyncPolicyFiles(self._session, "bundles")
        self.tokens, self.host = AsyncTokens(self._session), AsyncHost(self._session)

    def _new_transport(self, url: str) -> Transport:
        from .async_transport import AsyncTransport  # It takes long to import.

        return AsyncTransport(url)

    def sandbox(self, thread: str) -> AsyncSandbox:
        return AsyncSandbox(self._session, thread)

    async def sandboxes(self) -> list[SandboxInfo]:
        return await self._session.items(SandboxInfo, "/v1/sandboxes", limit=1000)

    async def usage(self) -> list[Usage]:
        return await self._session.items(Usage, "/v1/usage")

    async def templates(self) -> list[TemplateInfo]:
        return await self._session.items(TemplateInfo, "/v1/templates")

    async def close(self) -> None:
        await self._session.transport.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
