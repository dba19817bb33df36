"""`sandboxd thread`."""

import sys
from typing import Annotated

import typer
from typer import Argument, Option

from sandboxd.cli.arguments import Json, Thread
from sandboxd.cli.printing import plain_lines, print_records
from sandboxd_agent.client import Client

app = typer.Typer(name="thread", help="List, search and manage threads.", no_args_is_help=True)


@app.command()
def ls(
    words: Annotated[list[str] | None, Argument(help="Only those that have these.")] = None,
    as_json: Json = False,
) -> None:
    """List threads, the latest used first."""
    print_records(
        Client().threads(" ".join(words or [])),
        as_json,
        id=lambda t: t.id,
        status=lambda t: t.status,
        used=lambda t: t.updated_at,
        title=lambda t: t.title,
    )


@app.command()
def runs(thread: Thread, as_json: Json = False) -> None:
    """List a thread's runs, with their tokens and cost."""
    print_records(
        Client().thread(thread).runs(),
        as_json,
        started=lambda r: r.started_at,
        status=lambda r: r.status,
        tokens=lambda r: f"{r.input_tokens} in, {r.output_tokens} out",
        cost=lambda r: None if r.cost is None else f"${r.cost:.4f}",
        reason=lambda r: r.reason,
    )


@app.command()
def rename(thread: Thread, title: Annotated[str, Argument()]) -> None:
    """Give a thread its title for good."""
    Client().thread(thread).update(title=title)


@app.command()
def export(thread: Thread) -> None:
    """Print a thread as Markdown."""
    text = Client().thread(thread).markdown()
    print(plain_lines(text) if sys.stdout.isatty() else text, end="")


@app.command()
def stop(
    thread: Thread,
    discard: Annotated[bool, Option("--discard", help="Drop the waiting messages.")] = False,
) -> None:
    """Stop the active run."""
    Client().thread(thread).stop(keep_queue=not discard)


@app.command()
def rm(thread: Thread) -> None:
    """Delete a thread and its sandbox."""
    Client().thread(thread).delete()
