"""Use cases for tokens and workspaces."""

from dataclasses import dataclass

from pydantic import Field

from sandboxd.access.caller import Caller, takes
from sandboxd.access.tokens import Tokens
from sandboxd.protocol.records import NAME_PATTERN, Page, Role, Token

from .inputs import Document, Seconds


class NewToken(Document):
    role: Role
    member: str | None = Field(default=None, pattern=r"^\w[\w .@+-]{0,99}$")
    seconds: Seconds = None


class NewWorkspace(Document):
    name: str = Field(pattern=NAME_PATTERN)


@dataclass
class TokenService:
    tokens: Tokens

    @takes(Role.ADMIN)
    async def list_tokens(self, caller: Caller) -> Page[Token]:
        return Page(self.tokens.listed(caller.workspace))

    @takes(Role.ADMIN)
    async def create_token(self, caller: Caller, body: NewToken) -> Token:
        """Make a token for the caller's workspace. Only this answer has its secret."""
        return await self.tokens.create(caller.workspace, body.role, body.member, body.seconds)

    @takes(Role.ADMIN)
    async def revoke_token(self, caller: Caller, id: str) -> None:
        """Revoke a token by its id, or all of a member's by their name. Their open streams end."""
        await self.tokens.revoke(caller.workspace, id)

    @takes(Role.ADMIN)
    async def sign_in(self, caller: Caller) -> Token:
        """Trade the ticket in the link that the daemon printed for a token of 30 days."""
        return await self.tokens.redeem(caller)

    @takes(Role.VIEWER)
    async def inspect_own_token(self, caller: Caller) -> Token:
        return caller

    @takes(Role.ADMIN)
    async def list_workspaces(self, caller: Caller) -> Page[str]:
        caller.require_first_token("administer workspaces")
        return Page(sorted(self.tokens.workspaces))

    @takes(Role.ADMIN)
    async def create_workspace(self, caller: Caller, body: NewWorkspace) -> None:
        """Make a workspace. The first token acts in it by sending `Sandboxd-Workspace: NAME`."""
        caller.require_first_token("administer workspaces")
        await self.tokens.add_workspace(body.name)
