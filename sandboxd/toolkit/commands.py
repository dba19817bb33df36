"""Runs a model's commands and cells. If one takes long, the model goes on while it runs."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import aclosing, suppress
from dataclasses import replace
from typing import Any

from sandboxd.client import AsyncSandbox
from sandboxd.client.commands import AsyncCommand
from sandboxd.errors import NotFound
from sandboxd.protocol.records import CommandInfo, Result
from sandboxd.tasks import first_of

from .report import Report, drawn, report_of

COMMAND_HELP = (
    "Execute a bash command: run programs and scripts, copy, move, rename, delete or unpack files,"
    " make folders, check what is installed. Each starts in /home/user in a new shell, so `cd` and"
    " `export` do not last."
)
_SHELL_IS_NOT_KEPT = (
    "[The next command starts in /home/user in a new shell. Repeat `cd`, `export` or `source` in"
    " that command, or add them to ~/.bashrc.]"
)
_ENDS_BY_CHANGING_THE_SHELL = re.compile(r"(^|[;&\n])\s*(cd|export|source|\.) [^;&|\n]*$")
_STILL_RUNNING = (
    "[It is still running after {seconds:.0f} s, with the id {id}. You can leave it running, or"
    " call wait_for_command or stop_command.]"
)
_STOP_SECONDS = 3
_MAX_REMEMBERED = 1000

Patience = Callable[[], Coroutine[Any, Any, object]]
"""A function that returns when the model should stop waiting for a command."""


class Commands:
    """Runs commands, and remembers how much of each one's output the model has read.

    After a restart that is forgotten, and the model gets the output from its start.
    """

    def __init__(self, max_output: int = 10 << 20) -> None:
        """`max_output` is how many bytes of each stream the sandbox keeps."""
        self._max_output = max_output
        self._offsets: dict[tuple[str, str], tuple[int, int]] = {}

    def offsets(self, box: AsyncSandbox, id: str) -> tuple[int, int]:
        """Return where the unread parts of a command's stdout and stderr begin."""
        return self._offsets.get((box.thread, id), (0, 0))

    async def run(
        self, box: AsyncSandbox, id: str, command: str, timeout: float | None, patience: Patience
    ) -> Report:
        """Run a bash command or, if it has been started under this id, attach to it."""
        env = {"PYTHONUNBUFFERED": "1"}  # Or a script that runs on would seem to print nothing.
        most = self._max_output
        work = box.exec(command, id=id, timeout=timeout, env=env, login=True, max_output=most)
        report = await self._run_or_leave(box, id, work, patience)
        if not report.error and _ENDS_BY_CHANGING_THE_SHELL.search(command.rstrip()[-500:]):
            report.text += f"\n{_SHELL_IS_NOT_KEPT}"
        return report

    async def run_cell(
        self, box: AsyncSandbox, id: str, code: str, timeout: float | None, patience: Patience
    ) -> Report:
        """Run a Python cell or, if it has been started under this id, attach to it."""
        work = box.run_python(code, id=id, timeout=timeout, max_output=self._max_output)
        report = await self._run_or_leave(box, id, work, patience)
        if report.running:
            report.text += "\n[Python runs one cell at a time, so a new one would have to wait.]"
        return report

    async def _run_or_leave(
        self, box: AsyncSandbox, id: str, call: Awaitable[Result], patience: Patience
    ) -> Report:
        """Report the call's result or, if patience ends first, what it has printed so far."""
        work, waiting = asyncio.ensure_future(call), asyncio.ensure_future(patience())
        try:
            await asyncio.wait([work, waiting], return_when=asyncio.FIRST_COMPLETED)
            while not work.done():
                waiting.result()
                with suppress(NotFound):  # The sandbox may still be starting.
                    return await self._report_unread(box, id)
                await asyncio.wait([work], timeout=0.1)
            return await report_of(work.result())
        finally:
            work.cancel()  # The command itself goes on.
            waiting.cancel()

    async def wait(self, box: AsyncSandbox, id: str, patience: Patience) -> Report:
        """Wait until a command or the patience ends, and report what the model has not read."""
        await first_of(box.command(id).wait(), patience())
        return await self._report_unread(box, id)

    async def stop(self, box: AsyncSandbox, id: str) -> Report:
        """End a command and all that it started. SIGINT comes first: Python's variables stay."""
        command = box.command(id)
        await command.signal("INT")
        await first_of(command.wait(), seconds=_STOP_SECONDS)
        await command.kill()
        await command.wait()
        return replace(await self._report_unread(box, id), error=False)  # It was meant to end.

    async def _report_unread(self, box: AsyncSandbox, id: str) -> Report:
        """Report a command's state, with the output that the model has not read yet."""
        command, offsets = box.command(id), self.offsets(box, id)
        info = await command.info()
        stdout, stderr = await _output_between(command, offsets, info)
        self._offsets.pop((box.thread, id), None)
        if not info.running:
            result = await command.wait_for_cell()
            return await report_of(replace(result, stdout=stdout, stderr=stderr))
        self._offsets[box.thread, id] = info.stdout_size, info.stderr_size
        if len(self._offsets) > _MAX_REMEMBERED:
            del self._offsets[next(iter(self._offsets))]
        running = _STILL_RUNNING.format(seconds=info.duration, id=id)
        text = info.report_lines(await drawn(stdout), await drawn(stderr), running)
        return Report(text, running=True, network=info.network)


async def _output_between(
    command: AsyncCommand, offsets: tuple[int, int], info: CommandInfo
) -> tuple[str, str]:
    """Return a command's stdout and stderr, from these offsets up to the sizes in `info`."""
    places = {"stdout": offsets[0], "stderr": offsets[1]}
    ends = {"stdout": info.stdout_size, "stderr": info.stderr_size}
    data = {"stdout": bytearray(), "stderr": bytearray()}
    if places != ends:
        async with aclosing(command.output(*offsets)) as chunks:
            async for chunk in chunks:
                name = chunk.stream
                if places[name] < ends[name]:
                    if chunk.skipped:
                        data[name] += b"\n[... %d bytes cut ...]\n" % chunk.skipped
                    data[name] += chunk.data[: max(0, ends[name] - chunk.offset)]
                    places[name] = min(ends[name], chunk.offset + len(chunk.data))
                if places == ends:
                    break
    return data["stdout"].decode(errors="replace"), data["stderr"].decode(errors="replace")
