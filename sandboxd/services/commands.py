"""Use cases that run things in a sandbox: commands, Python cells and terminals."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass

from pydantic import Field

from sandboxd.access.caller import Caller, takes
from sandboxd.protocol.records import CommandInfo, Page, PythonResult, Result, Role
from sandboxd.sandboxes.calls import commands, python, terminals
from sandboxd.sandboxes.calls.commands import CommandId, Exec, OutputEvent, Start
from sandboxd.sandboxes.calls.python import Cell, StartCell
from sandboxd.sandboxes.lifecycle.manager import Sandboxes

from .inputs import Document, Offset, Thread


class Signal(Document):
    signal: str = Field(default="KILL", max_length=20)


@dataclass
class CommandService:
    sandboxes: Sandboxes

    @takes(Role.RUNNER)
    async def run_command(self, caller: Caller, thread: Thread, body: Exec) -> Result:
        """Run a command and wait for its end. It goes on if the client leaves."""
        return await commands.run(await self.sandboxes.open(caller, thread), caller.id, body)

    @takes(Role.RUNNER)
    async def start_command(self, caller: Caller, thread: Thread, body: Start) -> CommandInfo:
        """Start a command in the background."""
        return await commands.start(await self.sandboxes.open(caller, thread), caller.id, body)

    @takes(Role.VIEWER)
    async def list_commands(self, caller: Caller, thread: Thread) -> Page[CommandInfo]:
        """List the running commands and the latest finished ones, oldest first."""
        return Page(await commands.statuses(await self.sandboxes.get(caller, thread)))

    @takes(Role.VIEWER)
    async def inspect_command(self, caller: Caller, thread: Thread, id: CommandId) -> CommandInfo:
        return await (await self.sandboxes.get(caller, thread)).ask(CommandInfo, "status", id=id)

    @takes(Role.VIEWER)
    async def wait_for_command(self, caller: Caller, thread: Thread, id: CommandId) -> Result:
        """Wait for a command's end, and return its result with the output that was kept."""
        return await commands.result(await self.sandboxes.get(caller, thread), caller.id, id)

    @takes(Role.VIEWER)
    async def follow_command(
        self, caller: Caller, thread: str, id: str, offsets: list[int]
    ) -> AsyncGenerator[OutputEvent]:
        """Stream a command's output, from these offsets in stdout and stderr to its end."""
        return commands.output(await self.sandboxes.get(caller, thread), caller.id, id, offsets)

    @takes(Role.RUNNER)
    async def put_input(
        self, caller: Caller, thread: Thread, id: CommandId, content: AsyncIterator[bytes]
    ) -> None:
        """Store the whole input of a command, which is then started with `stdin_sent`."""
        sandbox = await self.sandboxes.open(caller, thread)
        await sandbox.ask(dict, "write", content, path=commands.input_path(id), mode=0o600)

    @takes(Role.RUNNER)
    async def feed_command(
        self,
        caller: Caller,
        thread: Thread,
        id: CommandId,
        content: AsyncIterator[bytes],
        offset: Offset | None = None,
        close: bool = False,
    ) -> CommandInfo:
        """Write to a command's stdin. With its `offset` in the input, a piece can be sent twice."""
        sandbox = await self.sandboxes.get(caller, thread)
        return await sandbox.ask(CommandInfo, "feed", content, id=id, offset=offset, close=close)

    @takes(Role.RUNNER)
    async def signal_command(
        self, caller: Caller, thread: Thread, id: CommandId, body: Signal
    ) -> CommandInfo:
        """Send a signal to every process that a command started."""
        return await commands.send_signal(await self.sandboxes.get(caller, thread), id, body.signal)

    @takes(Role.RUNNER)
    async def run_python(self, caller: Caller, thread: Thread, body: Cell) -> PythonResult:
        """Run a cell in the sandbox's interpreter, and wait for its end."""
        return await python.run(await self.sandboxes.open(caller, thread), caller.id, body)

    @takes(Role.RUNNER)
    async def start_python(self, caller: Caller, thread: Thread, body: StartCell) -> CommandInfo:
        """Start a cell. Follow it as a command, and get its result from /python/{id}."""
        return await python.start(await self.sandboxes.open(caller, thread), caller.id, body)

    @takes(Role.VIEWER)
    async def wait_for_cell(self, caller: Caller, thread: Thread, id: CommandId) -> PythonResult:
        """Wait for a cell, and return its result with what it displayed."""
        return await python.result(await self.sandboxes.get(caller, thread), caller.id, id)

    @takes(Role.VIEWER)
    async def list_terminals(self, caller: Caller, thread: Thread) -> Page[CommandInfo]:
        return Page(await terminals.running(await self.sandboxes.get(caller, thread)))

    @takes(Role.RUNNER)
    async def attach_terminal(
        self, caller: Caller, thread: str, name: str, options: terminals.Attach
    ) -> AbstractAsyncContextManager[terminals.Terminal]:
        """Attach to the terminal of this name, and start it if it is not running."""
        return terminals.attach(await self.sandboxes.open(caller, thread), name, options)
