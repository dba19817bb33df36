"""Routes for backups, and for what the engine has of this daemon's without a record."""

from collections.abc import AsyncGenerator
from typing import Annotated

from fastapi import APIRouter, Path, Request
from pydantic import Field

from sandboxd.access import tokens as access
from sandboxd.api.openapi import TAKES_BYTES, gives
from sandboxd.api.route import ADMIN, Document
from sandboxd.api.services import Services
from sandboxd.api.streaming import EventStream, Streamed
from sandboxd.backup.saving import save_all
from sandboxd.errors import TooLarge
from sandboxd.protocol.records import ID_PATTERN, Page, SandboxInfo, Saved, Stray

STRAY = "/v1/strays/{id}"
StrayId = Annotated[str, Path(max_length=100)]

_MAX_PACK_LIST = 256 << 20
_FIRST_ONLY = "makes backups, as a backup holds that token"
_OTHERS = "The other workspaces were left out. Saving them takes an admin of the default workspace."


class Adoption(Document):
    thread: str = Field(pattern=f"^{ID_PATTERN}$", description="A thread that has no sandbox.")


def add_routes(router: APIRouter, services: Services) -> None:
    sandboxes = services.sandboxes

    @router.post("/v1/backup/checkpoints", response_class=EventStream)
    async def save_everything() -> EventStream:
        """Take a full checkpoint of every sandbox, and save every project. One event for each."""
        everyone = list(sandboxes.everywhere())
        chosen = everyone if access.is_host_admin() else sandboxes.listed()

        async def events() -> AsyncGenerator[Saved]:
            async for saved in save_all(sandboxes, services.checkpoints, chosen):
                yield saved
            if len(chosen) < len(everyone):
                yield Saved("*", "*", False, None, [], _OTHERS)

        return EventStream(events())

    @router.get("/v1/backup", status_code=204, openapi_extra=ADMIN)
    async def check_backup(daemon: str | None = None, records: str = "") -> None:
        """Whether the caller may make a backup, and replace the one whose manifest has these."""
        access.require_first(_FIRST_ONLY)
        if daemon:
            await services.backup.require_successor(daemon, records)

    @router.post("/v1/backup", openapi_extra=TAKES_BYTES | ADMIN, **gives("application/x-tar"))
    async def send_state(request: Request) -> Streamed:
        """For `sandboxd backup`. The body has a line for each pack that the backup has already."""
        access.require_first(_FIRST_ONLY)
        names = bytearray()
        async for piece in request.stream():
            names += piece
            if len(names) > _MAX_PACK_LIST:
                raise TooLarge(f"The list of packs may be {_MAX_PACK_LIST >> 20} MiB at most.")
        has_packs = set(names.decode(errors="replace").split())
        return Streamed(services.backup.stream(has_packs), "application/x-tar")

    @router.get("/v1/strays", openapi_extra=ADMIN)
    async def list_strays() -> Page[Stray]:
        """Sandboxes and projects that this daemon made, but has no record of. Oldest first."""
        access.require_host_admin("see strays")
        await sandboxes.reconcile()
        return Page(sandboxes.sweeper.strays())

    @router.post(STRAY + "/adopt", openapi_extra=ADMIN)
    async def adopt_stray(id: StrayId, body: Adoption) -> SandboxInfo:
        """Make it the sandbox of a thread in the caller's workspace, with the policy `offline`."""
        access.require_host_admin("adopt a stray")
        await sandboxes.reconcile()
        return (await sandboxes.adopt(id, body.thread)).info()

    @router.delete(STRAY, status_code=204, openapi_extra=ADMIN)
    async def remove_stray(id: StrayId) -> None:
        """With its files."""
        access.require_host_admin("remove a stray")
        await sandboxes.reconcile()
        await sandboxes.sweeper.remove_stray(id, access.member())
