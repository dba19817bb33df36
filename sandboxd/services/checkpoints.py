"""Use cases for checkpoints, and for the copies that are made from them: forks and exports."""

from collections.abc import AsyncGenerator, AsyncIterator
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from sandboxd.access.caller import Caller, takes
from sandboxd.config.templates import Template
from sandboxd.egress.approvals.permissions import Permissions
from sandboxd.protocol.records import ID_PATTERN, Change, Checkpoint, Page, Role, SandboxInfo
from sandboxd.sandboxes.checkpoints import archive, history
from sandboxd.sandboxes.checkpoints.keeper import Checkpoints
from sandboxd.sandboxes.lifecycle.manager import Sandboxes

from .inputs import Document, TemplateName, Thread
from .sandboxes import choose_template

CheckpointId = Annotated[int, Field(ge=1, lt=1 << 31)]


class NewCheckpoint(Document):
    label: str = Field(default="", max_length=200)
    full: bool = Field(default=False, description="Also save the Python variables.")
    if_changed: bool = Field(default=False, description="If nothing changed, return the latest.")
    automatic: bool = Field(default=False, description="It may be deleted to save space.")


class Fork(Document):
    thread: str = Field(pattern=f"^{ID_PATTERN}$", description="The new sandbox's id.")
    checkpoint: int | None = Field(
        default=None, ge=0, lt=1 << 31, description="By default, the present files. 0 is none."
    )


@dataclass
class CheckpointService:
    sandboxes: Sandboxes
    permissions: Permissions
    checkpoints: Checkpoints

    @takes(Role.RUNNER)
    async def take_checkpoint(
        self, caller: Caller, thread: Thread, body: NewCheckpoint
    ) -> Checkpoint:
        sandbox = await self.sandboxes.open(caller, thread)
        async with self.checkpoints.lock(sandbox):
            return await self.checkpoints.take(sandbox, history.CheckpointOptions(**vars(body)))

    @takes(Role.VIEWER)
    async def list_checkpoints(self, caller: Caller, thread: Thread) -> Page[Checkpoint]:
        return Page(await self.checkpoints.listed(await self.sandboxes.get(caller, thread)))

    @takes(Role.VIEWER)
    async def compare_checkpoints(
        self, caller: Caller, thread: Thread, id: CheckpointId, since: CheckpointId | None = None
    ) -> Page[Change]:
        """List how a checkpoint differs from another, by default the one before it."""
        sandbox = await self.sandboxes.get(caller, thread)
        return Page(await self.checkpoints.compare(sandbox, since, id))

    @takes(Role.RUNNER)
    async def restore_checkpoint(
        self, caller: Caller, thread: Thread, id: CheckpointId
    ) -> Checkpoint:
        """End all processes and put a checkpoint's files back.

        A checkpoint is taken first and returned. Restoring that one undoes this.
        """
        return await self.checkpoints.restore(await self.sandboxes.get(caller, thread), id)

    @takes(Role.RUNNER)
    async def delete_checkpoint(self, caller: Caller, thread: Thread, id: CheckpointId) -> None:
        await self.checkpoints.delete(await self.sandboxes.get(caller, thread), id)

    @takes(Role.RUNNER)
    async def fork_sandbox(self, caller: Caller, thread: Thread, body: Fork) -> SandboxInfo:
        """Copy a sandbox. The copy has its template, policy and checkpoints, but not its grants."""
        sandboxes, source = self.sandboxes, await self.sandboxes.get(caller, thread)
        fork = await self.checkpoints.fork(sandboxes, caller, source, body.thread, body.checkpoint)
        return fork.info()

    @takes(Role.RUNNER)
    async def export_sandbox(self, caller: Caller, thread: Thread) -> AsyncGenerator[bytes]:
        """Stream a sandbox with its checkpoints, as one tar archive."""
        return archive.export(self.checkpoints, await self.sandboxes.get(caller, thread))

    @takes(Role.RUNNER)
    async def import_sandbox(
        self,
        caller: Caller,
        thread: Thread,
        content: AsyncIterator[bytes],
        template: TemplateName = None,
    ) -> SandboxInfo:
        """Make a new sandbox from an exported archive. Its id must not be in use."""

        def admit(manifest: archive.ArchiveManifest) -> Template:
            """An archive can name any template and policy, so the caller must be allowed them."""
            name = template or manifest.template
            chosen = choose_template(caller, name, self.sandboxes.templates, self.permissions)
            if wanted := manifest.policy:
                may_loosen = caller.has(Role.ADMIN)
                manifest.policy = self.permissions.check_choice(chosen.policy, wanted, may_loosen)
            return chosen

        made = await archive.load(self.checkpoints, self.sandboxes, caller, thread, content, admit)
        return made.info()
