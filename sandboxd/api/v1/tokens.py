"""Routes for workspaces and tokens."""

from fastapi import APIRouter
from pydantic import Field

from sandboxd.access import tokens as access
from sandboxd.api.route import ADMIN, Document
from sandboxd.api.services import Services
from sandboxd.protocol.records import NAME_PATTERN, Page, Role, Token

from .network import Seconds


class NewToken(Document):
    role: Role
    member: str | None = Field(default=None, pattern=r"^\w[\w .@+-]{0,99}$")
    seconds: Seconds = None


class NewWorkspace(Document):
    name: str = Field(pattern=NAME_PATTERN)


def add_routes(router: APIRouter, services: Services) -> None:
    @router.get("/v1/tokens", openapi_extra=ADMIN)
    async def list_tokens() -> Page[Token]:
        return Page(services.tokens.all())

    @router.post("/v1/tokens", openapi_extra=ADMIN)
    async def create_token(body: NewToken) -> Token:
        """Only this answer has the secret."""
        return await services.tokens.create(body.role, body.member, body.seconds)

    @router.delete("/v1/tokens/{id}", status_code=204, openapi_extra=ADMIN)
    async def revoke_token(id: str) -> None:
        """By its id, or by a member's name all of theirs. Their open streams end."""
        await services.tokens.revoke(id)

    @router.post("/v1/tokens/sign-in", openapi_extra=ADMIN)
    async def sign_in() -> Token:
        """Trade the ticket in the link that the daemon printed for a token of 30 days."""
        return await services.tokens.redeem()

    @router.get("/v1/me")
    async def inspect_own_token() -> Token:
        return access.caller.get()

    @router.get("/v1/workspaces", openapi_extra=ADMIN)
    async def list_workspaces() -> Page[str]:
        access.require_first()
        return Page(sorted(services.tokens.workspaces))

    @router.post("/v1/workspaces", status_code=204, openapi_extra=ADMIN)
    async def create_workspace(body: NewWorkspace) -> None:
        """The first token then acts in it by sending `Sandboxd-Workspace: NAME`."""
        access.require_first()
        await services.tokens.add_workspace(body.name)
