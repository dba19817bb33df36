"""Brings a sandbox's files to a checkpoint, as its record asks.

The record says so until the work is done, and no call gets in before that. So a restore that is
cut off is done again from its start, and nobody sees half of it.
"""

from sqlalchemy import Connection

from sandboxd.errors import ContentLost, Full, TooLarge
from sandboxd.protocol.layout import SAVED_VARIABLES
from sandboxd.protocol.records import Checkpoint
from sandboxd.sandboxes.calls import commands
from sandboxd.sandboxes.lifecycle.sandbox import Sandbox
from sandboxd.storage.content.store import ContentStore

from . import history, writing
from .entries import (
    DELETED,
    ROOTS_TAR,
    VARIABLES,
    Difference,
    Entry,
    is_outside,
    is_special,
    may_be_the_images,
)
from .writing import Step

_BLOCK = 4096
_TAR_PATH = commands.input_path("system.tar")


async def require_restorable(sandbox: Sandbox, content: ContentStore, number: int) -> None:
    """Check all that can be known before the sandbox, which must be awake, is touched."""
    transact, id, limit = sandbox.context.database.transact, sandbox.id, sandbox.template.disk
    files = await transact(lambda db: history.files(db, id, number))
    sizes = await content.sizes({file.digest for file in files})
    if lost := sum(file.digest not in sizes for file in files):
        raise ContentLost(f"Checkpoint {number} lacks the content of {lost:,} files.")
    total = sum(max(sizes[file.digest], _BLOCK) for file in files)
    # Twice the limit, because a sandbox can have been over it when the checkpoint was taken.
    advice = f"The disk limit is {limit >> 20} MiB. Use a template with a larger one."
    if total > 2 * limit:
        raise TooLarge(f"The files of checkpoint {number} take {total >> 20} MiB. {advice}")
    if (largest := max((file.size for file in files), default=0)) > limit:
        size = f"{largest >> 20} MiB, with any holes"
        raise TooLarge(f"Checkpoint {number} has a file of {size}. {advice}")
    to_write = [file for file in files if sandbox.record.restoring or not file.is_current]
    needed = sum(sizes[file.digest] for file in to_write)
    if needed > await sandbox.link.ask(int, "room"):
        raise Full(f"The host's disk has no room for {needed >> 20} MiB of files.")


async def fill(sandbox: Sandbox, content: ContentStore) -> list[str]:
    """Call before the sandbox is used. Returns notices."""
    transact, id = sandbox.context.database.transact, sandbox.id
    if not (last := await transact(lambda db: history.latest(db, id))):
        return []
    number, changes = sandbox.record.restoring_to or last, list[Difference]()
    if number != last:
        changes = await transact(lambda db: history.difference(db, id, last, number))
        if not sandbox.record.restoring_outside and any(map(_needs_the_image, changes)):
            await sandbox.replace_container()
    steps = await transact(lambda db: _plan(db, sandbox, number, changes))
    notices = await writing.apply(sandbox, content, "sandbox", steps, sandbox.record.restoring)
    if any(step.entry.path == _TAR_PATH for step in steps):
        notices += await _unpack_roots_tar(sandbox)
    if sandbox.record.restoring:
        notices += left_out_of(await transact(lambda db: history.get(db, id, number)))
    return notices


def left_out_of(checkpoint: Checkpoint) -> list[str]:
    names = ", ".join(path[-200:] for path in checkpoint.skipped)
    skipped = (
        f"A checkpoint cannot hold these, such as sockets and FIFOs, so they are gone: {names}."
    )
    return checkpoint.notices + ([skipped] if names else [])


def _needs_the_image(change: Difference) -> bool:
    """Only a new container has the image's own version of a file again."""
    path = change.entry.path
    return path in (DELETED, ROOTS_TAR) or (may_be_the_images(path) and not change.after)


def _plan(db: Connection, sandbox: Sandbox, number: int, changes: list[Difference]) -> list[Step]:
    """`changes` lead from the latest checkpoint, which is how the files are, to the wanted one."""
    record, id = sandbox.record, sandbox.id

    def is_written_whole(path: str) -> bool:
        return record.restoring_outside if path[0] == "/" else record.restoring

    by_path = {change.entry.path: change for change in changes}
    # A file is replaced under all of its names, or they would come apart.
    links = {after.link for _, after in changes if after and after.link}
    for entry in history.linked(db, id, number, links):
        by_path.setdefault(entry.path, Difference(entry, entry))
    paths = sorted(path for path in by_path if not (is_special(path) or is_written_whole(path)))
    around = history.current(db, id, list(writing.parents(paths)))
    steps = writing.plan([by_path[path] for path in paths], around.values())
    if not record.restoring_outside:
        return steps

    whole = history.contents(db, id, number, only_absolute=not record.restoring)
    steps += [Step(whole[DELETED])] if DELETED in whole else []
    steps += writing.plan_whole(e for e in whole.values() if e.path[0] != "/" or is_outside(e.path))
    if ROOTS_TAR in whole:
        steps.append(_private_file(whole[ROOTS_TAR], _TAR_PATH))
    if record.restoring or record.restoring_to:  # Or else they are older than the working files.
        variables = history.current(db, id, [VARIABLES]).values()
        steps += [_private_file(entry, SAVED_VARIABLES) for entry in variables]
    return steps


def _private_file(entry: Entry, path: str) -> Step:
    return Step(entry._replace(path=path, mode=0o600))


async def _unpack_roots_tar(sandbox: Sandbox) -> list[str]:
    link = sandbox.link
    if not sandbox.template.allow_root:
        await link.ask(dict, "remove", path=_TAR_PATH, recursive=False)
        return ["What root had installed is left out, because this template forbids root."]
    unpack = commands.Exec(command="tar -xp -C / --numeric-owner", user="root", timeout=600)
    arguments = unpack.arguments(token="") | {"stdin_path": _TAR_PATH}
    async with link.call("run", b"", caller="", **arguments) as call:
        result, _ = await commands.collect(call)
    if result.exit_code:
        return [
            *result.notices,
            f"Not all that root had installed came back: {result.stderr[-300:]}",
        ]
    return result.notices
