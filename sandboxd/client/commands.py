"""A command that has been started: its input, its output and its end."""

from __future__ import annotations

import json
from collections.abc import AsyncGenerator, AsyncIterator

from sandboxd.errors import ConnectionFailed, ConnectionLost, from_problem
from sandboxd.protocol.frames import EVENT, HEADER, MESSAGE, STDERR, STDOUT
from sandboxd.protocol.records import (
    FRAMES_TYPE,
    Chunk,
    CommandInfo,
    PythonResult,
    Result,
    Stream,
    check_id,
    unfinished,
)

from .session import Session, record

_STREAMS: dict[int, Stream] = {STDOUT: "stdout", STDERR: "stderr"}


class AsyncCommand:
    def __init__(self, session: Session, sandbox_path: str, id: str) -> None:
        self._session = session
        self._path = f"{sandbox_path}/commands/{check_id(id, 'command id')}"
        self._cell_path = f"{sandbox_path}/python/{id}"
        self.id = id
        self.ended: CommandInfo | None = None
        """Set when `output` has been read to its end."""

    async def info(self) -> CommandInfo:
        return await self._session.get(CommandInfo, "GET", self._path)

    async def wait(self) -> Result:
        """Wait for the end, and return the output that was kept."""
        return await self._session.get(Result, "GET", self._path + "/result", retry=True)

    async def wait_for_cell(self) -> PythonResult:
        """Wait for a Python cell, and return its result with what it displayed."""
        return await self._session.get(PythonResult, "GET", self._cell_path, retry=True)

    async def send(
        self, data: bytes | str, *, close: bool = False, offset: int | None = None
    ) -> None:
        """Write to the command's stdin. With `offset`, this survives a restart of the daemon."""
        body = data.encode() if isinstance(data, str) else data
        query = {"close": close, "offset": offset}
        while True:
            try:
                await self._session.call("POST", self._path + "/stdin", query=query, body=body)
                return
            except ConnectionFailed as error:
                if offset is None:
                    raise
                await self._session.wait_for_daemon(error)

    async def signal(self, name: str) -> None:
        """Send a signal, such as "INT" or "TERM", to every process that the command started."""
        await self._session.call("POST", self._path + "/signal", document={"signal": name})

    async def kill(self) -> None:
        await self.signal("KILL")

    def __aiter__(self) -> AsyncIterator[Chunk]:
        return self.output()

    async def output(self, stdout_offset: int = 0, stderr_offset: int = 0) -> AsyncGenerator[Chunk]:
        """The output from these offsets on, as it comes, until the command ends."""
        streams = {
            "stdout": _Stream("stdout", stdout_offset),
            "stderr": _Stream("stderr", stderr_offset),
        }
        self.ended = None
        while not self.ended:
            query: dict[str, object] = {f"{name}_offset": s.offset for name, s in streams.items()}
            try:
                async with self._session.stream(
                    "GET", self._path + "/output", query=query, headers={"Accept": FRAMES_TYPE}
                ) as pieces:
                    async for kind, payload in _frames(pieces):
                        if kind == EVENT:
                            skip = json.loads(payload)
                            streams[skip["stream"]].skip_to(skip["offset"])
                        elif kind == MESSAGE:
                            self.ended = _ending(json.loads(payload))
                        else:
                            yield streams[_STREAMS[kind]].chunk(payload)
                if not self.ended:
                    raise ConnectionLost("The output ended before the command did")
            except ConnectionFailed as error:
                await self._session.wait_for_daemon(error)
        for stream in streams.values():
            if (last := stream.chunk(b"")).text or last.skipped:
                yield last


def _ending(message: dict[str, object]) -> CommandInfo:
    if isinstance(problem := message.get("problem"), dict):
        raise from_problem(problem)
    return record(CommandInfo, message)


class _Stream:
    def __init__(self, name: Stream, offset: int) -> None:
        self._name, self.offset, self._skipped, self._lead = name, offset, 0, b""

    def skip_to(self, offset: int) -> None:
        if offset != self.offset:
            self._skipped += offset - self.offset
            self.offset, self._lead = offset, b""

    def chunk(self, data: bytes) -> Chunk:
        chunk = Chunk(self._name, data, self.offset, self._skipped, self._lead)
        self.offset, self._skipped = self.offset + len(data), 0
        self._lead = unfinished(self._lead + data[-3:])
        return chunk


async def _frames(pieces: AsyncIterator[bytes]) -> AsyncIterator[tuple[int, bytes]]:
    """Output is passed on as it arrives, without waiting for the rest of its frame."""
    buffer, kind, left = b"", MESSAGE, 0
    async for piece in pieces:
        buffer, at = buffer + piece, 0
        while True:
            if not left:
                if len(buffer) - at < HEADER.size:
                    break
                kind, left = HEADER.unpack_from(buffer, at)
                at += HEADER.size
            size = min(left, len(buffer) - at)
            if left and (not size or (size < left and kind not in _STREAMS)):
                break
            yield kind, buffer[at : at + size]
            at, left = at + size, left - size
        buffer = buffer[at:]
