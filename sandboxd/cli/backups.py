"""`sandboxd backup`, `sandboxd restore` and `sandboxd strays`."""

import sys
from contextlib import suppress
from pathlib import Path

import click

from sandboxd.client import Client
from sandboxd.errors import EngineError

from .arguments import EXISTING_DIRECTORY, JSON, NEW_SANDBOX, PATH
from .checkpoints import save_all
from .printing import format_size, format_value, print_records, tell
from .sandboxes import print_sandboxes

_DIRECTORY = click.Path(file_okay=False, path_type=Path)
_STRAY = click.Argument(["id"], help="The stray's id, as `sandboxd strays ls` shows it.")


@click.command()
@click.argument("directory", type=PATH, help="A new directory, or this daemon's earlier backup.")
def backup(directory: Path) -> None:
    """Back up all that the daemon has, while it serves. Only what has changed is added."""
    from sandboxd.backup.directory import Backup, locked

    client = Client()
    client.host.check_backup(None, None)
    directory.mkdir(parents=True, exist_ok=True)
    with locked(directory):
        target = Backup(directory)
        if earlier := target.manifest:
            client.host.check_backup(earlier.daemon, earlier.records)
        old_packs = target.whole_packs()
        saved = list(save_all(client))
        manifest, damaged = target.replace(client.host.state(old_packs), old_packs)
    with suppress(EngineError):  # `save_all` has reported an engine failure for each sandbox.
        if count := len(client.host.strays()):
            tell(f"{count} strays are not in the backup. See `sandboxd strays ls`.")
    for name in damaged:
        tell(f"The daemon's pack {name} is missing or damaged, so the backup lacks its content.")
    count = sum(not (each.is_project or each.problem) for each in saved)
    added = sum(length for name, length in manifest.packs.items() if name not in old_packs)
    print(f"Backed up {count} sandboxes to {directory}, adding {format_size(added)} of content.")
    if failed := sum(bool(each.problem) for each in saved):
        tell(f"{failed} failed. Of those, the backup has only what was saved earlier.")
    sys.exit(1 if failed or damaged else 0)


@click.command()
@click.argument("directory", type=EXISTING_DIRECTORY, help="What `sandboxd backup` wrote.")
@click.option("--state", type=_DIRECTORY, required=True, help="The state directory to make.")
def restore(directory: Path, state: Path) -> None:
    """Make a state directory from a backup. It can be served beside the original."""
    import asyncio

    from sandboxd.backup import restoring

    done = asyncio.run(restoring.restore(directory, state))
    for name in done.damaged_packs:
        tell(f"The backup's pack {name} is missing or damaged.")
    for sandbox in done.damaged_threads:
        tell(f"{sandbox}: some of its files are lost. The result of its first command names them.")
    print(f"Restored {done.threads} sandboxes as of {format_value(done.taken_at)}.")
    print(f"To serve them: sandboxd serve --state {state}")
    sys.exit(1 if done.damaged_packs else 0)


@click.group()
def strays() -> None:
    """Manage sandboxes that this daemon made but has no record of."""


@strays.command(params=[JSON])
def ls(as_json: bool) -> None:
    """List the stray sandboxes and projects."""
    found, rows = Client().host.strays(), []
    for s in found:
        kind = "project" if s.is_project else "sandbox"
        rows.append((s.id, kind, s.owner, s.project, s.template, s.created_at))
    print_records(found, as_json, "id, kind, owner, project, template, made", rows)


@strays.command(params=[_STRAY, NEW_SANDBOX, JSON])
def adopt(id: str, new: str, as_json: bool) -> None:
    """Make a stray a sandbox of your workspace. It is offline until you choose its policy."""
    print_sandboxes([Client().host.adopt(id, new)], as_json)


@strays.command(params=[_STRAY])
def rm(id: str) -> None:
    """Remove a stray, with its files."""
    Client().host.remove_stray(id)
