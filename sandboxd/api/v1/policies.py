"""Routes for policies and bundles."""

from fastapi import APIRouter
from pydantic import Field

from sandboxd.access import tokens as access
from sandboxd.api.route import ADMIN, Document
from sandboxd.api.services import SANDBOX, Services, Thread, ThreadFilter
from sandboxd.config.templates import DEFAULT
from sandboxd.egress.rules.names import Target
from sandboxd.egress.rules.policy import explain
from sandboxd.protocol.records import Explanation, Page, PolicyFile, PolicyKind, Role, SandboxInfo

from .network import Host


class Choice(Document):
    name: str = Field(max_length=128)
    learning: bool = Field(
        default=False, description="Ask even about what is allowed. This takes an admin."
    )


class Edit(Document):
    text: bytes
    version: str | None = Field(
        default=None, description="Of the file that was edited. Leave it out for a new one."
    )


def add_routes(router: APIRouter, services: Services) -> None:
    sandboxes, permissions = services.sandboxes, services.gate.permissions

    @router.put(SANDBOX + "/policy")
    async def choose_policy(thread: Thread, body: Choice) -> SandboxInfo:
        """Only an admin can choose a looser policy than the thread has."""
        if body.learning:
            access.require(Role.ADMIN)
        permissions.policies.get(body.name)
        sandbox = await sandboxes.open(thread)
        name = permissions.check_choice(sandbox.policy, body.name, access.has(Role.ADMIN))
        await sandbox.use_policy(name)
        (permissions.learning.add if body.learning else permissions.learning.discard)(sandbox.id)
        permissions.changed(sandbox)
        return sandbox.info()

    @router.get("/v1/explanation")
    async def explain_host(
        host: Host, thread: ThreadFilter = None, policy: str | None = None
    ) -> Explanation:
        """What a connection would meet, in this thread or in a new one. Nothing is resolved."""
        target = Target.typed(host)
        if thread:
            sandbox = await sandboxes.get(thread)
            return explain(sandbox.policy, target, permissions.decide(sandbox, target))
        name = policy or sandboxes.template(DEFAULT).policy
        return explain(name, target, permissions.decide_for_new_thread(name, target))

    def add_file_routes(kind: PolicyKind) -> None:
        @router.get(f"/v1/{kind}", name=f"list_{kind}")
        async def list_files() -> Page[PolicyFile]:
            return Page(permissions.policies.files(kind))

        @router.get(f"/v1/{kind}/{{name}}", name=f"read_{kind}")
        async def read_file(name: str) -> PolicyFile:
            return permissions.policies.file(kind, name)

        @router.put(f"/v1/{kind}/{{name}}", name=f"save_{kind}", openapi_extra=ADMIN)
        async def save_file(name: str, body: Edit, dry_run: bool = False) -> PolicyFile:
            """A broken file is refused, and so is an edit of one that has changed meanwhile."""
            access.require_host_admin("edit policies, which all workspaces share")
            return await permissions.policies.save(kind, name, body.text, body.version, dry_run)

    add_file_routes("policies")
    add_file_routes("bundles")
