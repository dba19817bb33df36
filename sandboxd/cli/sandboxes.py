"""Commands about sandboxes as a whole."""

import sys
import time

import click

from sandboxd.client import Client
from sandboxd.errors import NotFound
from sandboxd.protocol.records import SandboxInfo, Usage

from .arguments import JSON, SANDBOX, TEMPLATE
from .printing import Row, format_size, print_records


def print_sandboxes(found: list[SandboxInfo], as_json: bool) -> None:
    rows = [(s.thread, s.state, s.template, s.policy, s.last_used_at, s.container) for s in found]
    print_records(found, as_json, "sandbox, state, template, policy, last used, container", rows)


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
        rows = map(_usage_row, usage)
        print_records(usage, as_json, "sandbox, state, memory, cpu, disk, history", rows)
        if not live:
            return
        time.sleep(2)


def _usage_row(u: Usage) -> Row:
    pairs = (u.memory, u.memory_limit), (u.disk, u.disk_limit), (u.history, u.history_limit)
    memory, disk, history = (f"{format_size(used)} / {format_size(most)}" for used, most in pairs)
    return u.thread, u.state, memory, f"{u.cpu:.0%}", disk, history


@click.command(params=[JSON])
def templates(as_json: bool) -> None:
    """List the templates that sandboxes can be made from."""
    found, rows = Client().templates(), []
    for t in found:
        limits = format_size(t.memory), f"{t.cpus:g}", format_size(t.disk)
        rows.append((t.name, *limits, "yes" if t.allow_root else "no", t.policy, t.image))
    print_records(found, as_json, "name, memory, cpus, disk, root, policy, image", rows)


@click.command()
@click.argument("sandboxes", nargs=-1, required=True, help="The sandboxes' names.")
@click.option("--with-project", is_flag=True, help="Delete /project too, if no other has it.")
def rm(sandboxes: tuple[str, ...], with_project: bool) -> None:
    """Delete sandboxes, with their files and grants."""
    client = Client()
    boxes = [client.sandbox(name) for name in dict.fromkeys(sandboxes)]
    if missing := [repr(box.thread) for box in boxes if not box.delete(with_project=with_project)]:
        raise NotFound(f"There is no sandbox {', '.join(missing)}.")
