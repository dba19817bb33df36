"""Everything that a caller can do, with the rules of who may do it. An API adds no rules.

A use case is a method that takes a `Caller` first, and names its least role with `@takes`. Its
docstring is also the description of its route. api/routes.py says how a route fills its arguments.
"""

from sandboxd.access.tokens import Tokens
from sandboxd.backup.sending import BackupSender
from sandboxd.egress.proxy.gate import Gate
from sandboxd.sandboxes.calls.ports import PreviewLinks
from sandboxd.sandboxes.checkpoints.keeper import Checkpoints
from sandboxd.sandboxes.lifecycle.manager import Sandboxes

from .checkpoints import CheckpointService
from .commands import CommandService
from .files import FileService
from .host import HostService
from .network import NetworkService
from .policies import PolicyService
from .ports import PortService
from .sandboxes import SandboxService
from .tokens import TokenService


class Services:
    def __init__(
        self,
        sandboxes: Sandboxes,
        checkpoints: Checkpoints,
        gate: Gate,
        previews: PreviewLinks,
        tokens: Tokens,
        backup: BackupSender,
    ) -> None:
        self.sandboxes = SandboxService(sandboxes, gate.permissions, checkpoints)
        self.commands = CommandService(sandboxes)
        self.files = FileService(sandboxes)
        self.ports = PortService(sandboxes, gate.permissions, previews)
        self.checkpoints = CheckpointService(sandboxes, gate.permissions, checkpoints)
        self.network = NetworkService(sandboxes, gate)
        self.policies = PolicyService(sandboxes, gate)
        self.tokens = TokenService(tokens)
        self.host = HostService(sandboxes, checkpoints, gate.questions, backup)
