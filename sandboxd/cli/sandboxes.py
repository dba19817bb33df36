"""Commands about sandboxes as a whole."""

import shutil
import sys
import time
from typing import Annotated

import typer
from typer import Argument, Option

from sandboxd.client import Client
from sandboxd.errors import NotFound
from sandboxd.protocol.records import SandboxInfo

from .arguments import Json, TemplateName, Thread
from .printing import print_records, size

app = typer.Typer()


def print_sandboxes(sandboxes: list[SandboxInfo], as_json: bool) -> None:
    print_records(
        sandboxes,
        as_json,
        thread=lambda s: s.thread,
        state=lambda s: s.state,
        template=lambda s: s.template,
        policy=lambda s: s.policy,
        last_used=lambda s: s.last_used_at,
        container=lambda s: s.container,
    )


@app.command()
def ls(
    threads: Annotated[list[str] | None, Argument(help="Only these threads.")] = None,
    as_json: Json = False,
) -> None:
    """List sandboxes. This wakes none."""
    client = Client()
    print_sandboxes(
        [client.sandbox(t).info() for t in threads] if threads else client.sandboxes(), as_json
    )


@app.command()
def create(thread: Thread, template: TemplateName = None, as_json: Json = False) -> None:
    """Make a sandbox ahead of its first use, which is how it gets a template."""
    print_sandboxes([Client().sandbox(thread).wake(template=template)], as_json)


@app.command()
def sleep(
    thread: Thread,
    deep: Annotated[bool, Option("--deep", help="Stop it, which ends its processes.")] = False,
    as_json: Json = False,
) -> None:
    """Freeze a sandbox now. Any use wakes it, with its processes as they were."""
    print_sandboxes([Client().sandbox(thread).sleep(deep=deep)], as_json)


@app.command()
def top(
    once: Annotated[bool, Option("--once", help="As when it is not on a terminal.")] = False,
    as_json: Json = False,
) -> None:
    """Show state, memory, CPU, disk and history by thread. This wakes none."""
    client, live = Client(), sys.stdout.isatty() and not (once or as_json)
    while True:
        usage = sorted(client.usage(), key=lambda u: (-round(u.cpu, 2), -u.memory))
        if live:
            usage = usage[: max(1, shutil.get_terminal_size().lines - 2)]
            print("\x1b[H\x1b[2J", end="")
        print_records(
            usage,
            as_json,
            thread=lambda u: u.thread,
            state=lambda u: u.state,
            memory=lambda u: f"{size(u.memory)} / {size(u.memory_limit)}",
            cpu=lambda u: f"{u.cpu:.0%}",
            disk=lambda u: f"{size(u.disk)} / {size(u.disk_limit)}",
            history=lambda u: f"{size(u.history)} / {size(u.history_limit)}",
        )
        if not live:
            return
        time.sleep(2)


@app.command()
def templates(as_json: Json = False) -> None:
    """List the templates."""
    print_records(
        Client().templates(),
        as_json,
        name=lambda t: t.name,
        memory=lambda t: size(t.memory),
        cpus=lambda t: f"{t.cpus:g}",
        disk=lambda t: size(t.disk),
        root=lambda t: "yes" if t.allow_root else "no",
        policy=lambda t: t.policy,
        image=lambda t: t.image,
    )


@app.command()
def rm(
    threads: Annotated[list[str], Argument(help="The threads' ids.")],
    with_project: Annotated[
        bool, Option("--with-project", help="Also /project, if no other sandbox has it.")
    ] = False,
) -> None:
    """Delete sandboxes, with their files and grants."""
    client = Client()
    boxes = [client.sandbox(thread) for thread in dict.fromkeys(threads)]
    if missing := [repr(box.thread) for box in boxes if not box.delete(with_project=with_project)]:
        raise NotFound(f"There is no sandbox for {', '.join(missing)}.")
