"""Tokens and workspaces."""

from urllib.parse import quote

from sandboxd.protocol.records import Token

from .session import Session


class AsyncTokens:
    def __init__(self, session: Session) -> None:
        self._session = session

    async def create(
        self, role: str, member: str | None = None, *, seconds: float | None = None
    ) -> Token:
        """Only this answer has the secret."""
        document = {"role": role, "member": member, "seconds": seconds}
        return await self._session.get(Token, "POST", "/v1/tokens", document=document)

    async def own(self) -> Token:
        return await self._session.get(Token, "GET", "/v1/me")

    async def create_workspace(self, name: str) -> None:
        await self._session.call("POST", "/v1/workspaces", document={"name": name})

    async def workspaces(self) -> list[str]:
        return list((await self._session.call("GET", "/v1/workspaces"))["items"])

    async def revoke(self, id: str) -> None:
        """By a token's id, or all of a member's by their name."""
        await self._session.call("DELETE", f"/v1/tokens/{quote(id, safe='')}")

    async def list(self) -> list[Token]:
        return await self._session.items(Token, "/v1/tokens")
