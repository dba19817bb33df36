"""`sandboxd backup`, `sandboxd restore` and `sandboxd strays`."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from sandboxd.client import Client
from sandboxd.errors import EngineError

from .arguments import Json
from .checkpoints import save_all
from .printing import cell, print_records, size, tell
from .sandboxes import print_sandboxes

app = typer.Typer()
strays = typer.Typer(name="strays", help="Sandboxes that have no record.", no_args_is_help=True)
app.add_typer(strays)

StrayId = Annotated[str, Argument(help="From `sandboxd strays ls`.")]


@app.command()
def backup(
    directory: Annotated[Path, Argument(help="A new one, or this daemon's earlier backup.")],
) -> None:
    """Back up all that the daemon has, while it serves. Only what changed is added."""
    from sandboxd.backup.directory import Backup, locked

    client = Client()
    client.host.check_backup(None, None)
    directory.mkdir(parents=True, exist_ok=True)
    with locked(directory):
        target = Backup(directory)
        if earlier := target.manifest:
            client.host.check_backup(earlier.daemon, earlier.records)
        had, saved = target.whole_packs(), list(save_all(client))
        manifest, damaged = target.replace(client.host.state(had), had)
    with suppress(EngineError):  # That has been named for each thread.
        if count := len(client.host.strays()):
            tell(f"{count} strays are not in the backup. See `sandboxd strays ls`.")
    for name in damaged:
        tell(f"The daemon's pack {name} is missing or damaged, so the backup lacks its content.")
    threads = sum(not (each.is_project or each.problem) for each in saved)
    added = sum(length for name, length in manifest.packs.items() if name not in had)
    print(f"Backed up {threads} sandboxes to {directory}, adding {size(added)} of content.")
    if failed := sum(bool(each.problem) for each in saved):
        tell(f"{failed} failed. Of those, the backup has only what was saved earlier.")
    raise typer.Exit(int(bool(failed or damaged)))


@app.command()
def restore(
    directory: Annotated[
        Path, Argument(help="From `sandboxd backup`.", exists=True, file_okay=False)
    ],
    state: Annotated[Path, Option(help="The new state directory.", file_okay=False)],
) -> None:
    """Make a state directory from a backup. It can be served beside the original."""
    import asyncio

    from sandboxd.backup import restoring

    done = asyncio.run(restoring.restore(directory, state))
    for name in done.damaged_packs:
        tell(f"The backup's pack {name} is missing or damaged.")
    for thread in done.damaged_threads:
        tell(f"{thread}: some of its files are lost. Its first result names those that it lacks.")
    print(f"Restored {done.threads} sandboxes as of {cell(done.taken_at)}.")
    print(f"To serve them: sandboxd serve --state {state}")
    raise typer.Exit(int(bool(done.damaged_packs)))


@strays.command()
def ls(as_json: Json = False) -> None:
    """List the sandboxes and projects that this daemon made, but has no record of."""
    print_records(
        Client().host.strays(),
        as_json,
        id=lambda s: s.id,
        kind=lambda s: "project" if s.is_project else "sandbox",
        owner=lambda s: s.owner,
        project=lambda s: s.project,
        template=lambda s: s.template,
        made=lambda s: s.created_at,
    )


@strays.command()
def adopt(
    id: StrayId,
    thread: Annotated[str, Argument(help="A thread that has no sandbox.")],
    as_json: Json = False,
) -> None:
    """Give a stray to a thread in your workspace. It is offline until you choose its policy."""
    print_sandboxes([Client().host.adopt(id, thread)], as_json)


@strays.command()
def rm(id: StrayId) -> None:
    """Remove a stray, with its files."""
    Client().host.remove_stray(id)
