"""Reads from a guest how a tree of files differs from its last saved copy, at one instant."""

import json
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Literal

from sandboxd.errors import SandboxFailed, TooLarge
from sandboxd.protocol.frames import DATA, END, frame
from sandboxd.sandboxes.link.call import parse
from sandboxd.sandboxes.link.link import Link
from sandboxd.storage.content.intake import Intake

from .entries import MAX_ENTRIES, Entry, is_extra

Tree = Literal["sandbox", "project"]
"""Which files are meant: the sandbox's own, in its home and outside it, or those in /project."""
Stamps = list[tuple[str, int]]
"""The path and the `Entry.stamp` of each file in a saved copy."""

_MAX_LISTING = 256 << 20
"""How many bytes of entries, apart from the files' content, a guest may send at a time."""


@asynccontextmanager
async def held_still(link: Link) -> AsyncIterator[None]:
    """Within the block, nothing in this sandbox changes a file."""
    async with link.call("hold") as call:
        await anext(call.frames(), None)
        yield
        await call.send_frame(frame(END))
        await call.value(dict)


class ChangeReader:
    """Reads the changes in one tree, and stores up to `most_bytes` of content at a time."""

    def __init__(self, link: Link, intake: Intake, tree: Tree, most_bytes: int) -> None:
        self._link, self._intake, self._tree = link, intake, tree
        self._most_bytes = most_bytes
        self.seen: dict[str, Entry] = {}
        """An entry for each path that differs. One that has been removed has no kind."""
        self.scan_id = secrets.token_hex(8)
        """The name under which the guest remembers the state that it has sent."""
        self.has_garbage = False
        """Whether a path was sent twice, so that its first content may not be needed."""

    async def run(
        self,
        since: str | None,
        stamps: Callable[[], Awaitable[Stamps]],
        hold: Callable[[], AbstractAsyncContextManager[None]],
    ) -> None:
        """Read the changes into `seen`. `hold` keeps the files from changing during its block.

        `since` is the `scan_id` of the last copy. If there is none, or the guest has forgotten it,
        the guest is sent `stamps` to compare its files with.

        Large changes are copied while the sandbox runs on. It is then held still once more, only
        for what has changed meanwhile.
        """

        async def attempt(since: str, is_last: bool) -> str:
            """Return "done", "many" if there is too much to copy while held, or "unknown"."""
            async with hold():
                found = await self._link.ask(str, "find_changes", tree=self._tree, since=since)
                if found == "few" or (found == "many" and is_last):
                    await self._receive(is_held=True)
                    return "done"
            return found

        outcome = await attempt(since, is_last=False) if since else "unknown"
        if outcome == "unknown":
            await self._send_stamps(await stamps())
            outcome = await attempt(self.scan_id, is_last=False)
        if outcome == "many":
            await self._receive(is_held=False)
            outcome = await attempt(self.scan_id, is_last=True)
        if outcome != "done":
            raise SandboxFailed("The sandbox forgot the state of its files.")

    async def _send_stamps(self, stamps: Stamps) -> None:
        async def batches() -> AsyncIterator[bytes]:
            for start in range(0, len(stamps), 2000):
                yield json.dumps(stamps[start : start + 2000]).encode()

        await self._link.ask(dict, "load_stamps", batches(), tree=self._tree, token=self.scan_id)

    async def _receive(self, is_held: bool) -> None:
        """Store the changes that the guest sends. The daemon hashes them: a guest could lie."""
        file: Entry | None = None
        content = listing = count = 0
        arguments = {"tree": self._tree, "token": self.scan_id, "is_held": is_held}
        async with self._link.call("send_changes", None, **arguments) as call:
            async for kind, payload in call.frames():
                if kind == DATA and file and payload:
                    content += len(payload)
                    await self._intake.write(payload)
                else:
                    await self._end(file)
                    file = self._begin(parse(Entry, payload))
                    listing += len(payload)
                    count += 1
                if content > self._most_bytes or listing > _MAX_LISTING or count > 2 * MAX_ENTRIES:
                    raise TooLarge(
                        f"A checkpoint takes in {self._most_bytes >> 20} MiB and"
                        f" {MAX_ENTRIES:,} files at most."
                    )
            await self._end(file)

    def _begin(self, entry: Entry) -> Entry | None:
        """Note an entry from the guest or, if its content is still to come, return it."""
        if is_extra(entry.path):
            raise SandboxFailed("The sandbox named a file that it cannot have.")
        self.has_garbage |= entry.path in self.seen
        if entry.kind != "file":
            self.seen[entry.path] = entry._replace(digest=None, size=0)
        elif entry.target:  # A hard link to a file that has just been sent.
            if not (first := self.seen.get(entry.target)) or not first.digest:
                raise SandboxFailed("The sandbox named a file that it has not sent.")
            self.seen[entry.path] = first._replace(path=entry.path, stamp=entry.stamp)
        else:
            return entry
        return None

    async def _end(self, file: Entry | None) -> None:
        """Note a file's entry, now that all of its content has come."""
        if file:
            digest, size = await self._intake.end()
            size = file.size if file.sparse else size  # A sparse file's blob leaves out the holes.
            self.seen[file.path] = file._replace(digest=digest, size=size)
