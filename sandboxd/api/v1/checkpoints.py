"""Routes for checkpoints, fork, export and import."""

from typing import Annotated

from fastapi import APIRouter, Request
from pydantic import Field

from sandboxd.access import tokens as access
from sandboxd.api.openapi import TAKES_BYTES, gives
from sandboxd.api.route import Document
from sandboxd.api.services import SANDBOX, Services, Thread
from sandboxd.api.streaming import Streamed
from sandboxd.config.templates import Template
from sandboxd.protocol.records import ID_PATTERN, Change, Checkpoint, Page, Role, SandboxInfo
from sandboxd.sandboxes.checkpoints import archive, history

from .sandboxes import TemplateName, choose_template

CHECKPOINTS = SANDBOX + "/checkpoints"
Number = Annotated[int, Field(ge=1, lt=1 << 31)]


class NewCheckpoint(Document):
    label: str = Field(default="", max_length=200)
    full: bool = Field(default=False, description="With the Python variables, as for a backup.")
    if_changed: bool = Field(default=False, description="Or else answer with the latest one.")
    automatic: bool = Field(default=False, description="It may go if the history is over budget.")


class Fork(Document):
    thread: str = Field(pattern=f"^{ID_PATTERN}$", description="The new thread's id.")
    checkpoint: int | None = Field(
        default=None, ge=0, lt=1 << 31, description="Or else as it is now. With 0, it has no files."
    )


def add_routes(router: APIRouter, services: Services) -> None:
    sandboxes, checkpoints = services.sandboxes, services.checkpoints

    @router.post(CHECKPOINTS)
    async def take_checkpoint(thread: Thread, body: NewCheckpoint) -> Checkpoint:
        sandbox = await sandboxes.open(thread)
        async with checkpoints.lock(sandbox):
            return await checkpoints.take(sandbox, history.Wanted(**vars(body)))

    @router.get(CHECKPOINTS)
    async def list_checkpoints(thread: Thread) -> Page[Checkpoint]:
        return Page(await checkpoints.listed(await sandboxes.get(thread)))

    @router.get(CHECKPOINTS + "/{id}/changes")
    async def compare_checkpoints(
        thread: Thread, id: Number, since: Number | None = None
    ) -> Page[Change]:
        """How this checkpoint differs from another, by default the one before it."""
        return Page(await checkpoints.compare(await sandboxes.get(thread), since, id))

    @router.post(CHECKPOINTS + "/{id}/restore")
    async def restore_checkpoint(thread: Thread, id: Number) -> Checkpoint:
        """This ends all processes. The answer is the checkpoint taken first, to undo this with."""
        return await checkpoints.restore(await sandboxes.get(thread), id)

    @router.delete(CHECKPOINTS + "/{id}", status_code=204)
    async def delete_checkpoint(thread: Thread, id: Number) -> None:
        await checkpoints.delete(await sandboxes.get(thread), id)

    @router.post(SANDBOX + "/fork")
    async def fork_sandbox(thread: Thread, body: Fork) -> SandboxInfo:
        """The new thread has the template, the policy and the checkpoints, but no grants."""
        source = await sandboxes.get(thread)
        return (await checkpoints.fork(sandboxes, source, body.thread, body.checkpoint)).info()

    @router.post(SANDBOX + "/export", **gives("application/x-tar"))
    async def export_sandbox(thread: Thread) -> Streamed:
        return Streamed(
            archive.export(checkpoints, await sandboxes.get(thread)), "application/x-tar"
        )

    @router.post(SANDBOX + "/import", openapi_extra=TAKES_BYTES)
    async def import_sandbox(
        thread: Thread, request: Request, template: TemplateName = None
    ) -> SandboxInfo:
        """The body is an exported archive. The thread must be new."""

        def admit(manifest: archive.Manifest) -> Template:
            chosen = choose_template(services, template or manifest.template)
            if manifest.policy:
                manifest.policy = services.gate.permissions.check_choice(
                    chosen.policy, manifest.policy, access.has(Role.ADMIN)
                )
            return chosen

        return (await archive.load(checkpoints, sandboxes, thread, request.stream(), admit)).info()
