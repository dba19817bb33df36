"""Commands that run, list, follow and signal a sandbox's commands."""

import os
import sys
from typing import Annotated

import typer
from typer import Argument, Option

from sandboxd.client import Client
from sandboxd.client.sandbox import Options
from sandboxd.errors import Invalid

from . import running
from .arguments import Json, Root, Thread
from .printing import print_json, print_records

app = typer.Typer()

CommandId = Annotated[str, Argument(help="The command's id, as `ps` shows it.")]
CommandLine = Annotated[list[str], Argument(help="A program and its arguments, or one bash line.")]
Variables = Annotated[
    list[str] | None, Option("--env", "-e", help="NAME=VALUE, or NAME to pass ours on.")
]


@app.command("exec")
def execute(
    thread: Thread,
    command: CommandLine,
    env: Variables = None,
    cwd: Annotated[str | None, Option(help="The directory to run in.")] = None,
    timeout: Annotated[float | None, Option(help="In seconds. The exit code is then 124.")] = None,
    id: Annotated[str | None, Option(help="Using an id again attaches to that command.")] = None,
    detach: Annotated[
        bool, Option("--detach", "-d", help="Print its id and leave. It gets no input.")
    ] = False,
    no_stdin: Annotated[bool, Option("--no-stdin", "-n", help="Leave our input unread.")] = False,
    root: Root = False,
) -> None:
    """Run a command, with its input, output and exit code passed through.

    For example: sandboxd exec THREAD -- python analyse.py
    """
    box, line = Client().sandbox(thread), running.command_of(command)
    options = Options(
        id=id, env=variables_of(env), cwd=cwd, timeout=timeout, user="root" if root else "user"
    )
    if detach:
        print(box.start(line, **options).id)
    else:
        raise typer.Exit(running.run(box, line, options, with_input=not no_stdin))


@app.command()
def python(
    thread: Thread,
    code: Annotated[str, Argument(help="A cell, or - to read it from stdin.")],
    timeout: Annotated[float | None, Option(help="In seconds. The exit code is then 124.")] = None,
    as_json: Json = False,
) -> None:
    """Run Python in the thread's interpreter, which keeps its variables."""
    box, id = Client().sandbox(thread), os.urandom(8).hex()
    code = sys.stdin.read() if code == "-" else code
    running.forward_signals(box.command(id))
    result = box.run_python(
        code, id=id, timeout=timeout, on_output=None if as_json else running.pass_on
    )
    if as_json:
        print_json(result)
    else:
        for output in result.outputs:
            print(output.text or "")
        if result.error and result.error.traceback:
            print(result.error, file=sys.stderr)
    raise typer.Exit(running.conclude(result))


def variables_of(entries: list[str] | None) -> dict[str, str]:
    return dict(map(_variable, entries or []))


def _variable(entry: str) -> tuple[str, str]:
    name, equals, value = entry.partition("=")
    if not name:
        raise Invalid(f"--env {entry}: write NAME=VALUE.")
    if not equals and name not in os.environ:
        raise Invalid(f"--env {name}: no such variable is set here. Write NAME=VALUE.")
    return name, value if equals else os.environ[name]


@app.command()
def ps(thread: Thread, as_json: Json = False) -> None:
    """List a thread's running and recent commands."""
    print_records(
        Client().sandbox(thread).commands(),
        as_json,
        id=lambda c: c.id,
        started=lambda c: c.started_at,
        status=lambda c: "running" if c.running else "timed out" if c.timed_out else c.exit_code,
        command=lambda c: c.command,
    )


@app.command()
def attach(thread: Thread, id: CommandId) -> None:
    """Show a command's output from its start to its end. Ctrl-C leaves it running."""
    command = Client().sandbox(thread).command(id)
    command.info()
    raise typer.Exit(running.follow(command))


@app.command()
def kill(
    thread: Thread,
    id: CommandId,
    name: Annotated[str, Option("--signal", "-s", help="Such as TERM or INT.")] = "KILL",
) -> None:
    """Signal everything that a command started."""
    Client().sandbox(thread).command(id).signal(name)
