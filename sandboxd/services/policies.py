"""Use cases for network policies: choosing one, asking what it says, and editing their files."""

from dataclasses import dataclass

from pydantic import Field

from sandboxd.access.caller import Caller, takes
from sandboxd.config.templates import DEFAULT
from sandboxd.egress.approvals.permissions import Permissions
from sandboxd.egress.rules.names import Target
from sandboxd.protocol.records import Explanation, Page, PolicyFile, PolicyKind, Role, SandboxInfo
from sandboxd.sandboxes.lifecycle.manager import Sandboxes

from .inputs import Document, Host, Thread, ThreadFilter


class Choice(Document):
    name: str = Field(max_length=128)
    learning: bool = Field(
        default=False, description="Ask even about what is allowed. This takes an admin."
    )


class Edit(Document):
    text: bytes
    version: str | None = Field(
        default=None, description="The version that the edit began from. A new file has none."
    )


@dataclass
class PolicyService:
    sandboxes: Sandboxes
    permissions: Permissions

    @takes(Role.RUNNER)
    async def choose_policy(self, caller: Caller, thread: Thread, body: Choice) -> SandboxInfo:
        """Change a sandbox's policy. Only an admin can choose one that allows more."""
        if body.learning:
            caller.require(Role.ADMIN)
        self.permissions.policies.get(body.name)  # A bad name must not leave a new sandbox behind.
        sandbox = await self.sandboxes.open(caller, thread)
        name = self.permissions.check_choice(sandbox.policy, body.name, caller.has(Role.ADMIN))
        await sandbox.use_policy(name)
        self.permissions.set_learning(sandbox, body.learning)
        return sandbox.info()

    @takes(Role.VIEWER)
    async def explain_host(
        self, caller: Caller, host: Host, thread: ThreadFilter = None, policy: str | None = None
    ) -> Explanation:
        """Say which rule would decide on a connection, from this sandbox or from a new one.

        No name is resolved, and no connection is made.
        """
        target = Target.parse_typed(host)
        if thread:
            sandbox = await self.sandboxes.get(caller, thread)
            name, decision = sandbox.policy, self.permissions.decide(sandbox, target)
        else:
            name = policy or self.sandboxes.templates[DEFAULT].policy
            decision = self.permissions.decide_for_new_thread(caller.workspace, name, target)
        address = str(decision.hosts_entry) if decision.hosts_entry else None
        return Explanation(*target, name, decision.verdict, decision.rule, decision.by, address)

    @takes(Role.VIEWER)
    async def list_files(self, caller: Caller, kind: PolicyKind) -> Page[PolicyFile]:
        return Page(self.permissions.policies.files(kind))

    @takes(Role.VIEWER)
    async def read_file(self, caller: Caller, kind: PolicyKind, name: str) -> PolicyFile:
        return self.permissions.policies.file(kind, name)

    @takes(Role.ADMIN)
    async def save_file(
        self, caller: Caller, kind: PolicyKind, name: str, body: Edit, dry_run: bool = False
    ) -> PolicyFile:
        """Save the file. A broken one is refused, and so is an edit of one that has changed."""
        caller.require_host_admin("edit policies, which all workspaces share")
        return await self.permissions.policies.save(kind, name, body.text, body.version, dry_run)
