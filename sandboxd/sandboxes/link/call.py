"""One call to a guest. Whatever comes back is untrusted: it is bounded and validated here."""

import errno
from collections.abc import AsyncIterable, AsyncIterator
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from sandboxd.errors import BY_CODE, FileProblem, SandboxFailed
from sandboxd.protocol.frames import DATA, END, HEADER, MAX_PAYLOAD, MESSAGE, frame, json_frame

from .channel import Channel

T = TypeVar("T")
Body = bytes | AsyncIterable[bytes]

_KNOWN = "invalid", "forbidden", "not-found", "conflict", "input-closed", "command-lost", "too-many"
_REFUSALS = {code: BY_CODE[code] for code in _KNOWN}
"""The errors that a guest may report, by their codes."""
_ERRNO_NAMES = frozenset(errno.errorcode.values())
_HUNG_UP = (BrokenPipeError, ConnectionResetError)
"""Errors to ignore when sending. A guest that fails hangs up, and its reason can still be read."""


class _Reply(BaseModel):
    value: Any = None
    code: str | None = None
    errno: str | None = None
    detail: str = Field(default="", max_length=10_000)
    path: str = Field(default="", max_length=10_000)


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def parse(kind: type[T], message: object) -> T:
    """Validate something that a guest sent, given as JSON bytes or as already decoded values."""
    adapter: TypeAdapter[T] = _adapter(kind)  # type: ignore[arg-type]
    try:
        if isinstance(message, bytes):
            return adapter.validate_json(message)
        return adapter.validate_python(message)
    except ValidationError:
        raise SandboxFailed("The sandbox sent a malformed message.") from None


async def read_frame(channel: Channel) -> tuple[int, bytes]:
    try:
        kind, size = HEADER.unpack(await channel.read(HEADER.size))
        if size > MAX_PAYLOAD:
            raise SandboxFailed("The sandbox sent an oversized message.")
        return kind, await channel.read(size)
    except OSError:
        raise SandboxFailed("The sandbox stopped, or was deleted, during the call.") from None


class GuestCall:
    """A request to the guest, and the frames and the final reply that come back."""

    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        self._value: object = None
        self.complete = False

    async def send(self, request: dict[str, object], body: Body | None) -> None:
        opening = json_frame(MESSAGE, request)
        with suppress(*_HUNG_UP):
            if body is None:
                await self.channel.send(opening)
            elif isinstance(body, bytes):
                await self.channel.send(opening + frame(DATA, body) + frame(END))
            else:
                await self.channel.send(opening)
                async for data in body:
                    await self.channel.send(frame(DATA, data))
                await self.channel.send(frame(END))

    async def send_frame(self, data: bytes) -> None:
        """Send more to a guest that has begun to answer."""
        with suppress(*_HUNG_UP):
            await self.channel.send(data)

    async def frames(self) -> AsyncIterator[tuple[int, bytes]]:
        """Yield each frame before the reply as kind and payload. Raise if the reply is an error."""
        while (found := await read_frame(self.channel))[0] != MESSAGE:
            yield found
        reply = parse(_Reply, found[1])
        if reply.errno:
            name = reply.errno if reply.errno in _ERRNO_NAMES else "EIO"
            raise FileProblem(name, reply.detail, reply.path)
        if reply.code:
            raise _REFUSALS.get(reply.code, SandboxFailed)(reply.detail)
        self._value, self.complete = reply.value, True

    async def value(self, kind: type[T]) -> T:
        """Return the value in the reply. Any frames before the reply must have been read."""
        if not self.complete:
            async for _ in self.frames():
                raise SandboxFailed("The sandbox sent data that nobody asked for.")
        return parse(kind, self._value)
