"""Moves working files between a guest and the store."""

import json
import posixpath
from collections.abc import AsyncIterator, Iterable

from ..errors import SandboxFailed, TooLarge
from ..guest.frames import DATA
from ..sandboxes.call import parse
from ..sandboxes.link import Link
from .blobs import Blobs, Intake
from .history import MAX_ENTRIES, Entry

_MAX_NAMES = 256 << 20


async def send_stamps(link: Link, stamps: list[tuple[str, int]], token: str) -> None:
    async def batches() -> AsyncIterator[bytes]:
        for start in range(0, len(stamps), 2000):
            yield json.dumps(stamps[start : start + 2000]).encode()

    await link.ask(dict, "load_stamps", batches(), token=token)


async def read_changes(
    link: Link, intake: Intake, since: str, token: str, most_bytes: int
) -> dict[str, Entry] | None:
    """None if the guest does not know the state that `since` names. We do all the hashing."""
    seen: dict[str, Entry] = {}
    file: Entry | None = None
    content = names = count = 0

    async def end_file() -> None:
        if file:
            digest, size = await intake.end()
            seen[file.path] = file._replace(digest=digest, size=size)

    async with link.call("send_changes", since=since, token=token) as call:
        async for kind, payload in call.frames():
            if kind == DATA and file and payload:
                content += len(payload)
                intake.write(payload)
            else:
                await end_file()
                entry = parse(Entry, payload)._replace(digest=None, size=0)
                if entry.path[0] == "/":
                    raise SandboxFailed("The sandbox named a file outside its working files.")
                seen[entry.path], file = entry, entry if entry.kind == "file" else None
                names, count = names + len(payload), count + 1
            if content > most_bytes or names > _MAX_NAMES or count > 2 * MAX_ENTRIES:
                raise TooLarge(
                    f"A checkpoint takes in {most_bytes >> 20} MiB and {MAX_ENTRIES:,} files at"
                    " most. A sparse file counts in full."
                )
        await end_file()
        return seen if await call.value(bool) else None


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


def plan(changes: list[tuple[Entry | None, Entry | None]], around: Iterable[Entry]) -> list[Entry]:
    """The steps from old to new. `around` are the directories, as they are, that hold changes."""
    old = [a for a, b in changes if a and a.kind != "other" and not (b and b.kind == a.kind)]
    new = [b for a, b in changes if b and b.kind != "other" and not (a and a.kind == "other")]
    # What could not be kept is left as it is, with all below it.
    unknown = {b.path for _, b in changes if b and b.kind == "other"}
    closed = {a.path for a, _ in changes if a and a.kind == "other"}
    old = [e for e in old if not (e.path in unknown or _is_below(e.path, unknown))]
    new = [e for e in new if not _is_below(e.path, closed)]
    final = {entry.path: entry for entry in new if entry.kind == "directory"}
    opened = [final.get(entry.path, entry) for entry in sorted(around) if entry.kind == "directory"]
    return opened + [Entry(entry.path) for entry in reversed(old)] + new


async def apply(link: Link, blobs: Blobs, steps: list[Entry], clear: bool) -> None:
    async def frames() -> AsyncIterator[bytes]:
        contents = blobs.contents([step.digest for step in steps if step.digest])
        for step in steps:
            yield json.dumps(step._asdict()).encode()
            if step.digest:
                async for piece in await anext(contents):
                    yield piece

    await link.ask(dict, "apply", frames(), clear=clear)
