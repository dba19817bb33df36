"""Brings a sandbox's files to a checkpoint, as the sandbox's record asks.

The record goes on asking until the work is done, and no call gets in before that. So a restore that
is cut off is done again from its start, and nobody sees half of it.
"""

from sqlalchemy import Connection

from sandboxd.errors import ContentLost, Full, TooLarge
from sandboxd.protocol.layout import SAVED_VARIABLES
from sandboxd.protocol.records import Checkpoint
from sandboxd.sandboxes.calls import commands
from sandboxd.sandboxes.lifecycle.sandbox import Sandbox
from sandboxd.storage.content.store import ContentStore

from . import history, writing
from .entries import DELETED, SYSTEM_TAR, VARIABLES, Difference, Entry, is_extra, is_outside
from .writing import Step

_DISK_BLOCK = 4096
_TAR_PATH = commands.input_path("system.tar")


async def require_restorable(sandbox: Sandbox, content: ContentStore, number: int) -> None:
    """Raise an error if the checkpoint lacks content, or does not fit the limit or the host.

    This changes nothing, so it comes before the restore. The sandbox must be awake.
    """
    limit = sandbox.template.disk
    files = await sandbox.context.database.transact(history.files, sandbox.id, number)
    sizes = await content.sizes({file.digest for file in files})
    if lost := sum(file.digest not in sizes for file in files):
        raise ContentLost(f"Checkpoint {number} lacks the content of {lost:,} files.")
    total = sum(max(sizes[file.digest], _DISK_BLOCK) for file in files)
    advice = f"The disk limit is {limit >> 20} MiB. Use a template with a larger one."
    if total > 2 * limit:  # A sandbox can have been over its limit when the checkpoint was taken.
        raise TooLarge(f"The files of checkpoint {number} take {total >> 20} MiB. {advice}")
    if (largest := max((file.size for file in files), default=0)) > limit:
        size = f"{largest >> 20} MiB, with any holes"
        raise TooLarge(f"Checkpoint {number} has a file of {size}. {advice}")
    to_write = [file for file in files if sandbox.record.restoring or not file.is_current]
    needed = sum(sizes[file.digest] for file in to_write)
    if needed > await sandbox.link.ask(int, "room"):
        raise Full(f"The host's disk has no room for {needed >> 20} MiB of files.")


async def fill(sandbox: Sandbox, content: ContentStore) -> list[str]:
    """Write the files that the sandbox's record asks for, and return notices of what is missing.

    Call this before anything else uses the sandbox.
    """
    transact, id = sandbox.context.database.transact, sandbox.id
    if not (last := await transact(history.latest, id)):
        return []
    number = sandbox.record.restoring_to or last
    changes: list[Difference] = []
    if number != last:
        changes = await transact(history.difference, id, last, number)
        if not sandbox.record.restoring_outside and any(c.needs_new_container for c in changes):
            await sandbox.replace_container()
    steps = await transact(_plan, sandbox, number, changes)
    notices = await writing.apply(sandbox, content, "sandbox", steps, sandbox.record.restoring)
    if any(step.entry.path == _TAR_PATH for step in steps):
        notices += await _unpack_system_tar(sandbox)
    if sandbox.record.restoring:
        notices += _left_out_of(await transact(history.get, id, number))
    return notices


def _left_out_of(checkpoint: Checkpoint) -> list[str]:
    """Return notices of what the checkpoint could not hold."""
    names = ", ".join(path[-200:] for path in checkpoint.skipped)
    gone = f"A checkpoint cannot hold these, such as sockets and FIFOs, so they are gone: {names}."
    return [*checkpoint.notices, gone] if names else checkpoint.notices


def _plan(db: Connection, sandbox: Sandbox, number: int, changes: list[Difference]) -> list[Step]:
    """Return the steps that bring the sandbox to checkpoint `number`.

    `changes` lead there from the latest checkpoint, which is how the files are now. Where the
    volume or the container is new, all of the checkpoint's files are written instead.
    """
    record, id = sandbox.record, sandbox.id

    def is_written_whole(path: str) -> bool:
        return record.restoring_outside if path[0] == "/" else record.restoring

    by_path = {change.entry.path: change for change in changes}
    # Replace all hard links to a file together, or they would become separate files.
    links = {after.link for _, after in changes if after and after.link}
    for entry in history.linked(db, id, number, links):
        by_path.setdefault(entry.path, Difference(entry, entry))
    paths = sorted(path for path in by_path if not (is_extra(path) or is_written_whole(path)))
    parents = history.current(db, id, list(writing.parents_of(paths)))
    steps = writing.plan([by_path[path] for path in paths], parents.values())
    if not record.restoring_outside:
        return steps

    whole = history.contents(db, id, number, only_absolute=not record.restoring)
    if DELETED in whole:
        steps.append(Step(whole[DELETED]))
    steps += writing.plan_whole(e for e in whole.values() if e.path[0] != "/" or is_outside(e.path))
    if SYSTEM_TAR in whole:
        steps.append(_private_file(whole[SYSTEM_TAR], _TAR_PATH))
    if record.restoring or record.restoring_to:  # Otherwise the variables are older than the files.
        variables = history.current(db, id, [VARIABLES]).values()
        steps += [_private_file(entry, SAVED_VARIABLES) for entry in variables]
    return steps


def _private_file(entry: Entry, path: str) -> Step:
    """Return a step that writes an extra to `path`, for its owner alone to read."""
    return Step(entry._replace(path=path, mode=0o600))


async def _unpack_system_tar(sandbox: Sandbox) -> list[str]:
    """Unpack what root had installed, from a checkpoint of format 1. Return notices."""
    link = sandbox.link
    if not sandbox.template.allow_root:
        await link.ask(dict, "remove", path=_TAR_PATH, recursive=False)
        return ["What root had installed is left out, because this template forbids root."]
    unpack = commands.Exec(command="tar -xp -C / --numeric-owner", user="root", timeout=600)
    arguments = unpack.arguments(token="") | {"stdin_path": _TAR_PATH}
    async with link.call("run", b"", caller="", **arguments) as call:
        result, _ = await commands.collect(call)
    failure = f"Not all that root had installed came back: {result.stderr[-300:]}"
    return [*result.notices, failure] if result.exit_code else result.notices
