"""The `sandboxd` command.

To add a command, define it with click in a module of this package, and name it in `COMMANDS`.
Only the chosen command's module is imported. What one command alone needs is imported inside its
function if that is slow to import, so that the module's other commands start quickly.
"""

import atexit
import gc
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Any

import click

from sandboxd.errors import SandboxdError

from .printing import complain

CommandTable = Sequence[tuple[str, str, list[str]]]
"""Rows of a heading in the help, a module, and the names of the commands that it defines."""

COMMANDS: CommandTable = [
    ("Running code", "sandboxd.cli.execute", ["exec", "python", "ps", "attach", "kill"]),
    ("Running code", "sandboxd.cli.shell", ["shell"]),
    ("Running code", "sandboxd.cli.mcp", ["mcp"]),
    ("Files", "sandboxd.cli.copying", ["cp"]),
    ("Sandboxes", "sandboxd.cli.sandboxes", ["ls", "top", "create", "sleep", "rm", "templates"]),
    ("Checkpoints", "sandboxd.cli.checkpoints", ["checkpoint", "fork", "export", "import"]),
    ("Backups", "sandboxd.cli.backups", ["backup", "restore", "strays"]),
    ("Network", "sandboxd.cli.network", ["allow", "revoke", "grants", "log", "preview"]),
    ("Network", "sandboxd.cli.forwarding", ["forward"]),
    ("Network", "sandboxd.cli.questions", ["questions", "answer", "approve"]),
    ("Network", "sandboxd.cli.policy", ["policy"]),
    ("Access", "sandboxd.cli.tokens", ["token", "workspace"]),
    ("Host", "sandboxd.cli.host", ["serve", "setup", "doctor", "purge"]),
]

_PASS_EXIT_CODES_ON = ("exec", "python", "attach", "shell")
"""When sandboxd itself fails, these exit with 125, as `docker run` and `timeout` do. A script
could take the usual 1 for the exit code of the command in the sandbox."""


class _LazyGroup(click.Group):
    """The top-level command. It imports a command when asked for it, and lists them by heading."""

    def __init__(self, table: CommandTable, **attributes: Any) -> None:
        super().__init__(**attributes)
        self._table = table

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [name for _, _, names in self._table for name in names]

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        # For a mistyped name all are imported, since click suggests only commands that it has.
        rows = [row for row in self._table if name in row[2]] or self._table
        for _, module, names in rows:
            for value in vars(import_module(module)).values():
                if isinstance(value, click.Command) and value.name in names:
                    self.add_command(value)
        return super().get_command(ctx, name)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {}
        width = max(map(len, self.list_commands(ctx)))
        for heading, _, names in self._table:
            for name in names:
                if command := self.get_command(ctx, name):
                    row = (name.ljust(width), command.get_short_help_str(limit=100))
                    sections.setdefault(heading, []).append(row)
        for heading, rows in sections.items():
            with formatter.section(heading):
                formatter.write_dl(rows)

    def invoke(self, ctx: click.Context) -> None:
        """Run the chosen command, and turn its failure into a message and an exit code."""
        try:
            super().invoke(ctx)
        except KeyboardInterrupt:
            sys.exit(130)
        except BrokenPipeError:
            raise  # The reader of our output has left, and click exits without a message.
        except (SandboxdError, OSError) as error:
            complain(error)
            sys.exit(125 if ctx.invoked_subcommand in _PASS_EXIT_CODES_ON else 1)


def main(extension: object = None, more_commands: CommandTable = ()) -> None:
    """Run the command that `sys.argv` names, and exit.

    The agent passes both arguments. `extension` is what `serve` adds to the daemon (see
    `daemon.server.Extension`), and `more_commands` are added to `COMMANDS`.
    """
    atexit.register(gc.freeze)  # Python's last garbage collection is a sixth of a short command.
    table = [*COMMANDS, *more_commands]

    @click.group(cls=_LazyGroup, table=table, invoke_without_command=True, no_args_is_help=True)
    @click.version_option(package_name="sandboxd", message="%(prog)s %(version)s")
    @click.option("--install-completion", is_flag=True, help="Set up tab completion for $SHELL.")
    @click.option("--show-completion", is_flag=True, help="Print that completion script instead.")
    def sandboxd(install_completion: bool, show_completion: bool) -> None:
        """The self-hosted place where AI agents run code."""
        if install_completion or show_completion:
            from . import completion

            completion.set_up(sandboxd, install=install_completion)
            sys.exit()
        if not click.get_current_context().invoked_subcommand:
            raise click.UsageError("Missing command.")

    sandboxd(prog_name="sandboxd", obj=extension, help_option_names=["-h", "--help"])
