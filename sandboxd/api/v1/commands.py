"""Routes for commands."""

import base64
import codecs
import json
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Annotated

from fastapi import APIRouter, Query, Request
from pydantic import Field
from pydantic_core import to_json

from sandboxd.api.openapi import TAKES_BYTES, gives
from sandboxd.api.route import Document
from sandboxd.api.services import MAX_OFFSET, SANDBOX, Services, Thread
from sandboxd.api.shortcut import busy
from sandboxd.api.streaming import Streamed, while_connected
from sandboxd.errors import SandboxdError, to_problem
from sandboxd.protocol.frames import EVENT, MESSAGE, frame
from sandboxd.protocol.records import FRAMES_TYPE, CommandInfo, Page, PythonResult, Result, Skip
from sandboxd.sandboxes.calls import commands, python
from sandboxd.sandboxes.calls.commands import STREAMS, CommandId, Exec, Start
from sandboxd.sandboxes.calls.python import Cell, StartCell

COMMAND = SANDBOX + "/commands/{id}"
Offset = Annotated[int, Query(ge=0, lt=MAX_OFFSET)]
Event = tuple[int, bytes] | Skip | CommandInfo


class Signal(Document):
    signal: str = Field(default="KILL", max_length=20)


def add_routes(router: APIRouter, services: Services) -> None:
    sandboxes = services.sandboxes

    @router.post(SANDBOX + "/exec")
    @busy
    async def run_command(thread: Thread, body: Exec, request: Request) -> Result:
        """Run a command and wait for its end. It goes on if the client leaves."""
        sandbox = await sandboxes.open(thread)
        async with while_connected(request.receive):
            return await commands.run(sandbox, body)

    @router.post(SANDBOX + "/python")
    @busy
    async def run_python(thread: Thread, body: Cell, request: Request) -> PythonResult:
        """Run a cell in the sandbox's interpreter, and wait for its end."""
        sandbox = await sandboxes.open(thread)
        async with while_connected(request.receive):
            return await python.run(sandbox, body)

    @router.post(SANDBOX + "/python/start")
    async def start_python(thread: Thread, body: StartCell) -> CommandInfo:
        """Follow the cell as a command, and get its result from /python/{id}."""
        return await python.start(await sandboxes.open(thread), body)

    @router.get(SANDBOX + "/python/{id}")
    async def wait_for_cell(thread: Thread, id: CommandId, request: Request) -> PythonResult:
        """Wait for a cell, and return its result with what it displayed."""
        async with while_connected(request.receive):
            return await python.result(await sandboxes.get(thread), id)

    @router.post(SANDBOX + "/commands")
    async def start_command(thread: Thread, body: Start) -> CommandInfo:
        """Start a command in the background."""
        return await commands.start(await sandboxes.open(thread), body)

    @router.get(SANDBOX + "/commands")
    async def list_commands(thread: Thread) -> Page[CommandInfo]:
        return Page(await commands.statuses(await sandboxes.get(thread)))

    @router.get(COMMAND)
    async def inspect_command(thread: Thread, id: CommandId) -> CommandInfo:
        return await commands.status(await sandboxes.get(thread), id)

    @router.get(COMMAND + "/result")
    async def wait_for_command(thread: Thread, id: CommandId, request: Request) -> Result:
        async with while_connected(request.receive):
            return await commands.result(await sandboxes.get(thread), id)

    @router.get(COMMAND + "/output", **gives("application/x-ndjson", FRAMES_TYPE))
    async def follow_command(
        thread: Thread,
        id: CommandId,
        request: Request,
        stdout_offset: Offset = 0,
        stderr_offset: Offset = 0,
    ) -> Streamed:
        """The output from these offsets to the command's end, as JSON lines or binary frames."""
        offsets = [stdout_offset, stderr_offset]
        events = commands.output(await sandboxes.get(thread), id, offsets)
        if FRAMES_TYPE in request.headers.get("accept", ""):
            return Streamed(_encode(events, _Frames()), FRAMES_TYPE)
        return Streamed(_encode(events, _Lines(offsets)), "application/x-ndjson")

    @router.put(COMMAND + "/stdin", status_code=204, openapi_extra=TAKES_BYTES)
    async def put_input(thread: Thread, id: CommandId, request: Request) -> None:
        """The body is the whole input of a command that is then started with `stdin_sent`."""
        await commands.put_input(await sandboxes.open(thread), id, request.stream())

    @router.post(COMMAND + "/stdin", openapi_extra=TAKES_BYTES)
    async def feed_command(
        thread: Thread,
        id: CommandId,
        request: Request,
        offset: Annotated[int | None, Query(ge=0, lt=MAX_OFFSET)] = None,
        close: bool = False,
    ) -> CommandInfo:
        """The body is input. Given its offset in the whole input, it can safely be sent again."""
        return await commands.feed(await sandboxes.get(thread), id, request.stream(), offset, close)

    @router.post(COMMAND + "/signal")
    async def signal_command(thread: Thread, id: CommandId, body: Signal) -> CommandInfo:
        """Signal every process that the command started."""
        return await commands.send_signal(await sandboxes.get(thread), id, body.signal)


class _Frames:
    def event(self, event: Event) -> bytes:
        if isinstance(event, tuple):
            return frame(*event)
        return frame(EVENT if isinstance(event, Skip) else MESSAGE, to_json(event))

    def failure(self, error: SandboxdError) -> bytes:
        return frame(MESSAGE, to_json({"problem": to_problem(error)}))


class _Lines:
    def __init__(self, offsets: list[int]) -> None:
        self._offsets = dict(zip(STREAMS.values(), offsets, strict=True))
        decoder = codecs.getincrementaldecoder("utf-8")
        self._decoders = {stream: decoder(errors="replace") for stream in STREAMS.values()}

    def event(self, event: Event) -> bytes:
        if isinstance(event, CommandInfo):
            return to_json({"type": "exit", **vars(event)}) + b"\n"
        if isinstance(event, Skip):
            skipped = event.offset - self._offsets[event.stream]
            self._offsets[event.stream] = event.offset
            self._decoders[event.stream].reset()
            return _line(type="skip", stream=event.stream, skipped=skipped) if skipped else b""
        stream, data = STREAMS[event[0]], event[1]
        offset, text = self._offsets[stream], self._decoders[stream].decode(data)
        self._offsets[stream] += len(data)
        exact = {} if text.encode() == data else {"base64": base64.b64encode(data).decode()}
        return _line(type=stream, offset=offset, size=len(data), text=text, **exact)

    def failure(self, error: SandboxdError) -> bytes:
        return _line(type="error", problem=to_problem(error))


def _line(**members: object) -> bytes:
    return json.dumps(members).encode() + b"\n"


async def _encode(events: AsyncGenerator[Event], format: _Frames | _Lines) -> AsyncGenerator[bytes]:
    async with aclosing(events):
        yield format.event(await anext(events))
        try:
            async for event in events:
                yield format.event(event)
        except SandboxdError as error:
            yield format.failure(error)
