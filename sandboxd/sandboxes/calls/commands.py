"""Commands in a sandbox: what a caller may ask for, and what comes back.

Where a function takes a `token`, that is the id of the caller's token. By it the guest tells the
one who started a command, whose reading may hold the command up, from those who only watch.
"""

import base64
import secrets
import signal
from collections.abc import AsyncGenerator
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from sandboxd.errors import Forbidden, Invalid, SandboxFailed
from sandboxd.protocol.frames import DISPLAY, EVENT
from sandboxd.protocol.layout import STDIN_PREFIX
from sandboxd.protocol.records import (
    STREAMS,
    CommandInfo,
    Result,
    Skip,
    check_id,
    unfinished,
)
from sandboxd.sandboxes.lifecycle.sandbox import Sandbox
from sandboxd.sandboxes.link.call import GuestCall, parse

MAX_OUTPUT = 64 << 20
_LOSSLESS_BUFFER = 32 << 20  # Room for what may be in flight when a connection breaks.
_MAX_LISTED = 2000


def _without_nul(text: str) -> str:
    if b"\0" in text.encode():
        raise ValueError("must not contain a NUL character")
    return text


Text = Annotated[str, AfterValidator(_without_nul)]
"""A string that can be passed to a process or used as a path."""
CommandId = Annotated[str, AfterValidator(lambda id: check_id(id, "command id"))]
Variable = Annotated[Text, Field(pattern=r"^[^=]+$")]
Base64 = Annotated[bytes, AfterValidator(lambda text: base64.b64decode(text, validate=True))]
User = Literal["user", "root"]
OutputEvent = tuple[int, bytes] | Skip | CommandInfo
"""A frame of output with its stream, a jump past output that is gone, or how the command ended."""


class RunOptions(BaseModel):
    """What commands and Python cells have in common."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    id: CommandId = Field(
        default_factory=lambda: secrets.token_hex(8),
        description="Sending the same id again attaches to that command instead of running it.",
    )
    timeout: float | None = Field(default=None, gt=0, le=30 * 86400, description="In seconds.")
    max_output: int = Field(
        default=10 << 20, ge=1024, le=MAX_OUTPUT, description="Bytes kept of each stream."
    )

    def arguments(self, token: str) -> dict[str, object]:
        """Return the arguments of the call to the guest."""
        arguments = {**vars(self), "reader": None}
        if arguments.pop("lossless", False):
            arguments["reader"] = token
            arguments["max_output"] = max(self.max_output, _LOSSLESS_BUFFER)
        return arguments


Lossless = Annotated[
    bool, Field(description="Pause, as a pipe does, while this token does not read the output.")
]


class Exec(RunOptions):
    """A command to run to its end."""

    command: Text | Annotated[list[Text], Field(min_length=1, fail_fast=True)] = Field(
        description="A string goes to bash. A list is the program and its arguments.",
        examples=["python analyse.py"],
    )
    stdin: bytes | None = None
    stdin_base64: Base64 | None = None
    stdin_sent: bool = Field(default=False, description="The input was PUT under this id before.")
    env: dict[Variable, Text] = Field(default_factory=dict)
    cwd: Text = Field(default="", max_length=4096)
    user: User = "user"
    login: bool = Field(default=False, description="Bash reads ~/.profile and ~/.bashrc first.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.stdin is not None) + (self.stdin_base64 is not None) + self.stdin_sent > 1:
            raise ValueError("give one of stdin, stdin_base64 and stdin_sent")
        if isinstance(self.command, list) and not self.command[0]:
            raise ValueError("the program's name is empty")
        if isinstance(self.command, list) and self.login:
            raise ValueError("login needs a string for bash, not a list")
        return self

    def input(self) -> bytes:
        return self.stdin or self.stdin_base64 or b""

    def arguments(self, token: str) -> dict[str, object]:
        arguments = {"stdin_open": False, **super().arguments(token)}
        del arguments["stdin"], arguments["stdin_base64"], arguments["stdin_sent"]
        return arguments | {"stdin_path": input_path(self.id) if self.stdin_sent else None}


class Start(Exec):
    """A command to start in the background."""

    stdin_open: bool = Field(default=False, description="Leave stdin open for input sent later.")
    lossless: Lossless = False

    @model_validator(mode="after")
    def _check_input(self) -> Self:
        if self.stdin_open and (self.input() or self.stdin_sent):
            raise ValueError("with stdin_open, send the input to the command afterwards")
        return self


def check_user(sandbox: Sandbox, user: User) -> None:
    if user == "root" and not sandbox.template.allow_root:
        raise Forbidden("The template does not allow root. See `sandboxd serve --allow-root`.")


def input_path(id: str) -> str:
    return STDIN_PREFIX + id


async def run(sandbox: Sandbox, token: str, request: Exec) -> Result:
    check_user(sandbox, request.user)
    arguments = {"caller": token, **request.arguments(token)}
    async with sandbox.use() as link, link.call("run", request.input(), **arguments) as call:
        return (await collect(call))[0]


async def start(sandbox: Sandbox, token: str, request: Start) -> CommandInfo:
    check_user(sandbox, request.user)
    return await sandbox.ask(CommandInfo, "start", request.input(), **request.arguments(token))


async def result(sandbox: Sandbox, token: str, id: str) -> Result:
    async with sandbox.use() as link, link.call("result", id=id, caller=token) as call:
        return (await collect(call))[0]


async def output(
    sandbox: Sandbox, token: str, id: str, offsets: list[int]
) -> AsyncGenerator[OutputEvent]:
    """Yield a `Skip` at once, then the output from these offsets on, and last the ending."""
    arguments = {"id": id, "offsets": offsets, "caller": token}
    async with sandbox.use() as link, link.call("output", None, **arguments) as call:
        async for kind, payload in call.frames():
            yield (kind, payload) if kind in STREAMS else parse(Skip, payload)
        yield await call.value(CommandInfo)


async def statuses(sandbox: Sandbox, terminals: bool = False) -> list[CommandInfo]:
    found: list[CommandInfo] = []
    size = 0
    async with sandbox.use() as link, link.call("statuses", terminals=terminals) as call:
        async for _, payload in call.frames():
            size += len(payload)
            if len(found) > _MAX_LISTED or size > MAX_OUTPUT:
                raise SandboxFailed("The sandbox listed more commands than it can have.")
            found.append(parse(CommandInfo, payload))
    return found


async def send_signal(sandbox: Sandbox, id: str, name: str) -> CommandInfo:
    full_name = "SIG" + name.strip().upper().removeprefix("SIG")
    if full_name not in signal.Signals.__members__:
        raise Invalid(f"{name!r} is not a signal's name, such as TERM, INT or KILL.")
    return await sandbox.ask(CommandInfo, "send_signal", id=id, name=full_name)


def _as_text(parts: list[bytearray], size: int) -> tuple[str, str | None]:
    """Return a stream's text and, if it is not UTF-8, its base64.

    `parts` has the stream's head and, if the middle was cut, its tail. `size` is that before a cut.
    """
    data = parts[0]
    if len(parts) > 1:
        head, tail = _whole_characters(data, parts[-1])
        data = head + b"\n[... %d bytes cut ...]\n" % (size - len(head) - len(tail)) + tail
    try:
        return data.decode(), None
    except UnicodeDecodeError:
        return data.decode(errors="replace"), base64.b64encode(data).decode()


def _whole_characters(head: bytearray, tail: bytearray) -> tuple[bytearray, bytearray]:
    """Drop the parts of characters that the cut between `head` and `tail` went through."""
    orphans = len(tail[:3]) - len(tail[:3].lstrip(bytes(range(0x80, 0xC0))))
    return head[: len(head) - len(unfinished(head))], tail[orphans:]


async def collect(call: GuestCall) -> tuple[Result, bytes]:
    """Wait for a command's end. Returns its result and, for a Python cell, what it displayed."""
    display = bytearray()
    streams = {name: [bytearray()] for name in STREAMS.values()}
    received = 0
    async for kind, payload in call.frames():
        received += len(payload) + 1024  # Each frame counts, so endless empty ones end too.
        if received > 3 * MAX_OUTPUT or kind not in (EVENT, DISPLAY, *STREAMS):
            raise SandboxFailed("The sandbox sent more output than it can have kept.")
        if kind == EVENT:
            streams[parse(Skip, payload).stream][1:] = [bytearray()]
        elif kind == DISPLAY:
            display += payload
        else:
            streams[STREAMS[kind]][-1] += payload
    info = await call.value(CommandInfo)
    if info.exit_code is None:
        raise SandboxFailed("The sandbox sent a result without an exit code.")
    stdout, stdout_base64 = _as_text(streams["stdout"], info.stdout_size)
    stderr, stderr_base64 = _as_text(streams["stderr"], info.stderr_size)
    return Result(
        **vars(info),
        stdout=stdout,
        stderr=stderr,
        stdout_base64=stdout_base64,
        stderr_base64=stderr_base64,
        truncated=any(len(parts) > 1 for parts in streams.values()),
    ), bytes(display)
