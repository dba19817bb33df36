"""Use cases for network policies: choosing one, asking what it says, and editing their files."""

from pydantic import Field

from sandboxd.access.caller import Caller, takes
from sandboxd.config.templates import DEFAULT
from sandboxd.egress.proxy.gate import Gate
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


class PolicyService:
    def __init__(self, sandboxes: Sandboxes, gate: Gate) -> None:
        self.sandboxes, self.gate, self.permissions = sandboxes, gate, gate.permissions

    @takes(Role.RUNNER)
    async def choose_policy(self, caller: Caller, thread: Thread, body: Choice) -> SandboxInfo:
        """Change a sandbox's policy. Only an admin can choose one that allows more."""
        if body.learning:
            caller.require(Role.ADMIN)
        self.permissions.policies.get(body.name)  # A bad name must not leave a new sandbox behind.
        sandbox = await self.sandboxes.open(caller, thread)
        name = self.permissions.check_choice(sandbox.policy, body.name, caller.has(Role.ADMIN))
        await sandbox.use_policy(name)
        if body.learning:
            self.permissions.learning.add(sandbox.id)
        else:
            self.permissions.learning.discard(sandbox.id)
        self.gate.review(sandbox)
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
            decision = self.permissions.decide_for_new_sandbox(caller.workspace, name, target)
        address = str(decision.hosts_entry) if decision.hosts_entry else None
        return Explanation(*target, name, decision.verdict, decision.rule, decision.by, address)

    @takes(Role.VIEWER)
    async def list_files(self, caller: Caller, kind: PolicyKind) -> Page[PolicyFile]:
        """List the policies or the bundles, each with its text and any problem."""
        files = self.permissions.policies.files
        return Page([files.describe(kind, name) for name in sorted(files.paths[kind])])

    @takes(Role.VIEWER)
    async def read_file(self, caller: Caller, kind: PolicyKind, name: str) -> PolicyFile:
        """Read a policy or a bundle, with the version that an edit of it must name."""
        return self.permissions.policies.files.describe(kind, name)

    @takes(Role.ADMIN)
    async def save_file(
        self, caller: Caller, kind: PolicyKind, name: str, body: Edit, dry_run: bool = False
    ) -> PolicyFile:
        """Save a policy or a bundle, unless it is broken or has changed since the edit began."""
        caller.require_host_admin("edit policies, which all workspaces share")
        saved = await self.permissions.policies.save(kind, name, body.text, body.version, dry_run)
        if not dry_run:
            self.gate.review()
        return saved
