"""Whatever has become of a sandbox's container, ends with a guest of our version on the link."""

from __future__ import annotations

import logging
import time
from typing import TYPE_CHECKING

from sqlalchemy import select

from sandboxd.errors import SandboxFailed
from sandboxd.runtime import Status, Wedged
from sandboxd.storage.tables import checkpoints, projects

if TYPE_CHECKING:
    from .sandbox import Sandbox

log = logging.getLogger(__name__)

_START_SECONDS = 60
_REDIAL_SECONDS, _REDIAL_SECONDS_IF_REPLACED = 15, 1.5

RESTARTED = (
    "The sandbox was restarted. Its files are intact, but its processes have ended and its Python"
    " variables are gone."
)
_REMADE = (
    "The sandbox's container was removed or broken, and was made again. Its working files are"
    " intact. Its processes and Python variables are gone, and files outside /home/user are those"
    " of its latest checkpoint."
)
_EMPTIED = "The sandbox was made anew, as its files had been removed or its daemon was restored."


async def create(sandbox: Sandbox, is_new: bool) -> None:
    site, project = sandbox.site, sandbox.template.project
    if project and not await site.runtime.has_files(project):
        mark = projects.update().filter_by(id=project).values(restoring=True)
        if await site.database.transact(lambda db: db.execute(mark).rowcount):
            site.restoring_projects.add(project)
    guest, link = site.mounts.for_engine(sandbox.id)
    await site.runtime.create(sandbox.id, sandbox.template, guest, link, is_new)


async def bring_up(sandbox: Sandbox, started: bool) -> None:
    runtime, began = sandbox.site.runtime, time.monotonic()
    while not (started and await sandbox.connects_within(0.5)):
        status, waited = await runtime.status(sandbox.id), time.monotonic() - began
        if waited > _START_SECONDS or (started and status is not Status.RUNNING):
            words = await runtime.last_words(sandbox.id)
            raise SandboxFailed(f"The sandbox did not start. {words}".strip())
        if status is Status.FROZEN:
            await runtime.thaw(sandbox.id)
        elif status is not Status.RUNNING:
            await _restart(sandbox, status)
            started = True
        elif await sandbox.connects_within(0.2):
            return
        elif not started and _will_not_serve(sandbox, waited):
            await runtime.stop(sandbox.id)


def _will_not_serve(sandbox: Sandbox, waited: float) -> bool:
    """Its guest is an earlier release's, or cannot reach our socket."""
    was_replaced = sandbox.site.mounts.was_replaced(sandbox.id)
    patience = _REDIAL_SECONDS_IF_REPLACED if was_replaced else _REDIAL_SECONDS
    return sandbox.link.connected.is_set() or waited > patience


async def start(sandbox: Sandbox) -> None:
    sandbox.site.mounts.note_start(sandbox.id)
    await sandbox.site.runtime.start(sandbox.id)


async def _emptied(sandbox: Sandbox) -> str:
    latest = select(checkpoints.c.created_at).filter_by(sandbox=sandbox.id)
    if rows := await sandbox.site.database.read(latest.order_by(checkpoints.c.id.desc()).limit(1)):
        return f"{_EMPTIED} It has those of its latest checkpoint, of {rows[0][0]:%F %T} UTC."
    return f"{_EMPTIED} It has no checkpoint, and starts empty."


async def _restart(sandbox: Sandbox, status: Status) -> None:
    """What was lost is recorded first, so that it is told even if we die now."""
    runtime = sandbox.site.runtime
    if status is Status.MISSING:
        if not await runtime.has_files(sandbox.id):
            notice = await _emptied(sandbox)
            await sandbox.update(notices=[notice], restoring=True, restoring_outside=True)
        elif sandbox.record.is_restoring:  # Then it has nothing more to lose.
            await sandbox.update(restoring_outside=True)
        else:
            await sandbox.update(notices=[_REMADE], restoring_outside=True)
        await create(sandbox, is_new=False)
    elif sandbox.record.notices is None:
        await sandbox.update(notices=[RESTARTED])
    if sandbox.record.notices:
        log.info("Starting a sandbox again", extra=sandbox.labels)
    try:
        await start(sandbox)
    except Wedged as error:
        if status is Status.MISSING:
            raise
        log.warning("Replacing a container that cannot start: %s", error, extra=sandbox.labels)
        await runtime.discard(sandbox.id)
        await _restart(sandbox, Status.MISSING)
