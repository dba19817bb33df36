"""The `sandboxd` command: the daemon's own commands, with the agent added."""

from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING

from sandboxd import cli

if TYPE_CHECKING:
    from sandboxd.daemon.server import ExtensionContext

_TEAM = ["agent", "connection", "memory", "skill", "project", "suggestion", "library"]
_COMMANDS: cli.CommandTable = [
    ("Talking to the agent", "sandboxd_agent.commands.chat", ["chat", "console"]),
    ("Talking to the agent", "sandboxd_agent.commands.threads", ["thread"]),
    ("What a team shares", "sandboxd_agent.commands.team", _TEAM),
]


def _extension(daemon: "ExtensionContext") -> AbstractAsyncContextManager[None]:
    """Add the agent to a daemon. The import is slow, so only `serve` pays for it."""
    from .assembly import serving

    return serving(daemon)


def main() -> None:
    cli.main(_extension, _COMMANDS)
