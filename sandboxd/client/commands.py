"""A command that has been started: its input, its output and its end."""

import json
from collections.abc import AsyncGenerator, AsyncIterator

from sandboxd.errors import ConnectionFailed, ConnectionLost, from_problem
from sandboxd.protocol.frames import EVENT, MESSAGE
from sandboxd.protocol.records import STREAMS, Chunk, CommandInfo, PythonResult, Result, check_id

from .daemon_api import DaemonApi
from .decoding import record
from .output import ACCEPT_FRAMES, Position, frames


class AsyncCommand:
    """A handle on a command or a Python cell. Iterating over it gives its output.

    Its calls raise `NotFound` if the sandbox knows no such command, and `CommandLost` if the
    command ran before the sandbox restarted.

    Attributes:
        id: The command's id, by which `Sandbox.command` finds it again.
        ended: The `CommandInfo` of how the command ended. It is None until `output` has been read
            to its end.
    """

    def __init__(self, api: DaemonApi, sandbox_path: str, id: str) -> None:
        self._api = api
        self._path = f"{sandbox_path}/commands/{check_id(id, 'command id')}"
        self._cell_path = f"{sandbox_path}/python/{id}"
        self.id = id
        self.ended: CommandInfo | None = None

    async def info(self) -> CommandInfo:
        """Return whether the command is still running and, if not, how it ended."""
        return await self._api.get(CommandInfo, "GET", self._path)

    async def wait(self) -> Result:
        """Wait for the command to end, and return its exit code with the output that was kept."""
        return await self._api.get(Result, "GET", self._path + "/result", retry_on=ConnectionLost)

    async def wait_for_cell(self) -> PythonResult:
        """Wait for a Python cell to end, and return its result with what it displayed."""
        return await self._api.get(PythonResult, "GET", self._cell_path, retry_on=ConnectionLost)

    async def send(
        self, data: bytes | str, *, close: bool = False, offset: int | None = None
    ) -> None:
        """Write to the input of a command that was started with `stdin_open=True`.

        Args:
            data: The input. Text is sent as UTF-8.
            close: Whether to close the input afterwards.
            offset: How many bytes of input were sent before these. With it, no byte can arrive
                twice, so the call goes on after a restart of the daemon.

        Raises:
            InputClosed: The command does not read its input, or no longer does.
            Invalid: `offset` lies past the input that has arrived.
        """
        body = data.encode() if isinstance(data, str) else data
        query = {"close": close, "offset": offset}
        errors = () if offset is None else ConnectionFailed
        await self._api.call("POST", self._path + "/stdin", query=query, body=body, retry_on=errors)

    async def signal(self, name: str) -> None:
        """Send a signal to the command and to every process that it started.

        Args:
            name: The signal's name, such as `INT` or `TERM`.

        Raises:
            Invalid: No signal has that name.
        """
        await self._api.call("POST", self._path + "/signal", document={"signal": name})

    async def kill(self) -> None:
        """Kill the command and every process that it started."""
        await self.signal("KILL")

    def __aiter__(self) -> AsyncIterator[Chunk]:
        return self.output()

    async def output(self, stdout_offset: int = 0, stderr_offset: int = 0) -> AsyncGenerator[Chunk]:
        """Yield the command's output as it comes, until the command ends. Then set `ended`.

        After a restart of the daemon, this goes on where it was.

        Args:
            stdout_offset: The byte of stdout to start at.
            stderr_offset: The byte of stderr to start at.

        Raises:
            Invalid: An offset lies past the output so far.
        """
        stdout, stderr = Position("stdout", stdout_offset), Position("stderr", stderr_offset)
        streams = {"stdout": stdout, "stderr": stderr}
        self.ended = None
        while not self.ended:
            query = {"stdout_offset": stdout.offset, "stderr_offset": stderr.offset}
            try:
                async with self._api.stream(
                    "GET", self._path + "/output", query=query, headers=ACCEPT_FRAMES
                ) as pieces:
                    async for kind, payload in frames(pieces):
                        if kind == EVENT:
                            skip = json.loads(payload)
                            streams[skip["stream"]].skip_to(skip["offset"])
                        elif kind == MESSAGE:
                            self.ended = _ending(json.loads(payload))
                        else:
                            yield streams[STREAMS[kind]].chunk(payload)
                if not self.ended:
                    raise ConnectionLost("The output ended before the command did")
            except ConnectionFailed as error:
                await self._api.wait_for_daemon(error)
        for stream in streams.values():  # A gap or a broken character may be left at the end.
            if (last := stream.chunk(b"")).text or last.skipped:
                yield last


def _ending(message: dict[str, object]) -> CommandInfo:
    """Return the last message of a stream of output as a record, or raise the error in it."""
    if isinstance(problem := message.get("problem"), dict):
        raise from_problem(problem)
    return record(CommandInfo, message)
