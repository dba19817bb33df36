"""Plans the steps that change a tree of files, and has a guest carry them out."""

import json
import posixpath
from collections.abc import AsyncIterator, Iterable
from functools import partial
from typing import NamedTuple

from sandboxd.errors import ContentLost
from sandboxd.sandboxes.lifecycle.sandbox import Notices, Sandbox
from sandboxd.storage.content.store import ContentStore

from .entries import Difference, Entry, is_outside, readable
from .reading import Tree


class Step(NamedTuple):
    """One path for the guest to write or remove."""

    entry: Entry
    """What the path is to be. An entry without a kind is a removal."""
    is_parent: bool = False
    """Whether this is a directory above changes, which the guest makes writable before them."""


def parents_of(paths: Iterable[str]) -> set[str]:
    """Return every directory above these paths."""
    found = {""}
    for path in paths:
        while (path := posixpath.dirname(path)) not in found:
            found.add(path)
    return found - {""}


def _is_below(path: str, directories: set[str]) -> bool:
    while directories and (path := path.rpartition("/")[0]):
        if path in directories:
            return True
    return False


def plan_whole(entries: Iterable[Entry]) -> list[Step]:
    """Return the steps that write all of these entries, each directory before what is in it."""
    return [Step(entry) for entry in sorted(entries) if entry.kind != "other"]


def plan(changes: list[Difference], parents: Iterable[Entry]) -> list[Step]:
    """Return the steps that make these changes. `parents` are the directories above them now."""
    removed = [a for a, b in changes if a and a.kind != "other" and not (b and b.kind == a.kind)]
    written = [after for _, after in changes if after and after.kind != "other"]
    # A path that the checkpoint could not hold is left as it is, with all below it.
    unknown = {after.path for _, after in changes if after and after.kind == "other"}
    removed = [e for e in removed if not (e.path in unknown or _is_below(e.path, unknown))]
    directories = {entry.path: entry for entry in written if entry.kind == "directory"}
    above = [directories.get(e.path, e) for e in sorted(parents) if e.kind == "directory"]
    steps = [Step(entry, is_parent=True) for entry in above]
    steps += [Step(Entry(entry.path)) for entry in reversed(removed)]
    return steps + [Step(entry) for entry in written]


async def apply(
    sandbox: Sandbox, content: ContentStore, tree: Tree, steps: list[Step], clear: bool
) -> list[str]:
    """Have the guest carry out the steps, and return notices of what it could not put back.

    With `clear`, the tree's directory is emptied first.
    """
    as_root = sandbox.template.allow_root
    notices = []
    run = partial(sandbox.link.ask, Notices, "apply", tree=tree, clear=clear, as_root=as_root)
    try:
        failures = await run(_frames(content, steps))
    except ContentLost:  # One lost blob must not keep the other files from coming back.
        lost = await content.damaged({step.entry.digest for step in steps if step.entry.digest})
        paths = [readable(step.entry.path)[-200:] for step in steps if step.entry.digest in lost]
        notices.append(
            f"The stored content of {len(paths):,} files is damaged, so they could not be put"
            f" back: {', '.join(paths[:20])}."
        )
        failures = await run(_frames(content, [s for s in steps if s.entry.digest not in lost]))
    if failures:
        hint = "" if as_root else " This template forbids root."
        notices.append(
            f"These files, and maybe more, could not be put back: {', '.join(failures)}.{hint}"
        )
    return notices


def _link_targets(steps: list[Step]) -> dict[str, str]:
    """For each hard link to a file but the first, return the path of the first."""
    firsts: dict[object, str] = {}
    found = {}
    for entry, _ in steps:
        if entry.link and entry.digest:
            file = entry.link, entry.digest, is_outside(entry.path)
            if (first := firsts.setdefault(file, entry.path)) != entry.path:
                found[entry.path] = first
    return found


async def _frames(content: ContentStore, steps: list[Step]) -> AsyncIterator[bytes]:
    """Yield what the guest's `apply` reads: each step as JSON, followed by its file's content."""
    link_targets = _link_targets(steps)
    digests = [e.digest for e, _ in steps if e.digest and e.path not in link_targets]
    stored_sizes = await content.sizes({e.digest for e, _ in steps if e.digest and e.sparse})
    pieces = content.stream(digests)
    for entry, is_parent in steps:
        first = link_targets.get(entry.path)
        piece, left = b"", 0
        if entry.digest and not first:
            piece = await anext(pieces)  # This fails if the blob is lost.
            left = stored_sizes[entry.digest] if entry.sparse else entry.size
        more = {"length": left, "same_file_as": first, "is_around": is_parent}
        yield json.dumps(entry._asdict() | more).encode()
        while left:
            yield piece
            if left := left - len(piece):
                piece = await anext(pieces)
