"""Use cases for reaching servers inside a sandbox: preview links, and plain TCP."""

from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from sandboxd.access.caller import Caller, takes
from sandboxd.egress.approvals.permissions import Permissions
from sandboxd.errors import NotFound
from sandboxd.protocol.records import Page, Preview, Role
from sandboxd.sandboxes.calls import ports
from sandboxd.sandboxes.lifecycle.manager import Sandboxes
from sandboxd.sandboxes.link.channel import Channel

from .inputs import Document, Thread

Port = Annotated[int, Field(ge=1, le=65535)]
Connecting = AbstractAsyncContextManager[Channel]


class NewPreview(Document):
    port: Port
    seconds: float = Field(default=3600, gt=0, le=7 * 86400, description="How long it lasts.")


@dataclass
class PortService:
    sandboxes: Sandboxes
    permissions: Permissions
    links: ports.PreviewLinks

    @takes(Role.RUNNER)
    async def make_preview(self, caller: Caller, thread: Thread, body: NewPreview) -> Preview:
        """Make a link to a port. Whoever has the link can use the port until it expires."""
        sandbox = await self.sandboxes.get(caller, thread)
        return self.links.describe(await self.links.make(sandbox, body.port, body.seconds))

    @takes(Role.RUNNER)
    async def list_previews(self, caller: Caller, thread: Thread) -> Page[Preview]:
        """List a sandbox's links. A viewer may not, as a link lets its holder use the port."""
        links = self.links.of(await self.sandboxes.get(caller, thread))
        return Page([self.links.describe(link) for link in links])

    @takes(Role.RUNNER)
    async def revoke_previews(self, caller: Caller, thread: Thread, port: Port) -> None:
        await self.links.revoke(await self.sandboxes.get(caller, thread), port)

    @takes(Role.RUNNER)
    async def forward_port(self, caller: Caller, thread: str, port: int) -> Connecting:
        return ports.connect(await self.sandboxes.get(caller, thread), port)

    def follow_preview(self, secret: str) -> tuple[Connecting, list[str]]:
        """Connect to the port behind a link. Its secret stands in for a caller.

        Also returns the hosts that the sandbox may reach, and so a page from it too.
        """
        link = self.links.find(secret)
        if not link or not (sandbox := self.sandboxes.directory.by_id.get(link.sandbox)):
            raise NotFound("This preview link has expired, or never existed.")
        hosts = [str(pattern) for pattern in self.permissions.surely_allowed(sandbox)]
        return ports.connect(sandbox, link.port), hosts
