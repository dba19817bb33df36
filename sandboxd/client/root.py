"""The asynchronous client, from which all other parts of the client are reached."""

from typing import Self

from sandboxd.errors import Invalid
from sandboxd.protocol.records import SandboxInfo, TemplateInfo, Usage

from .daemon_api import DaemonApi
from .host import AsyncHost
from .network import AsyncNetwork
from .policies import AsyncPolicyFiles
from .sandbox import AsyncSandbox
from .tokens import AsyncTokens
from .transport import Transport


class AsyncClient:
    """A client of one daemon. It connects at its first call, and can be used in a `with` block.

    A remote daemon is reached through the proxy in `HTTP_PROXY` or `HTTPS_PROXY`, unless `NO_PROXY`
    names it. These names may also be in lower case. The proxy's URL starts with `http://`, and may
    hold a user name and password. A daemon on loopback is always reached directly.

    TCP's keep-alive probes notice within about 70 seconds that the daemon's machine has vanished.

    Args:
        url: The daemon's address, such as `http://127.0.0.1:8642`. The default is `SANDBOXD_URL`,
            or else that of the daemon running on this machine.
        token: The token to send. The default is `SANDBOXD_TOKEN`, or else the first token of the
            local daemon, which is sent to no other address.
        reconnect: How many seconds to wait for a daemon that restarts during a call. Commands,
            cells, messages and streams of events then go on. Other calls raise `ConnectionLost`.
        workspace: The workspace to act in. The default is `SANDBOXD_WORKSPACE`, or else the token's
            own. Only the daemon's first token can choose another.
        read_timeout: After so many seconds of silence in a call, the client tries the daemon's
            health check for as long again, and raises `NoAnswer` if that goes unanswered. While the
            daemon answers it, a call may take any time. None waits for ever.

    Attributes:
        url: The daemon's address.
        token: The token that the client sends.
        headers: The HTTP headers that carry the token and the workspace.
        network: The workspace's `Network`: all questions, and the grants for everyone.
        policies: The daemon's policies, as `PolicyFiles`.
        bundles: The lists of hosts that policies can include, as `PolicyFiles`.
        tokens: The workspace's `Tokens`.
        host: The operator's calls, as `Host`.

    Raises:
        ConnectionFailed: The URL or the token is missing, and no local daemon supplies it.
        Invalid: The URL, the token, `read_timeout` or the proxy's scheme is not usable.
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
        if read_timeout is not None and read_timeout <= 0:
            raise Invalid("read_timeout must be a positive number of seconds, or None.")
        self._api = DaemonApi(url, token, reconnect, workspace, read_timeout, self._new_transport)
        self.url, self.token = self._api.url, self._api.token
        self.headers = self._api.headers
        self.network = AsyncNetwork(self._api, "/v1", None)
        self.policies = AsyncPolicyFiles(self._api, "/v1/policies")
        self.bundles = AsyncPolicyFiles(self._api, "/v1/bundles")
        self.tokens, self.host = AsyncTokens(self._api), AsyncHost(self._api)

    def _new_transport(self, url: str) -> Transport:
        from .async_transport import AsyncTransport  # It takes long to import.

        return AsyncTransport(url)

    def sandbox(self, thread: str) -> AsyncSandbox:
        """Return a handle on a sandbox. This sends nothing: the sandbox is made on first use.

        Args:
            thread: The sandbox's id: a name of your choice, or the id of a thread of the agent. It
                is 1 to 128 ASCII letters, digits, `.`, `_` or `-`, and starts with a letter or a
                digit.

        Raises:
            Invalid: The id does not have that form.
        """
        return AsyncSandbox(self._api, thread)

    async def sandboxes(self) -> list[SandboxInfo]:
        """Return the workspace's sandboxes in the order of their ids, without waking any."""
        return await self._api.items(SandboxInfo, "/v1/sandboxes", limit=1000)

    async def usage(self) -> list[Usage]:
        """Return the memory, CPU and disk that each of the workspace's sandboxes uses.

        This wakes none. A sleeping sandbox shows its last figures.
        """
        return await self._api.items(Usage, "/v1/usage")

    async def templates(self) -> list[TemplateInfo]:
        """Return the templates from which sandboxes can be made."""
        return await self._api.items(TemplateInfo, "/v1/templates")

    async def close(self) -> None:
        """Close the client's connections. Sandboxes and their commands go on."""
        await self._api.transport.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
