"""Commands about sandboxes as a whole."""

import sys
import time

import click

from sandboxd.client import Client
from sandboxd.errors import NotFound
from sandboxd.protocol.records import SandboxInfo

from .arguments import JSON, SANDBOX, TEMPLATE
from .printing import format_size, print_records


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


@click.command(params=[JSON])
@click.argument("sandboxes", nargs=-1, help="List only these sandboxes.")
def ls(sandboxes: tuple[str, ...], as_json: bool) -> None:
    """List sandboxes, without waking any."""
    client = Client()
    named = [client.sandbox(name).info() for name in sandboxes]
    print_sandboxes(named or client.sandboxes(), as_json)


@click.command(params=[SANDBOX, TEMPLATE, JSON])
def create(sandbox: str, template: str | None, as_json: bool) -> None:
    """Make a sandbox before its first use, to choose its template."""
    print_sandboxes([Client().sandbox(sandbox).wake(template=template)], as_json)


@click.command(params=[SANDBOX, JSON])
@click.option("--deep", is_flag=True, help="Stop the sandbox instead, which ends its processes.")
def sleep(sandbox: str, deep: bool, as_json: bool) -> None:
    """Freeze a sandbox now. Any use wakes it, with its processes as they were."""
    print_sandboxes([Client().sandbox(sandbox).sleep(deep=deep)], as_json)


@click.command(params=[JSON])
@click.option("--once", is_flag=True, help="Print the table once, even on a terminal.")
def top(once: bool, as_json: bool) -> None:
    """Show each sandbox's use of memory, CPU and disk. This wakes none of them."""
    import shutil

    client = Client()
    live = sys.stdout.isatty() and not (once or as_json)
    while True:
        usage = sorted(client.usage(), key=lambda u: (-round(u.cpu, 2), -u.memory))
        if live:
            usage = usage[: max(1, shutil.get_terminal_size().lines - 2)]
            print("\x1b[H\x1b[2J", end="")  # Clear the screen.
        print_records(
            usage,
            as_json,
            thread=lambda u: u.thread,
            state=lambda u: u.state,
            memory=lambda u: f"{format_size(u.memory)} / {format_size(u.memory_limit)}",
            cpu=lambda u: f"{u.cpu:.0%}",
            disk=lambda u: f"{format_size(u.disk)} / {format_size(u.disk_limit)}",
            history=lambda u: f"{format_size(u.history)} / {format_size(u.history_limit)}",
        )
        if not live:
            return
        time.sleep(2)


@click.command(params=[JSON])
def templates(as_json: bool) -> None:
    """List the templates that sandboxes can be made from."""
    print_records(
        Client().templates(),
        as_json,
        name=lambda t: t.name,
        memory=lambda t: format_size(t.memory),
        cpus=lambda t: f"{t.cpus:g}",
        disk=lambda t: format_size(t.disk),
        root=lambda t: "yes" if t.allow_root else "no",
        policy=lambda t: t.policy,
        image=lambda t: t.image,
    )


@click.command()
@click.argument("sandboxes", nargs=-1, required=True, help="The sandboxes' names.")
@click.option("--with-project", is_flag=True, help="Delete /project too, if no other has it.")
def rm(sandboxes: tuple[str, ...], with_project: bool) -> None:
    """Delete sandboxes, with their files and grants."""
    client = Client()
    boxes = [client.sandbox(name) for name in dict.fromkeys(sandboxes)]
    if missing := [repr(box.thread) for box in boxes if not box.delete(with_project=with_project)]:
        raise NotFound(f"There is no sandbox for {', '.join(missing)}.")
