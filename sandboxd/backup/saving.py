"""Saves to the state directory what is so far only in containers and volumes."""

from collections.abc import AsyncGenerator, Awaitable
from contextlib import suppress
from datetime import datetime

from sandboxd.errors import DiskFull, SandboxdError, out_of_room
from sandboxd.protocol.records import Checkpoint, Saved, State, skipped_notices
from sandboxd.sandboxes.checkpoints.history import CheckpointOptions
from sandboxd.sandboxes.checkpoints.keeper import Checkpoints
from sandboxd.sandboxes.lifecycle.directory import Directory
from sandboxd.sandboxes.lifecycle.sandbox import Sandbox

_OPTIONS = CheckpointOptions("backup", full=True, if_changed=True, automatic=True)
_Outcome = tuple[int | None, list[str]]
"""The checkpoint that has what was saved, if any, and notices of what was left out."""


async def save_all(
    directory: Directory, checkpoints: Checkpoints, chosen: list[Sandbox]
) -> AsyncGenerator[Saved]:
    """Save the chosen sandboxes, and their projects, and yield how each one fared.

    One that fails does not stop the rest.
    """
    projects: dict[str, Saved] = {}
    # A project is saved through its first sandbox here, so those that are awake come first.
    for sandbox in sorted(chosen, key=lambda s: (s.state is not State.AWAKE, s.key)):
        state, last_used_at = sandbox.state, sandbox.last_used_at
        saved = await _attempt(sandbox, _save_sandbox(checkpoints, sandbox), is_project=False)
        project = sandbox.template.project
        if project and (project not in projects or projects[project].problem):
            work = _save_project(checkpoints, sandbox, directory.sharing_project_with(sandbox))
            projects[project] = await _attempt(sandbox, work, is_project=True)
        with suppress(SandboxdError):  # If this fails, the sandbox falls asleep by itself later.
            await _put_back_to_sleep(sandbox, state, last_used_at, not saved.problem)
        if sandbox.state is not State.DELETED:
            yield saved
    for saved in projects.values():
        yield saved


async def _attempt(sandbox: Sandbox, work: Awaitable[_Outcome], is_project: bool) -> Saved:
    """Do the work of saving a sandbox or its project, and return how it fared."""
    try:
        checkpoint, notices = await work
    except (SandboxdError, OSError) as error:
        problem = str(DiskFull() if out_of_room(error) else error)
        return Saved(sandbox.workspace, sandbox.thread, is_project, None, [], problem)
    return Saved(sandbox.workspace, sandbox.thread, is_project, checkpoint, notices, None)


async def _save_sandbox(checkpoints: Checkpoints, sandbox: Sandbox) -> _Outcome:
    """Take a checkpoint, unless the container is gone or has not run since its last backup."""
    made: Checkpoint | None
    async with checkpoints.lock(sandbox):
        found = await sandbox.context.runtime.describe(sandbox.id)
        if not found or (found.last_start and found.last_start == sandbox.record.saved_start):
            made = next(reversed(await checkpoints.listed(sandbox)), None)
        else:
            made = await checkpoints.take(sandbox, _OPTIONS, is_chore=True)
    return (made.id, made.notices + skipped_notices(made.skipped)) if made else (None, [])


async def _save_project(
    checkpoints: Checkpoints, sandbox: Sandbox, others: list[Sandbox]
) -> _Outcome:
    assert sandbox.template.project
    if not await sandbox.context.runtime.has_files(sandbox.template.project):
        return None, []  # The project has no volume, so its saved copy is up to date.
    return None, skipped_notices(await checkpoints.projects.save(sandbox, others))


async def _put_back_to_sleep(
    sandbox: Sandbox, state: State, last_used_at: datetime, is_saved: bool
) -> None:
    """Put a sandbox back to sleep if the backup woke it, and nobody has used it since.

    `state` and `last_used_at` are from before the backup.
    """
    was_woken = state is not State.AWAKE and sandbox.state is State.AWAKE
    if was_woken and sandbox.last_used_at == last_used_at:
        await sandbox.sleep_if_unused_for(0, deep=state is State.DEEP_ASLEEP)
        found = await sandbox.context.runtime.describe(sandbox.id)
        is_untouched = sandbox.last_used_at == last_used_at and not sandbox.busy
        if found and is_saved and is_untouched and state is sandbox.state is State.DEEP_ASLEEP:
            await sandbox.update(saved_start=found.last_start)  # The next backup need not wake it.
