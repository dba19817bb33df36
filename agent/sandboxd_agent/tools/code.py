"""Tools that run commands and Python cells.

The docstrings of tools are sent to the model. A docstring on a class of arguments would be too.
"""

import asyncio
import re
from collections.abc import Awaitable
from contextlib import suppress
from functools import partial

from pydantic import Field, ValidationError
from pydantic.json_schema import SkipJsonSchema
from sqlalchemy import select

from sandboxd.errors import CommandLost, NotFound, SandboxdError
from sandboxd.toolkit.commands import COMMAND_HELP
from sandboxd.toolkit.report import Report
from sandboxd_agent.storage.tables import sources
from sandboxd_agent.threads.history import ToolCall
from sandboxd_agent.threads.sources import FOLDER
from sandboxd_agent.threads.thread import Thread

from . import Arguments, Outcome, ToolUse, tool

_FOLLOW_AFTER_SECONDS = 0.1
"""Most commands have ended by then, which spares them a second request for their live output."""
_NOT_FOUND = re.compile(r"No such file|not found|cannot find", re.IGNORECASE)


class WithTimeout(Arguments):
    # Accepted but not offered: models set it too low, and they can stop a slow command anyway.
    timeout_seconds: SkipJsonSchema[float | None] = Field(default=None, gt=0)


class NewCommand(WithTimeout):
    command: str


class NewCell(WithTimeout):
    code: str


class RunningCommand(Arguments):
    id: str


class WaitForCommand(RunningCommand):
    seconds: float | None = Field(default=None, ge=0, description="The longest to wait.")


def outcome_of(report: Report) -> Outcome:
    """Turn the report of a command into the outcome of the call that ran it."""
    waiting = {(entry.host, entry.port) for entry in report.network if entry.status == "waiting"}
    return Outcome(report.text, report.error, report.images, hosts=waiting)


async def _show_output(use: ToolUse, id: str) -> None:
    """Show the output of the command `id` as the thread's live text, until it ends."""
    thread = use.thread
    offsets = thread.commands.offsets(thread.box, id)
    while True:
        await asyncio.sleep(_FOLLOW_AFTER_SECONDS)
        with suppress(SandboxdError):  # The sandbox may still be starting.
            async for chunk in thread.box.command(id).output(*offsets):
                thread.show("output", chunk.text, use.call.key)
            return


async def _where_sources_are(thread: Thread, error: str) -> str:
    """Return a hint with the real path of each source that the error names by a wrong one.

    Models take an attached file for one in the working directory.
    """
    names = await thread.database.read(select(sources.c.name).filter_by(thread=thread.id))
    missed = [name for (name,) in names if name in error and f"sources/{name}" not in error]
    return "".join(f"\n[{name} is at {FOLDER}/{name}. Use that path.]" for name in missed[:3])


async def _await_report(use: ToolUse, id: str, work: Awaitable[Report]) -> Outcome:
    """Wait for `work`, the report of the command `id`, and show its output to people meanwhile.

    The outcome records whether the command is still running.
    """
    follower = asyncio.create_task(_show_output(use, id), name="follow a command")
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
    if report.error and _NOT_FOUND.search(tail := report.text[-2000:]):
        outcome.text += await _where_sources_are(use.thread, tail)
    if report.running or was_left_running:
        outcome.commands = {id: report.running}
    return outcome


@tool(writes=True, description=COMMAND_HELP)
async def run_command(use: ToolUse, given: NewCommand) -> Outcome:
    thread, id = use.thread, use.call.command_id
    patience = partial(use.wait_until_due, None)
    work = thread.commands.run(thread.box, id, given.command, given.timeout_seconds, patience)
    return await _await_report(use, id, work)


@tool(writes=True)
async def run_python(use: ToolUse, given: NewCell) -> Outcome:
    """Execute Python code: calculate, count, convert or analyse files and data, draw charts.

    Variables last. You see what it prints, its last value and its plots.
    """
    thread, id = use.thread, use.call.command_id
    patience = partial(use.wait_until_due, None)
    work = thread.commands.run_cell(thread.box, id, given.code, given.timeout_seconds, patience)
    return await _await_report(use, id, work)


@tool(writes=True)
async def wait_for_command(use: ToolUse, given: WaitForCommand) -> Outcome:
    """Wait for a command or a cell that is still running, and get its new output."""
    thread, patience = use.thread, partial(use.wait_until_due, given.seconds)
    return await _await_report(use, given.id, thread.commands.wait(thread.box, given.id, patience))


@tool(writes=True)
async def stop_command(use: ToolUse, given: RunningCommand) -> Outcome:
    """End a command or a cell that is still running, and all that it started."""
    return await _await_report(use, given.id, use.thread.commands.stop(use.thread.box, given.id))


async def abort(thread: Thread, call: ToolCall) -> str:
    """End the command that the call runs or waits for, if any, and return its last output."""
    with suppress(SandboxdError, ValidationError):
        if call.name == "wait_for_command":
            id = WaitForCommand.model_validate_json(call.arguments).id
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
