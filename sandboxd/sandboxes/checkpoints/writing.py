"""Turns entries into steps, and has a guest take them."""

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
    entry: Entry
    """Without a kind, it is a removal."""
    is_around: bool = False
    """It is a directory that holds changes, and is opened before them."""


def parents(paths: Iterable[str]) -> set[str]:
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
    return [Step(entry) for entry in sorted(entries) if entry.kind != "other"]


def plan(changes: list[Difference], around: Iterable[Entry]) -> list[Step]:
    """The steps from old to new. `around` are the directories, as they are, that hold changes."""
    old = [a for a, b in changes if a and a.kind != "other" and not (b and b.kind == a.kind)]
    new = [b for _, b in changes if b and b.kind != "other"]
    # What could not be kept is left as it is, with all below it.
    unknown = {b.path for _, b in changes if b and b.kind == "other"}
    old = [e for e in old if not (e.path in unknown or _is_below(e.path, unknown))]
    final = {entry.path: entry for entry in new if entry.kind == "directory"}
    opened = [final.get(entry.path, entry) for entry in sorted(around) if entry.kind == "directory"]
    return [
        *(Step(entry, is_around=True) for entry in opened),
        *(Step(Entry(entry.path)) for entry in reversed(old)),
        *map(Step, new),
    ]


async def apply(
    sandbox: Sandbox, content: ContentStore, tree: Tree, steps: list[Step], clear: bool
) -> list[str]:
    """With `clear`, the tree's directory is emptied first. Returns notices."""
    as_root, notices = sandbox.template.allow_root, []
    run = partial(sandbox.link.ask, Notices, "apply", tree=tree, clear=clear, as_root=as_root)
    try:
        failures = await run(_frames(content, steps))
    except ContentLost:  # The thread must not be shut out of its other files for good.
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


def _first_names(steps: list[Step]) -> dict[str, str]:
    """For each hard link but the first to its file, the path of that first one."""
    firsts: dict[object, str] = {}
    found = {}
    for entry, _ in steps:
        if entry.link and entry.digest:
            file = entry.link, entry.digest, is_outside(entry.path)
            if (first := firsts.setdefault(file, entry.path)) != entry.path:
                found[entry.path] = first
    return found


async def _frames(content: ContentStore, steps: list[Step]) -> AsyncIterator[bytes]:
    first_names = _first_names(steps)
    digests = [e.digest for e, _ in steps if e.digest and e.path not in first_names]
    stored_sizes = await content.sizes({e.digest for e, _ in steps if e.digest and e.sparse})
    pieces = content.stream(digests)
    for entry, is_around in steps:
        first = first_names.get(entry.path)
        piece, left = b"", 0
        if entry.digest and not first:
            piece = await anext(pieces)  # This fails if the blob is lost.
            left = stored_sizes[entry.digest] if entry.sparse else entry.size
        more = {"length": left, "same_file_as": first, "is_around": is_around}
        yield json.dumps(entry._asdict() | more).encode()
        while left:
            yield piece
            if left := left - len(piece):
                piece = await anext(pieces)
