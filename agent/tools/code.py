"""Tools that run code."""

import asyncio
from collections.abc import Awaitable
from contextlib import suppress
from typing import TypeVar

from pydantic import Field

from sandboxd import AsyncSandbox, Result
from sandboxd.errors import NotFound, SandboxdError

from .. import images
from ..history import Call
from . import Arguments, Outcome, Use, tool

T = TypeVar("T")

_FOLLOW_AFTER = 0.1  # Most commands are over by then, and are spared a second call.
_STOP_SECONDS = 3


class Command(Arguments):
    command: str
    timeout_seconds: float | None = Field(default=None, gt=0)


class Cell(Arguments):
    code: str
    timeout_seconds: float | None = Field(default=None, gt=0)


async def _follow(use: Use) -> None:
    while True:
        await asyncio.sleep(_FOLLOW_AFTER)
        with suppress(SandboxdError):  # The sandbox may still be starting.
            async for chunk in use.thread.box.command(use.call.command_id):
                use.thread.show("output", chunk.text, use.call.key)
            return


async def _shown_live(use: Use, work: Awaitable[T]) -> T:
    follower = asyncio.create_task(_follow(use), name="follow a command")
    try:
        return await work
    finally:
        follower.cancel()


def outcome_of(result: Result, *more: str | None) -> Outcome:
    waiting = {(entry.host, entry.port) for entry in result.network if entry.status == "waiting"}
    return Outcome(result.report(*more), bool(result.exit_code), hosts=waiting)


@tool(writes=True)
async def run_command(use: Use, given: Command) -> Outcome:
    """Run a bash command in your sandbox, from /home/user. Start servers with `&`."""
    work = use.thread.box.exec(given.command, id=use.call.command_id, timeout=given.timeout_seconds)
    result = await _shown_live(use, work)
    failure = "[It timed out.]" if result.timed_out else f"[Exit code {result.exit_code}.]"
    return outcome_of(result, failure if result.exit_code else None)


@tool(writes=True)
async def run_python(use: Use, given: Cell) -> Outcome:
    """Run Python in an interpreter that keeps its variables. You see the last value and plots."""
    work = use.thread.box.run_python(
        given.code, id=use.call.command_id, timeout=given.timeout_seconds
    )
    result = await _shown_live(use, work)
    texts = [output.text for output in result.outputs if not output.png]
    pngs = [output.png for output in result.outputs if output.png]
    if len(pngs) > images.MAX_PER_RESULT:
        texts.append(images.TOO_MANY)
    outcome = outcome_of(result, *texts, str(result.error or ""))
    for png in pngs[: images.MAX_PER_RESULT]:
        if image := await asyncio.to_thread(images.prepare, png):
            outcome.images.append(image)
    return outcome


async def abort(box: AsyncSandbox, call: Call) -> str:
    """End the call's command, if it has one, and return its output so far."""
    command = box.command(call.command_id)
    with suppress(SandboxdError):
        try:
            await command.info()
        except NotFound:  # The request to start it may be waiting for the sandbox, ahead of this.
            await box.wake()
        if call.name == run_python.offer.name:  # Gently first, which keeps the variables.
            await command.signal("INT")
            with suppress(TimeoutError):
                return outcome_of(await asyncio.wait_for(command.wait(), _STOP_SECONDS)).text
        await command.kill()
        return outcome_of(await command.wait()).text
    return ""
