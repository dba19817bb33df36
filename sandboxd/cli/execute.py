"""Commands that run code in a sandbox, and that list, follow and signal what runs there."""

import os
import sys
from typing import Any

import click

from sandboxd.client import Client

from . import running
from .arguments import JSON, ROOT, SANDBOX
from .command_line import COMMAND, ENV, ProgramCommand, Words, command_of
from .printing import print_json, print_records

_COMMAND_ID = click.Argument(["id"], help="The command's id, as `sandboxd ps` shows it.")
_TIMEOUT = click.Option(["--timeout"], type=float, help="End it after these seconds, and exit 124.")


@click.command("exec", ProgramCommand, params=[SANDBOX, COMMAND, ENV, _TIMEOUT, ROOT])
@click.option("--cwd", help="The directory to run in.")
@click.option("--id", help="An id for the command. Using it again attaches to that command.")
@click.option("--detach", "-d", is_flag=True, help="Start it without input, and print its id.")
@click.option("--no-stdin", "-n", is_flag=True, help="Do not pass standard input on.")
def execute(sandbox: str, command: Words, detach: bool, no_stdin: bool, **options: Any) -> None:
    """Run a command, passing its input, output and exit code through.

    Put sandboxd's options before the command. For example:

    \b
      sandboxd exec dev ls -la
      sandboxd exec dev --timeout 60 -- python analyse.py
      sandboxd exec dev -e NAME=world 'echo hello $NAME | wc'
    """
    box = Client().sandbox(sandbox)
    if detach:
        print(box.start(command_of(command), **options).id)
    else:
        sys.exit(running.run(box, command_of(command), with_input=not no_stdin, **options))


@click.command(params=[SANDBOX, _TIMEOUT, JSON])
@click.argument("code", help="The code to run, or - to read it from standard input.")
def python(sandbox: str, code: str, timeout: float | None, as_json: bool) -> None:
    """Run Python in an interpreter that keeps its variables."""
    box, id = Client().sandbox(sandbox), os.urandom(8).hex()
    code = sys.stdin.read() if code == "-" else code
    running.forward_signals(box.command(id))
    on_output = None if as_json else running.print_chunk
    result = box.run_python(code, id=id, timeout=timeout, on_output=on_output)
    if as_json:
        print_json(result)
    else:
        for output in result.outputs:
            print(output.text or "")
        if result.error and result.error.traceback:
            print(result.error, file=sys.stderr)
    sys.exit(running.report_end(result))


@click.command(params=[SANDBOX, JSON])
def ps(sandbox: str, as_json: bool) -> None:
    """List a sandbox's running and recent commands."""
    commands, rows = Client().sandbox(sandbox).commands(), []
    for c in commands:
        status = "running" if c.running else "timed out" if c.timed_out else c.exit_code
        rows.append((c.id, c.started_at, status, c.command))
    print_records(commands, as_json, "id, started, status, command", rows)


@click.command(params=[SANDBOX, _COMMAND_ID])
def attach(sandbox: str, id: str) -> None:
    """Show a command's output from its start to its end. Ctrl-C leaves it running."""
    command = Client().sandbox(sandbox).command(id)
    command.info()
    sys.exit(running.follow(command))


@click.command(params=[SANDBOX, _COMMAND_ID])
@click.option("--signal", "-s", default="KILL", show_default=True, help="Such as TERM or INT.")
def kill(sandbox: str, id: str, signal: str) -> None:
    """Send a signal to every process that a command started."""
    Client().sandbox(sandbox).command(id).signal(signal)
