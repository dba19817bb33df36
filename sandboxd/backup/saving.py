"""Brings the state up to date with what is only in containers and volumes so far."""

from collections.abc import AsyncGenerator, Awaitable
from contextlib import suppress
from dataclasses import replace
from datetime import datetime

from sandboxd.errors import DiskFull, SandboxdError, out_of_room
from sandboxd.protocol.records import Checkpoint, Saved, State, skipped_notices
from sandboxd.sandboxes.checkpoints.history import Wanted
from sandboxd.sandboxes.checkpoints.keeper import Checkpoints
from sandboxd.sandboxes.lifecycle.directory import Directory
from sandboxd.sandboxes.lifecycle.sandbox import Sandbox

_WANTED = Wanted("backup", full=True, if_changed=True, automatic=True)


async def save_all(
    directory: Directory, checkpoints: Checkpoints, chosen: list[Sandbox]
) -> AsyncGenerator[Saved]:
    """Each sandbox and each project in turn. One that fails does not stop the rest."""
    projects: dict[str, Saved] = {}
    # A project is saved through its first sandbox here, so those that are awake come first.
    for sandbox in sorted(chosen, key=lambda s: (s.state is not State.AWAKE, s.key)):
        project, state, last_used_at = sandbox.template.project, sandbox.state, sandbox.last_used_at
        saved = await _attempt(sandbox, False, _save_sandbox(checkpoints, sandbox))
        if project and (project not in projects or projects[project].problem):
            work = _save_project(checkpoints, sandbox, directory.sharing_project_with(sandbox))
            projects[project] = await _attempt(sandbox, True, work)
        with suppress(SandboxdError):  # It falls asleep by itself later.
            await _put_back_to_sleep(sandbox, state, last_used_at, not saved.problem)
        if sandbox.state is not State.DELETED:
            yield saved
    for saved in projects.values():
        yield saved


async def _attempt(
    sandbox: Sandbox, is_project: bool, work: Awaitable[tuple[int | None, list[str]]]
) -> Saved:
    result = Saved(sandbox.workspace, sandbox.thread, is_project, None, [], None)
    try:
        checkpoint, notices = await work
    except (SandboxdError, OSError) as error:
        return replace(result, problem=str(DiskFull() if out_of_room(error) else error))
    return replace(result, checkpoint=checkpoint, notices=notices)


async def _save_sandbox(checkpoints: Checkpoints, sandbox: Sandbox) -> tuple[int | None, list[str]]:
    made: Checkpoint | None
    async with checkpoints.lock(sandbox):
        found = await sandbox.context.runtime.describe(sandbox.id)
        if not found or (found.last_start and found.last_start == sandbox.record.saved_start):
            made = next(reversed(await checkpoints.listed(sandbox)), None)
        else:
            made = await checkpoints.take(sandbox, _WANTED, is_chore=True)
    return (made.id, made.notices + skipped_notices(made.skipped)) if made else (None, [])


async def _save_project(
    checkpoints: Checkpoints, sandbox: Sandbox, others: list[Sandbox]
) -> tuple[None, list[str]]:
    assert sandbox.template.project
    if not await sandbox.context.runtime.has_files(sandbox.template.project):
        return None, []  # Its saved copy is all that there is.
    return None, skipped_notices(await checkpoints.projects.save(sandbox, others))


async def _put_back_to_sleep(
    sandbox: Sandbox, state: State, last_used_at: datetime, is_saved: bool
) -> None:
    """If it was in such a state before the backup, and nobody else has used it since."""
    was_woken = state is not State.AWAKE and sandbox.state is State.AWAKE
    if was_woken and sandbox.last_used_at == last_used_at:
        await sandbox.sleep_if_unused_for(0, deep=state is State.DEEP_ASLEEP)
        found = await sandbox.context.runtime.describe(sandbox.id)
        is_untouched = sandbox.last_used_at == last_used_at and not sandbox.busy
        if found and is_saved and is_untouched and state is sandbox.state is State.DEEP_ASLEEP:
            await sandbox.update(saved_start=found.last_start)  # The next backup need not wake it.
