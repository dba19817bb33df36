"""Reads from a guest how a tree of files differs from its last copy, at one instant."""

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

from .entries import MAX_ENTRIES, Entry, is_special

Tree = Literal["sandbox", "project"]
Stamps = list[tuple[str, int]]

_MAX_NAMES = 256 << 20


@asynccontextmanager
async def held_still(link: Link) -> AsyncIterator[None]:
    """Within the block, nothing in this sandbox changes a file."""
    async with link.call("hold") as call:
        await anext(call.frames(), None)
        yield
        await call.send_frame(frame(END))
        await call.value(dict)


class Reading:
    def __init__(self, link: Link, intake: Intake, tree: Tree, most_bytes: int) -> None:
        self._link, self._intake, self._tree = link, intake, tree
        self._most_bytes = most_bytes
        self.seen: dict[str, Entry] = {}
        """Each path that differs. One that has gone has no kind."""
        self.token = secrets.token_hex(8)
        """The guest's name for the state that it has sent."""
        self.left_garbage = False

    async def run(
        self,
        since: str | None,
        stamps: Callable[[], Awaitable[Stamps]],
        hold: Callable[[], AbstractAsyncContextManager[None]],
    ) -> None:
        """`since` is the token of the last copy. If the guest has forgotten it, it gets `stamps`.

        Large changes are copied while the sandbox runs on. It is then held still once more, only
        for what has changed meanwhile.
        """

        async def attempt(since: str, is_last: bool) -> str:
            async with hold():
                found = await self._link.ask(str, "find_changes", tree=self._tree, since=since)
                if found == "few" or (found == "many" and is_last):
                    await self._receive(is_held=True)
                    return "done"
            return found

        outcome = await attempt(since, is_last=False) if since else "unknown"
        if outcome == "unknown":
            await self._send_stamps(await stamps())
            outcome = await attempt(self.token, is_last=False)
        if outcome == "many":
            await self._receive(is_held=False)
            outcome = await attempt(self.token, is_last=True)
        if outcome != "done":
            raise SandboxFailed("The sandbox forgot the state of its files.")

    async def _send_stamps(self, stamps: Stamps) -> None:
        async def batches() -> AsyncIterator[bytes]:
            for start in range(0, len(stamps), 2000):
                yield json.dumps(stamps[start : start + 2000]).encode()

        await self._link.ask(dict, "load_stamps", batches(), tree=self._tree, token=self.token)

    async def _receive(self, is_held: bool) -> None:
        """The guest is not trusted with digests, so we do all the hashing."""
        file: Entry | None = None
        content = names = count = 0
        arguments = {"tree": self._tree, "token": self.token, "is_held": is_held}
        async with self._link.call("send_changes", None, **arguments) as call:
            async for kind, payload in call.frames():
                if kind == DATA and file and payload:
                    content += len(payload)
                    await self._intake.write(payload)
                else:
                    await self._end(file)
                    file = self._begin(parse(Entry, payload))
                    names, count = names + len(payload), count + 1
                if content > self._most_bytes or names > _MAX_NAMES or count > 2 * MAX_ENTRIES:
                    raise TooLarge(
                        f"A checkpoint takes in {self._most_bytes >> 20} MiB and"
                        f" {MAX_ENTRIES:,} files at most."
                    )
            await self._end(file)

    def _begin(self, entry: Entry) -> Entry | None:
        """Return the entry if its content is to follow."""
        if is_special(entry.path):
            raise SandboxFailed("The sandbox named a file that it cannot have.")
        self.left_garbage |= entry.path in self.seen
        if entry.kind != "file":
            self.seen[entry.path] = entry._replace(digest=None, size=0)
        elif entry.target:  # Another name of a file that has just been sent.
            if not (first := self.seen.get(entry.target)) or not first.digest:
                raise SandboxFailed("The sandbox named a file that it has not sent.")
            self.seen[entry.path] = first._replace(path=entry.path, stamp=entry.stamp)
        else:
            return entry
        return None

    async def _end(self, file: Entry | None) -> None:
        if file:
            digest, size = await self._intake.end()
            self.seen[file.path] = file._replace(
                digest=digest, size=file.size if file.sparse else size
            )
