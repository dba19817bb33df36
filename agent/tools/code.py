"""Tools that run code."""

import asyncio
from collections.abc import Awaitable
from contextlib import suppress
from functools import partial

from pydantic import Field, ValidationError

from sandboxd.errors import CommandLost, NotFound, SandboxdError
from sandboxd.toolkit.commands import COMMAND_HELP
from sandboxd.toolkit.report import Report

from ..history import Call
from ..thread import Thread
from . import Arguments, Outcome, Use, tool

_FOLLOW_AFTER = 0.1  # Most commands are over by then, and are spared a second call.


class Command(Arguments):
    command: str
    timeout_seconds: float | None = Field(default=None, gt=0)


class Cell(Arguments):
    code: str
    timeout_seconds: float | None = Field(default=None, gt=0)


class Running(Arguments):
    id: str


class Waited(Running):
    seconds: float | None = Field(default=None, ge=0, description="The longest to wait.")


def outcome_of(report: Report) -> Outcome:
    waiting = {(entry.host, entry.port) for entry in report.network if entry.status == "waiting"}
    return Outcome(report.text, report.error, report.images, hosts=waiting)


async def _follow(use: Use, id: str) -> None:
    thread = use.thread
    offsets = thread.commands.offsets(thread.box, id)
    while True:
        await asyncio.sleep(_FOLLOW_AFTER)
        with suppress(SandboxdError):  # The sandbox may still be starting.
            async for chunk in thread.box.command(id).output(*offsets):
                thread.show("output", chunk.text, use.call.key)
            return


async def _attended(use: Use, id: str, work: Awaitable[Report]) -> Outcome:
    """Show the command's output to people as it comes, and note whether it goes on running."""
    follower = asyncio.create_task(_follow(use, id), name="follow a command")
    was_left_running = id in use.thread.history.commands
    try:
        report = await work
    except (NotFound, CommandLost):
        if not was_left_running:
            raise
        report = Report("[That command is gone: the sandbox has restarted or is a fork.]", True)
    finally:
        follower.cancel()
    outcome = outcome_of(report)
    if report.running or was_left_running:
        outcome.commands = {id: report.running}
    return outcome


@tool(writes=True, description=COMMAND_HELP)
async def run_command(use: Use, given: Command) -> Outcome:
    thread, id, patience = use.thread, use.call.command_id, partial(use.turn_is_due, None)
    work = thread.commands.run(thread.box, id, given.command, given.timeout_seconds, patience)
    return await _attended(use, id, work)


@tool(writes=True)
async def run_python(use: Use, given: Cell) -> Outcome:
    """Run Python in an interpreter that keeps its variables. You see the last value and plots."""
    thread, id, patience = use.thread, use.call.command_id, partial(use.turn_is_due, None)
    work = thread.commands.run_cell(thread.box, id, given.code, given.timeout_seconds, patience)
    return await _attended(use, id, work)


@tool(writes=True)
async def wait_for_command(use: Use, given: Waited) -> Outcome:
    """Wait for a command or a cell that is still running, and get its new output."""
    thread, patience = use.thread, partial(use.turn_is_due, given.seconds)
    return await _attended(use, given.id, thread.commands.wait(thread.box, given.id, patience))


@tool(writes=True)
async def stop_command(use: Use, given: Running) -> Outcome:
    """End a command or a cell that is still running, and all that it started."""
    outcome = await _attended(use, given.id, use.thread.commands.stop(use.thread.box, given.id))
    outcome.error = False  # Its exit code is what was asked for.
    return outcome


async def abort(thread: Thread, call: Call) -> str:
    """End the command that the call runs or waits for, if any, and return its last output."""
    with suppress(SandboxdError, ValidationError):
        if call.name == "wait_for_command":
            id = Waited.model_validate_json(call.arguments).id
        elif call.name in ("run_command", "run_python", "read_web_page"):
            id = call.command_id
        else:
            return ""
        try:
            await thread.box.command(id).info()
        except NotFound:  # The request to start it may be waiting for the sandbox, ahead of this.
            await thread.box.wake()
        return (await thread.commands.stop(thread.box, id)).text
    return ""
