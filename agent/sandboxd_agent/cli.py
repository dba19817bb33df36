"""The `sandboxd` command: the daemon's own commands, with the agent added."""

from __future__ import annotations

from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING

from sandboxd import cli

if TYPE_CHECKING:
    from sandboxd.daemon.server import Host


def _extension(host: Host) -> AbstractAsyncContextManager[None]:
    from .assembly import serving

    return serving(host)


def main() -> None:
    cli.main(
        _extension, [f"sandboxd_agent.commands.{name}" for name in ("chat", "threads", "team")]
    )
