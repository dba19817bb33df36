"""The calls about tokens and workspaces."""

from sandboxd.protocol.records import Token

from .daemon_api import ClientPart


class AsyncTokens(ClientPart):
    """Tokens and workspaces, as `client.tokens`. Every call but `own` takes an admin's token."""

    async def create(
        self, role: str, member: str | None = None, *, seconds: float | None = None
    ) -> Token:
        """Make a token for this workspace.

        Args:
            role: What the token may do: `viewer`, `runner`, `builder` or `admin`.
            member: The name of the person or program that holds it. By default one is made up.
            seconds: How long it lasts. By default, until it is revoked.

        Returns:
            The token with its `secret`, which no later call shows.
        """
        document = {"role": role, "member": member, "seconds": seconds}
        return await self._api.get(Token, "POST", "/v1/tokens", document=document)

    async def own(self) -> Token:
        """Return the workspace, member and role of this client's token."""
        return await self._api.get(Token, "GET", "/v1/me")

    async def create_workspace(self, name: str) -> None:
        """Make a workspace. The daemon's first token acts in it with `Client(workspace=name)`.

        Args:
            name: Up to 40 lower-case letters, digits, `-` or `_`.

        Raises:
            Conflict: The workspace exists already.
            Forbidden: The token is not the daemon's first.
        """
        await self._api.call("POST", "/v1/workspaces", document={"name": name})

    async def workspaces(self) -> list[str]:
        """Return the names of all workspaces, sorted.

        Raises:
            Forbidden: The token is not the daemon's first.
        """
        return list((await self._api.call("GET", "/v1/workspaces"))["items"])

    async def revoke(self, id: str) -> None:
        """Revoke a token, and end the streams and terminals that are open with it.

        Args:
            id: The token's id, or a member's name to revoke all of that member's tokens.

        Raises:
            NotFound: The workspace has no such token or member.
        """
        await self._api.call("DELETE", self._route("tokens", id))

    async def list(self) -> list[Token]:
        """Return the workspace's tokens, without their secrets and without the daemon's first."""
        return await self._api.items(Token, "/v1/tokens")
