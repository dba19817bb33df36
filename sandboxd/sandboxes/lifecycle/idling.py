"""Freezes a sandbox that has been idle for as long as its template allows."""

import asyncio
import logging

from sandboxd.errors import EngineError

from .sandbox import Sandbox

log = logging.getLogger(__name__)


async def idle_seconds(sandbox: Sandbox) -> float:
    """Return the time since the last call, or since the last work that only the guest knows of."""
    report = await sandbox.measure()
    idle = sandbox.activity.seconds_unused()
    if report:
        idle = min(idle, report.since_command)
        if idle < sandbox.template.busy_seconds:
            idle = min(idle, report.since_work)
    return idle


async def sleep_whenever_idle(sandbox: Sandbox) -> None:
    """Watch the sandbox for the rest of its life."""
    limit = sandbox.template.idle_seconds
    while await sandbox.awake.wait():
        idle = sandbox.activity.seconds_unused()
        if idle < limit or (idle := await idle_seconds(sandbox)) < limit:
            await asyncio.sleep(limit - idle)
            continue
        try:
            await sandbox.sleep_if_unused_for(limit)
        except EngineError as error:
            log.warning("Could not put %s to sleep: %s", sandbox.thread, error)
            await asyncio.sleep(limit)
