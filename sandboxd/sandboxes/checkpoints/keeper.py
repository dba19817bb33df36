"""Takes, restores, forks and deletes checkpoints, one operation at a time in each sandbox."""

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
from .budget import HistoryBudget
from .entries import DELETED, SYSTEM_TAR, VARIABLES, Entry, may_be_in_image
from .history import CheckpointOptions
from .projects import ProjectCopies
from .reading import ChangeReader, held_still

_NOT_RESTORED = "Checkpoint {} was not restored: that was cut off before it changed any file."
_RESTORED_LATE = "Restoring checkpoint {} was cut off, and is now done."


class Checkpoints:
    """The checkpoints of all sandboxes, and the saved copies of all projects."""

    def __init__(self, database: Database, content: ContentStore) -> None:
        self.database, self.content = database, content
        self.budget = HistoryBudget(database, content)
        self.projects = ProjectCopies(database, content)
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._scan_ids: dict[str, str] = {}
        """By sandbox, the name under which its guest remembers the latest checkpoint's files."""

    def lock(self, sandbox: Sandbox) -> asyncio.Lock:
        """Return the lock that lets one operation at a time work on the sandbox's checkpoints."""
        return self._locks[sandbox.id]

    async def listed(self, sandbox: Sandbox) -> list[Checkpoint]:
        return await self.database.transact(history.listed, sandbox.id)

    async def compare(self, sandbox: Sandbox, old: int | None, new: int) -> list[Change]:
        """Return the changes from checkpoint `old`, or else the one before, to `new`."""
        return await self.database.transact(history.compare, sandbox.id, old, new)

    async def take(
        self, sandbox: Sandbox, options: CheckpointOptions, is_chore: bool = False
    ) -> Checkpoint:
        """Take a checkpoint, and delete old ones if over budget. The caller must hold `lock`.

        With `is_chore`, this does not put off the time at which the sandbox falls asleep.
        """
        async with sandbox.use(is_chore):
            made = await self._take(sandbox, options)
        await self.budget.enforce(sandbox)
        return made

    async def _take(self, sandbox: Sandbox, options: CheckpointOptions) -> Checkpoint:
        """Take a checkpoint of a sandbox that the caller keeps awake."""
        with self.content.intake(history.HOLDER, history.RESERVE) as intake:
            reader = await self._read_files(sandbox, intake)
            # Drop an earlier checkpoint's variables, so that they do not pass for this one's.
            seen = reader.seen | {path: Entry(path) for path in (VARIABLES, SYSTEM_TAR)}
            notices: list[str] = []
            if options.full:
                seen[VARIABLES], notices = await extras.read_variables(sandbox, intake)
            await intake.flush()
            made = await self.database.transact(history.add, sandbox.id, seen, options, notices)
        self._scan_ids[sandbox.id] = reader.scan_id
        self.budget.add(sandbox, intake.taken, len(reader.seen), is_first=made.id == 1)
        if reader.has_garbage:
            self.content.collector.run_soon()
        return made

    async def _read_files(self, sandbox: Sandbox, intake: Intake) -> ChangeReader:
        """Store the files that have changed since the latest checkpoint."""
        # Allow twice the disk limit, so that a sandbox which is over it can still be saved.
        reader = ChangeReader(sandbox.link, intake, "sandbox", 2 * sandbox.template.disk)
        await reader.run(
            since=self._scan_ids.pop(sandbox.id, None),
            stamps=lambda: self.database.transact(history.stamps, sandbox.id),
            hold=lambda: held_still(sandbox.link),
        )
        directories = (e.path for e in reader.seen.values() if e.kind in ("directory", None))
        if any(map(may_be_in_image, directories)):
            reader.seen[DELETED] = await extras.read_deleted(sandbox, intake)
        return reader

    async def restore(self, sandbox: Sandbox, number: int) -> Checkpoint:
        """End the sandbox's processes, take a checkpoint, and put back the files of `number`.

        Returns the checkpoint that was taken, with notices of what the restore ended or left out.
        """
        async with self.lock(sandbox):
            await self.database.transact(history.get, sandbox.id, number)
            async with sandbox.use_exclusively():
                await restoring.require_restorable(sandbox, self.content, number)
                # The next result says this if the restore is cut off before it changes a file.
                await sandbox.update(notices=[_NOT_RESTORED.format(number)])
                ended = await sandbox.end_processes(f"Starting to restore checkpoint {number}")
                options = CheckpointOptions(f"before restoring {number}", full=True)
                before = await self._take(sandbox, options)
                await sandbox.update(restoring_to=number, notices=ended)
                notices = await restoring.fill(sandbox, self.content)
                await sandbox.finish_restoring(notices)
        return replace(before, notices=ended + notices)

    async def fill(self, sandbox: Sandbox) -> list[str]:
        """Put back the files that a sandbox lacks, before it is used. Return notices of that."""
        record = sandbox.record
        notices = await self.projects.fill(sandbox)
        if record.restoring_to:
            notices.append(_RESTORED_LATE.format(record.restoring_to))
        if record.is_restoring:
            notices += await restoring.fill(sandbox, self.content)
        return notices

    async def fork(
        self, sandboxes: Sandboxes, caller: Caller, source: Sandbox, thread: str, number: int | None
    ) -> Sandbox:
        """Make a sandbox for `thread` from a checkpoint of `source`.

        If `number` is None, a checkpoint is taken now. If it is 0, the new sandbox gets no files.
        """
        sandboxes.require_new(caller, thread)
        if number is None:
            async with self.lock(source):
                options = CheckpointOptions(f"forked to {thread}", full=True, automatic=True)
                number = (await self.take(source, options)).id
        if number:
            await self.database.transact(history.get, source.id, number)
        copy = partial(history.copy, source=source.id, last=number) if number else None
        template, record = source.template, Record.for_copy(source.record.policy)
        return await sandboxes.create_copy(caller, thread, template, record, copy, self.check_copy)

    async def check_copy(self, sandbox: Sandbox) -> None:
        """Raise an error if the latest checkpoint of a new sandbox cannot be put into it."""
        if last := await self.database.transact(history.latest, sandbox.id):
            await restoring.require_restorable(sandbox, self.content, last)

    async def delete(self, sandbox: Sandbox, number: int) -> None:
        async with self.lock(sandbox):
            await self.database.transact(history.get, sandbox.id, number)
            if sandbox.record.is_restoring:
                async with sandbox.use():  # Finish the restore while its checkpoint is there.
                    pass
            self._scan_ids.pop(sandbox.id, None)
            await sandbox.update(saved_start=None)
            await self.database.transact(history.delete, sandbox.id, [number])
        self.budget.forget(sandbox)
        self.content.collector.run_soon()

    def forget(self, sandbox: Sandbox) -> None:
        """Drop what is remembered of a deleted sandbox, and have its content collected."""
        self._locks.pop(sandbox.id, None)
        self._scan_ids.pop(sandbox.id, None)
        self.budget.forget(sandbox)
        self.content.collector.run_soon()
