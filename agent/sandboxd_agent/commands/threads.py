"""The `sandboxd thread` commands, which list and manage the agent's conversations."""

import sys

import click

from sandboxd.cli.arguments import JSON, complete_sandbox
from sandboxd.cli.printing import escape_lines, print_records
from sandboxd_agent.client import Client

_THREAD = click.Argument(["thread"], help="The thread's id.", shell_complete=complete_sandbox)


@click.group("thread")
def group() -> None:
    """List, search and manage threads, the agent's conversations."""


@group.command(params=[JSON])
@click.argument("words", nargs=-1, help="List only the threads that contain these words.")
def ls(words: tuple[str, ...], as_json: bool) -> None:
    """List threads, the most recently used first."""
    threads = Client().threads(" ".join(words))
    rows = [(t.id, t.status, t.updated_at, t.title) for t in threads]
    print_records(threads, as_json, "id, status, used, title", rows)


@group.command(params=[_THREAD, JSON])
def runs(thread: str, as_json: bool) -> None:
    """List a thread's runs, with their tokens and cost."""
    found, rows = Client().thread(thread).runs(), []
    for r in found:
        tokens = f"{r.input_tokens} in, {r.output_tokens} out"
        cost = None if r.cost is None else f"${r.cost:.4f}"
        rows.append((r.started_at, r.status, tokens, cost, r.reason))
    print_records(found, as_json, "started, status, tokens, cost, reason", rows)


@group.command(params=[_THREAD])
@click.argument("title")
def rename(thread: str, title: str) -> None:
    """Set a thread's title. No automatic title will replace it."""
    Client().thread(thread).update(title=title)


@group.command(params=[_THREAD])
def export(thread: str) -> None:
    """Print a thread as Markdown."""
    text = Client().thread(thread).markdown()
    print(escape_lines(text) if sys.stdout.isatty() else text, end="")


@group.command(params=[_THREAD])
@click.option("--discard", is_flag=True, help="Also drop the messages that are waiting.")
def stop(thread: str, discard: bool) -> None:
    """Stop a thread's active run."""
    Client().thread(thread).stop(keep_queue=not discard)


@group.command(params=[_THREAD])
def rm(thread: str) -> None:
    """Delete a thread and its sandbox."""
    Client().thread(thread).delete()
