"""`sandboxd checkpoint`, and the commands that copy a whole sandbox: fork, export and import."""

import sys
from collections.abc import Iterator
from pathlib import Path

import click

from sandboxd.client import Client
from sandboxd.protocol.records import Checkpoint, Saved, skipped_notices

from .arguments import JSON, NEW_SANDBOX, PATH, SANDBOX, TEMPLATE
from .copying import progress_bar
from .printing import print_records, tell
from .sandboxes import print_sandboxes

_CHECKPOINT = click.Argument(["id"], type=int, help="The checkpoint's id.")


def _print_checkpoints(checkpoints: list[Checkpoint], as_json: bool) -> None:
    by = {True: "automatic", False: "request"}
    rows = [(c.id, c.created_at, c.files, by[c.automatic], c.label) for c in checkpoints]
    print_records(checkpoints, as_json, "id, taken, files, by, label", rows)


def _tell_left_out(checkpoint: Checkpoint) -> None:
    """Say on stderr what a checkpoint could not keep."""
    for notice in checkpoint.notices + skipped_notices(checkpoint.skipped):
        tell(notice)


def save_all(client: Client) -> Iterator[Saved]:
    """Save every sandbox and project, and say on stderr what failed or was left out."""
    for saved in client.host.save_all():
        for notice in saved.notices:
            tell(f"{_name_of(saved)}: {notice}")
        if saved.problem:
            tell(f"{_name_of(saved)}: Failed: {saved.problem}")
        yield saved


def _name_of(saved: Saved) -> str:
    name = saved.thread if saved.workspace == "default" else f"{saved.workspace}/{saved.thread}"
    return f"/project of {name}" if saved.is_project else name


@click.group("checkpoint")
def group() -> None:
    """Save a sandbox's files, and put them back as they were."""


@group.command(params=[SANDBOX, JSON])
@click.argument("label", default="", help="Words to remember the checkpoint by.")
def take(sandbox: str, label: str, as_json: bool) -> None:
    """Take a checkpoint."""
    box = Client().sandbox(sandbox)
    box.info()  # A mistyped name is an error, not a new sandbox.
    taken = box.checkpoints.take(label)
    _print_checkpoints([taken], as_json)
    _tell_left_out(taken)


@group.command("all")
def take_all() -> None:
    """Save every sandbox and project. The state directory is then a whole backup."""
    has_failed = False
    for saved in save_all(Client()):
        has_failed |= bool(saved.problem)
        if saved.checkpoint:
            print(_name_of(saved), saved.checkpoint, flush=True)
    sys.exit(1 if has_failed else 0)


@group.command(params=[SANDBOX, JSON])
def ls(sandbox: str, as_json: bool) -> None:
    """List a sandbox's checkpoints."""
    _print_checkpoints(Client().sandbox(sandbox).checkpoints.list(), as_json)


@group.command(params=[SANDBOX, _CHECKPOINT, JSON])
@click.option("--since", type=int, help="The checkpoint to compare with. [default: the one before]")
def diff(sandbox: str, id: int, since: int | None, as_json: bool) -> None:
    """List the files that changed in a checkpoint."""
    changes = Client().sandbox(sandbox).checkpoints.changes(id, since=since)
    rows = [(c.change, f"{c.path}/" if c.kind == "directory" else c.path) for c in changes]
    print_records(changes, as_json, "change, path", rows)


@group.command(params=[SANDBOX, _CHECKPOINT])
def restore(sandbox: str, id: int) -> None:
    """Put the files back as they were. This ends all processes, and takes a checkpoint first."""
    before = Client().sandbox(sandbox).checkpoints.restore(id)
    for notice in before.notices:
        tell(notice)
    print(f"Restored {id}. To undo that, restore {before.id}.")


@group.command(params=[SANDBOX, _CHECKPOINT])
def rm(sandbox: str, id: int) -> None:
    """Delete a checkpoint."""
    Client().sandbox(sandbox).checkpoints.delete(id)


@click.command(params=[SANDBOX, NEW_SANDBOX, JSON])
@click.option("--checkpoint", type=int, help="Copy this checkpoint, not the sandbox as it is now.")
def fork(sandbox: str, new: str, checkpoint: int | None, as_json: bool) -> None:
    """Make a new sandbox as a copy of another, without its grants."""
    copy = Client().sandbox(sandbox).fork(new, checkpoint=checkpoint)
    print_sandboxes([copy.info()], as_json)
    if checkpoints := copy.checkpoints.list():
        _tell_left_out(checkpoints[-1])


@click.command(params=[SANDBOX])
@click.argument("file", type=PATH, help="The archive to write.")
def export(sandbox: str, file: Path) -> None:
    """Save a sandbox, with its checkpoints, as one archive."""
    box = Client().sandbox(sandbox)
    with progress_bar(file.name, None) as progress:
        box.export(file, progress=progress)
    if exported := [each for each in box.checkpoints.list() if each.label == "exported"]:
        _tell_left_out(exported[-1])


@click.command("import", params=[NEW_SANDBOX, TEMPLATE, JSON])
@click.argument("file", type=PATH, help="An archive that `sandboxd export` wrote.")
def import_archive(new: str, file: Path, template: str | None, as_json: bool) -> None:
    """Make a sandbox from an exported archive."""
    with progress_bar(file.name, file.stat().st_size) as progress:
        made = Client().sandbox(new).load(file, template=template, progress=progress)
    print_sandboxes([made], as_json)
