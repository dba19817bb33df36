"""The route that streams a command's output, as JSON lines or as binary frames."""

import base64
import codecs
import json
from collections.abc import AsyncGenerator
from contextlib import aclosing

from fastapi import Request
from pydantic_core import to_json

from sandboxd.api.openapi import gives
from sandboxd.api.routes import Routes
from sandboxd.api.streaming import Streamed
from sandboxd.errors import SandboxdError, to_problem
from sandboxd.protocol.frames import EVENT, MESSAGE, frame
from sandboxd.protocol.records import FRAMES_TYPE, STREAMS, CommandInfo, Skip
from sandboxd.sandboxes.calls.commands import CommandId, OutputEvent
from sandboxd.services.commands import CommandService
from sandboxd.services.inputs import Offset, Thread

from .paths import COMMAND

_LINES_TYPE = "application/x-ndjson"


def add_routes(routes: Routes, commands: CommandService) -> None:
    @routes.adapt(
        f"GET {COMMAND}/output", commands.follow_command, **gives(_LINES_TYPE, FRAMES_TYPE)
    )
    async def follow(
        request: Request,
        thread: Thread,
        id: CommandId,
        stdout_offset: Offset = 0,
        stderr_offset: Offset = 0,
    ) -> Streamed:
        offsets = [stdout_offset, stderr_offset]
        events = await commands.follow_command(request.user, thread, id, offsets)
        if FRAMES_TYPE in request.headers.get("accept", ""):
            return Streamed(_encode(events, _Frames()), FRAMES_TYPE)
        return Streamed(_encode(events, _Lines(offsets)), _LINES_TYPE)


class _Frames:
    """Encodes output in the frames of protocol/frames.py, which the Python client asks for."""

    def event(self, event: OutputEvent) -> bytes:
        if isinstance(event, tuple):
            return frame(*event)
        return frame(EVENT if isinstance(event, Skip) else MESSAGE, to_json(event))

    def failure(self, error: SandboxdError) -> bytes:
        return frame(MESSAGE, to_json({"problem": to_problem(error)}))


class _Lines:
    """Encodes output as one JSON object to a line. Bytes that are not UTF-8 also come as base64."""

    def __init__(self, offsets: list[int]) -> None:
        self._offsets = dict(zip(STREAMS.values(), offsets, strict=True))
        decoder = codecs.getincrementaldecoder("utf-8")
        self._decoders = {stream: decoder(errors="replace") for stream in STREAMS.values()}

    def event(self, event: OutputEvent) -> bytes:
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


async def _encode(
    events: AsyncGenerator[OutputEvent], format: _Frames | _Lines
) -> AsyncGenerator[bytes]:
    """A failure before the first event is raised. A later one is the stream's last message."""
    async with aclosing(events):
        yield format.event(await anext(events))
        try:
            async for event in events:
                yield format.event(event)
        except SandboxdError as error:
            yield format.failure(error)
