"""Takes and restores checkpoints, one operation at a time in each sandbox."""

import asyncio
from collections import defaultdict
from dataclasses import replace
from functools import partial

from sandboxd.access.caller import Caller
from sandboxd.protocol.records import Change, Checkpoint
from sandboxd.sandboxes.lifecycle.manager import Sandboxes
from sandboxd.sandboxes.lifecycle.record import Record
from sandboxd.sandboxes.lifecycle.sandbox import Sandbox
from sandboxd.storage.content.intake import Intake
from sandboxd.storage.content.store import ContentStore
from sandboxd.storage.database import Database

from . import extras, history, restoring
from .budget import Budget
from .entries import DELETED, ROOTS_TAR, VARIABLES, Entry, may_be_the_images
from .projects import Projects
from .reading import Reading, held_still

_NOT_RESTORED = "Checkpoint {} was not restored: that was cut off before it changed any file."


class Checkpoints:
    def __init__(self, database: Database, content: ContentStore) -> None:
        self.database, self.content, self._transact = database, content, database.transact
        self.budget, self.projects = Budget(content), Projects(content)
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._tokens: dict[str, str] = {}
        """By sandbox, its guest's name for the latest checkpoint."""

    def lock(self, sandbox: Sandbox) -> asyncio.Lock:
        return self._locks[sandbox.id]

    async def listed(self, sandbox: Sandbox) -> list[Checkpoint]:
        return await self._transact(lambda db: history.listed(db, sandbox.id))

    async def compare(self, sandbox: Sandbox, old: int | None, new: int) -> list[Change]:
        return await self._transact(lambda db: history.compare(db, sandbox.id, old, new))

    async def take(
        self, sandbox: Sandbox, wanted: history.Wanted, is_chore: bool = False
    ) -> Checkpoint:
        """Call with the sandbox's lock held. A chore does not count as use of the sandbox."""
        async with sandbox.use(is_chore):
            made = await self._take(sandbox, wanted)
        await self.budget.thin(sandbox)
        return made

    async def _take(self, sandbox: Sandbox, wanted: history.Wanted) -> Checkpoint:
        with self.content.intake(history.HOLDER, history.RESERVE) as intake:
            reading = await self._read_files(sandbox, intake)
            # An earlier checkpoint's variables are never taken for those of this one.
            seen = reading.seen | {path: Entry(path) for path in (VARIABLES, ROOTS_TAR)}
            notices: list[str] = []
            if wanted.full:
                seen[VARIABLES], notices = await extras.read_variables(sandbox, intake)
            await intake.flush()
            made = await self._transact(
                lambda db: history.add(db, sandbox.id, seen, wanted, notices)
            )
        self._tokens[sandbox.id] = reading.token
        self.budget.add(sandbox, intake.taken, len(reading.seen), is_first=made.id == 1)
        if reading.left_garbage:
            self.content.collector.run_soon()
        return made

    async def _read_files(self, sandbox: Sandbox, intake: Intake) -> Reading:
        # Twice the limit, so that a sandbox which is over it can still be saved.
        reading = Reading(sandbox.link, intake, "sandbox", 2 * sandbox.template.disk)
        await reading.run(
            since=self._tokens.pop(sandbox.id, None),
            stamps=lambda: self._transact(lambda db: history.stamps(db, sandbox.id)),
            hold=lambda: held_still(sandbox.link),
        )
        directories = (e.path for e in reading.seen.values() if e.kind in ("directory", None))
        if any(map(may_be_the_images, directories)):
            reading.seen[DELETED] = await extras.read_deleted(sandbox, intake)
        return reading

    async def restore(self, sandbox: Sandbox, number: int) -> Checkpoint:
        """Return the checkpoint that was taken first, with notices of what the restore ended."""
        async with self.lock(sandbox):
            await self._transact(lambda db: history.get(db, sandbox.id, number))
            async with sandbox.alone():
                await restoring.require_restorable(sandbox, self.content, number)
                # This is what the next result says if we get no further than the checkpoint.
                await sandbox.update(notices=[_NOT_RESTORED.format(number)])
                ended = await sandbox.end_processes(f"Starting to restore checkpoint {number}")
                wanted = history.Wanted(f"before restoring {number}", full=True)
                before = await self._take(sandbox, wanted)
                await sandbox.update(restoring_to=number, notices=ended)
                notices = await restoring.fill(sandbox, self.content)
                await sandbox.finish_restoring(notices)
        return replace(before, notices=ended + notices)

    async def fill(self, sandbox: Sandbox) -> list[str]:
        """Put back the files that a sandbox lacks, before it is used. Returns notices."""
        record, notices = sandbox.record, await self.projects.fill(sandbox)
        if record.restoring_to:
            notices.append(
                f"Restoring checkpoint {record.restoring_to} was cut off, and is now done."
            )
        if record.is_restoring:
            notices += await restoring.fill(sandbox, self.content)
        return notices

    async def fork(
        self, sandboxes: Sandboxes, caller: Caller, source: Sandbox, thread: str, number: int | None
    ) -> Sandbox:
        """From checkpoint 0, the new sandbox has none of the files."""
        sandboxes.require_new(caller, thread)
        if number is None:
            async with self.lock(source):
                wanted = history.Wanted(f"forked to {thread}", full=True, automatic=True)
                number = (await self.take(source, wanted)).id
        if number:
            await self._transact(partial(history.get, sandbox=source.id, number=number))
        copy = partial(history.copy, source=source.id, last=number) if number else None
        record = Record.for_copy(source.record.policy)
        return await sandboxes.create_copy(
            caller, thread, source.template, record, copy, self.check_copy
        )

    async def check_copy(self, sandbox: Sandbox) -> None:
        """That the latest checkpoint of a new sandbox can be put into it."""
        if last := await self._transact(lambda db: history.latest(db, sandbox.id)):
            await restoring.require_restorable(sandbox, self.content, last)

    async def delete(self, sandbox: Sandbox, number: int) -> None:
        async with self.lock(sandbox):
            await self._transact(lambda db: history.get(db, sandbox.id, number))
            if sandbox.record.is_restoring:
                async with sandbox.use():  # That finishes it, while the checkpoint is still there.
                    pass
            self._tokens.pop(sandbox.id, None)
            await sandbox.update(saved_start=None)
            await self._transact(lambda db: history.delete(db, sandbox.id, [number]))
        self.budget.forget(sandbox)
        self.content.collector.run_soon()

    def forget(self, sandbox: Sandbox) -> None:
        self._locks.pop(sandbox.id, None)
        self._tokens.pop(sandbox.id, None)
        self.budget.forget(sandbox)
        self.content.collector.run_soon()
