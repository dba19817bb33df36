"""Terminals: named shells that keep running when nobody is attached."""

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace

from pydantic import BaseModel, Field

from sandboxd.errors import SandboxFailed
from sandboxd.protocol.frames import DATA, MAX_PAYLOAD
from sandboxd.protocol.records import CommandInfo, check_id
from sandboxd.sandboxes.lifecycle.sandbox import Sandbox
from sandboxd.sandboxes.link.call import GuestCall, parse
from sandboxd.sandboxes.link.link import Link

from . import commands

_PREFIX = "terminal:"  # No command's id has a colon.
# Questions that programs put to a terminal: its identity, the cursor, modes and colours. Replayed
# from the scrollback, their answers would be typed into the shell.
_QUERIES = re.compile(
    rb"\x1b\[(?:[>=]?0?c|\??[56]n|>0?q|\?u|\??\d{1,5}\$p|1[4689]t)"
    rb"|\x1b\][\d;]{1,12}\?(?:\x07|\x1b\\)|\x1bP[+$]q[^\x1b]{0,64}\x1b\\"
)


class Size(BaseModel):
    rows: int = Field(default=24, ge=1, le=2000)
    cols: int = Field(default=80, ge=1, le=2000)


class Attach(Size):
    term: str = Field(default="xterm-256color", pattern=r"^[\w.+-]{1,64}$")
    user: commands.User = "user"


@dataclass
class _Attached:
    scrollback: int


class Terminal:
    """One attachment to a terminal."""

    def __init__(self, link: Link, id: str, call: GuestCall) -> None:
        self._link, self._id, self._call = link, id, call
        self._frames = call.frames()

    async def scrollback(self) -> bytes:
        """Return the output from before this attachment. Call it once, before `output`."""
        _, opening = await anext(self._frames, (0, b""))
        size, kept = parse(_Attached, opening).scrollback, bytearray()
        if size > MAX_PAYLOAD:
            raise SandboxFailed("The sandbox offered more scrollback than it can have kept.")
        while len(kept) < size and (frame := await anext(self._frames, None)):
            kept += frame[1] if frame[0] == DATA else b""
        return _QUERIES.sub(b"", kept[:size]) + kept[size:]

    async def output(self) -> AsyncIterator[bytes]:
        async for kind, payload in self._frames:
            if kind == DATA:
                yield payload

    async def exit_code(self) -> int | None:
        return (await self._call.value(CommandInfo)).exit_code

    async def type(self, data: bytes) -> None:
        await self._link.ask(CommandInfo, "feed", data, id=self._id, offset=None, close=False)

    async def resize(self, size: Size, redraw: bool = False) -> None:
        rows, cols = size.rows, size.cols
        await self._link.ask(dict, "resize", id=self._id, rows=rows, cols=cols, redraw=redraw)


@asynccontextmanager
async def attach(sandbox: Sandbox, name: str, options: Attach) -> AsyncIterator[Terminal]:
    commands.check_user(sandbox, options.user)
    id = _PREFIX + check_id(name, "terminal name")
    env = {"TERM": options.term, "SANDBOXD_THREAD": sandbox.thread}
    shell = {"id": id, "user": options.user, "env": env, "rows": options.rows, "cols": options.cols}
    async with sandbox.use() as link, link.call("terminal", None, **shell) as call:
        yield Terminal(link, id, call)


async def running(sandbox: Sandbox) -> list[CommandInfo]:
    found = await commands.statuses(sandbox, terminals=True)
    return [replace(info, id=info.id.removeprefix(_PREFIX)) for info in found if info.running]
