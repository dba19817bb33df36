"""`sandboxd checkpoint`, and the commands that copy a whole sandbox."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from sandboxd.client import Client
from sandboxd.protocol.records import Checkpoint, Saved, skipped_notices

from .arguments import Json, TemplateName, Thread
from .copying import progress_bar
from .printing import print_records, tell
from .sandboxes import print_sandboxes

app = typer.Typer()
group = typer.Typer(name="checkpoint", help="Checkpoints of working files.", no_args_is_help=True)
app.add_typer(group)

Number = Annotated[int, Argument(help="The checkpoint's id.")]
NewThread = Annotated[str, Argument(help="The new thread's id.")]


def _print(checkpoints: list[Checkpoint], as_json: bool) -> None:
    print_records(
        checkpoints,
        as_json,
        id=lambda c: c.id,
        taken=lambda c: c.created_at,
        files=lambda c: c.files,
        by=lambda c: "automatic" if c.automatic else "request",
        label=lambda c: c.label,
    )


def _tell_left_out(checkpoint: Checkpoint) -> None:
    for notice in checkpoint.notices + skipped_notices(checkpoint.skipped):
        tell(notice)


def save_all(client: Client) -> Iterator[Saved]:
    """Save every sandbox and project, and tell on stderr what failed or was left out."""
    for saved in client.host.save_all():
        for text in filter(None, [*saved.notices, saved.problem and f"Failed: {saved.problem}"]):
            tell(f"{_name_of(saved)}: {text}")
        yield saved


def _name_of(saved: Saved) -> str:
    thread = saved.thread if saved.workspace == "default" else f"{saved.workspace}/{saved.thread}"
    return f"/project of {thread}" if saved.is_project else thread


@group.command()
def take(thread: Thread, label: Annotated[str, Argument()] = "", as_json: Json = False) -> None:
    """Take a checkpoint."""
    box = Client().sandbox(thread)
    box.info()
    _print([made := box.checkpoints.take(label)], as_json)
    _tell_left_out(made)


@group.command("all")
def take_all() -> None:
    """Save every thread and project, so that the state directory is a whole backup."""
    has_failed = False
    for saved in save_all(Client()):
        has_failed |= bool(saved.problem)
        if saved.checkpoint:
            print(_name_of(saved), saved.checkpoint, flush=True)
    raise typer.Exit(int(has_failed))


@group.command()
def ls(thread: Thread, as_json: Json = False) -> None:
    """List a thread's checkpoints."""
    _print(Client().sandbox(thread).checkpoints.list(), as_json)


@group.command()
def diff(
    thread: Thread,
    id: Number,
    since: Annotated[int | None, Option(help="[default: the checkpoint before]")] = None,
    as_json: Json = False,
) -> None:
    """List what a checkpoint changed."""
    print_records(
        Client().sandbox(thread).checkpoints.changes(id, since=since),
        as_json,
        change=lambda c: c.change,
        path=lambda c: c.path + "/" * (c.kind == "directory"),
    )


@group.command()
def restore(thread: Thread, id: Number) -> None:
    """Put the files back as they were. This ends all processes, and takes a checkpoint first."""
    before = Client().sandbox(thread).checkpoints.restore(id)
    for notice in before.notices:
        tell(notice)
    print(f"Restored {id}. To undo that, restore {before.id}.")


@group.command()
def rm(thread: Thread, id: Number) -> None:
    """Delete a checkpoint."""
    Client().sandbox(thread).checkpoints.delete(id)


@app.command()
def fork(
    thread: Thread,
    new: NewThread,
    checkpoint: Annotated[int | None, Option(help="Instead of as it is now.")] = None,
    as_json: Json = False,
) -> None:
    """Start a new thread from a copy of a sandbox, without its grants."""
    made = Client().sandbox(thread).fork(new, checkpoint=checkpoint)
    print_sandboxes([made.info()], as_json)
    for latest in made.checkpoints.list()[-1:]:
        _tell_left_out(latest)


@app.command()
def export(thread: Thread, file: Annotated[Path, Argument(help="The archive to write.")]) -> None:
    """Save a sandbox, with its checkpoints, as one archive."""
    box = Client().sandbox(thread)
    with progress_bar(file.name, None) as progress:
        box.export(file, progress=progress)
    exported = [
        checkpoint for checkpoint in box.checkpoints.list() if checkpoint.label == "exported"
    ]
    for latest in exported[-1:]:
        _tell_left_out(latest)


@app.command("import")
def import_archive(
    new: NewThread,
    file: Annotated[Path, Argument(help="An archive from `sandboxd export`.")],
    template: TemplateName = None,
    as_json: Json = False,
) -> None:
    """Make a thread from an exported archive."""
    with progress_bar(file.name, file.stat().st_size) as progress:
        made = Client().sandbox(new).load(file, template=template, progress=progress)
    print_sandboxes([made], as_json)
