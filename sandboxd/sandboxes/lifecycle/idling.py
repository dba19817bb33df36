"""Freezes a sandbox that has been idle for its template's time."""

from __future__ import annotations

import asyncio
import logging
from typing import TYPE_CHECKING

from sandboxd.errors import EngineError
from sandboxd.protocol.records import State

if TYPE_CHECKING:
    from .sandbox import Sandbox

log = logging.getLogger(__name__)


async def idle_seconds(sandbox: Sandbox) -> float:
    """Only the guest knows of work that nobody waits for."""
    report = await sandbox.measure()
    idle = sandbox.seconds_unused()
    if report:
        idle = min(idle, report.since_command)
        if idle < sandbox.template.busy_seconds:
            idle = min(idle, report.since_work)
    return idle


async def sleep_when_idle(sandbox: Sandbox) -> None:
    limit = sandbox.template.idle_seconds
    while sandbox.state is State.AWAKE:
        idle = sandbox.seconds_unused()
        if idle < limit or (idle := await idle_seconds(sandbox)) < limit:
            await asyncio.sleep(limit - idle)
            continue
        try:
            await sandbox.sleep_if_unused_for(limit)
        except EngineError as error:
            log.warning("Could not put %s to sleep: %s", sandbox.thread, error)
            await asyncio.sleep(limit)
