"""The records with which the daemon's API answers.

The daemon and the client share them, so this module uses only the standard library. A class's
docstring is also its description in the OpenAPI document.
"""

import codecs
import re
from binascii import a2b_base64
from dataclasses import field
from datetime import datetime
from enum import StrEnum
from typing import Generic, Literal, TypeVar

from ..errors import Invalid
from .frames import STDERR, STDOUT
from .frozen import Frozen

T = TypeVar("T")

ID_PATTERN = r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}"
"""The form of the id of a sandbox, a thread or a command."""
NAME_PATTERN = r"^[a-z0-9][a-z0-9_-]{0,39}$"
"""The form of the name of a workspace, a project, an agent and the like."""
FRAMES_TYPE = "application/vnd.sandboxd.frames"
"""The media type of a command's output in binary frames, which `frames` describes."""


def check_id(value: str, kind: str = "thread id") -> str:
    """Return `value` if it is a valid id, or raise `Invalid`. `kind` names it in the message."""
    if not re.fullmatch(ID_PATTERN, value):
        raise Invalid(
            f"{value[:140]!r} is not a valid {kind}: use 1 to 128 ASCII letters, digits, '.', '_'"
            " or '-', starting with a letter or a digit."
        )
    return value


class Page(Frozen, Generic[T]):
    """One page of a list."""

    items: list[T]
    next: str | None = None
    """What to pass as `after` to get the next page, or None on the last page."""


class State(StrEnum):
    """Where a sandbox is in its life."""

    STARTING = "starting"
    """Its container is being started."""
    AWAKE = "awake"
    """Its processes run."""
    ASLEEP = "asleep"
    """It is frozen, and keeps its processes in memory."""
    DEEP_ASLEEP = "deep-asleep"
    """It is stopped, and keeps its files and Python variables on disk."""
    DELETED = "deleted"
    """It has been deleted."""


class SandboxInfo(Frozen):
    """A sandbox's state, and what it was made from."""

    thread: str
    """The sandbox's id."""
    state: State
    template: str
    """The name of the template that it was made from."""
    policy: str
    """The name of its network policy."""
    container: str
    """The name of its container in the engine."""
    created_at: datetime
    last_used_at: datetime


class Usage(Frozen):
    """What one sandbox uses of the host. Sizes are in bytes."""

    thread: str
    """The sandbox's id."""
    state: State
    memory: int
    """The memory in use, without the page cache."""
    cpu: float
    """The cores in use, averaged over the last few seconds."""
    disk: int | None
    """The size of its files when they were last measured, or None if they never were."""
    memory_limit: int
    disk_limit: int
    history: int
    """The size of what its checkpoints store."""
    history_limit: int
    """The size of `history` past which automatic checkpoints are deleted."""


class TemplateInfo(Frozen):
    """A template: the image, policy and limits with which sandboxes are made."""

    name: str
    image: str
    policy: str
    """The name of the network policy that its sandboxes start with."""
    memory: int
    """The limit on memory, in bytes."""
    cpus: float
    """The limit on CPU, in cores."""
    disk: int
    """The limit on files, in bytes."""
    allow_root: bool
    """Whether commands may run as root."""


class Blocked(Frozen):
    """A connection that a command tried, and that did not go through."""

    host: str
    port: int
    status: Literal["waiting", "refused"]
    """`waiting` means that a person has been asked. Once they allow it, a retry works."""
    reason: str
    """An explanation for a person or a model."""


class CommandInfo(Frozen, kw_only=True):
    """The state of a command, a Python cell or a terminal, without its output."""

    id: str
    command: str
    """The first 200 characters of the command."""
    running: bool
    exit_code: int | None
    """None while the command runs. If a signal ended it, 128 plus the signal's number."""
    signal: int | None
    """The number of the signal that ended the command, if one did."""
    timed_out: bool
    """Whether the command was ended because its timeout had passed."""
    started_at: datetime
    duration: float
    """The seconds for which the command ran, or has run so far."""
    stdout_size: int
    """How many bytes the command wrote to stdout, including any that were not kept."""
    stderr_size: int
    """How many bytes the command wrote to stderr, including any that were not kept."""
    notices: list[str]
    """What happened to the sandbox: it ran out of memory, was restarted, and the like."""
    network: list[Blocked]
    """The command's connections that were refused, or that wait for an answer."""

    def report_lines(self, *texts: str | None) -> str:
        """Return a text for a model: `texts`, then the notices and the blocked connections."""
        notes = [*self.notices, *(entry.reason for entry in self.network)]
        lines = [*texts, *(f"[{note}]" for note in notes)]
        return "\n".join(line.rstrip("\n") for line in lines if line) or "[No output.]"


class Result(CommandInfo, kw_only=True):
    """A command that has ended, with its output."""

    exit_code: int
    """The exit code. If a signal ended the command, 128 plus the signal's number."""
    stdout: str
    """The standard output as text, in which bytes that are not UTF-8 are replaced."""
    stderr: str
    """The standard error as text, in which bytes that are not UTF-8 are replaced."""
    truncated: bool
    """Whether the middle of a stream was cut to fit `max_output`. The place is marked."""
    stdout_base64: str | None = field(default=None, repr=False)
    """The exact bytes of stdout if they are not UTF-8, and otherwise None."""
    stderr_base64: str | None = field(default=None, repr=False)
    """The exact bytes of stderr if they are not UTF-8, and otherwise None."""

    def report(self, *more: str | None) -> str:
        """Return a text for a model: the output, `more`, the notices and blocked connections."""
        return self.report_lines(self.stdout, self.stderr, *more)

    @property
    def stdout_bytes(self) -> bytes:
        """The exact bytes of the standard output."""
        return _exact(self.stdout, self.stdout_base64)

    @property
    def stderr_bytes(self) -> bytes:
        """The exact bytes of the standard error."""
        return _exact(self.stderr, self.stderr_base64)


class Output(Frozen):
    """Something that a Python cell displayed, such as a table or a chart."""

    data: dict[str, str]
    """Each form of it, by media type. Binary forms, such as PNG and JPEG, are in base64."""
    is_result: bool
    """Whether it is the cell's last value."""

    @property
    def text(self) -> str | None:
        """Its form as plain text, if it has one."""
        return self.data.get("text/plain")

    @property
    def html(self) -> str | None:
        """Its form as HTML, if it has one."""
        return self.data.get("text/html")

    @property
    def png(self) -> bytes | None:
        """The bytes of its form as a PNG image, if it has one."""
        return _exact("", self.data.get("image/png")) or None


class PythonError(Frozen):
    """The exception that ended a Python cell."""

    name: str
    """The class of the exception, such as `ZeroDivisionError`.

    It is `TimeoutError` if the cell timed out, or `InterpreterError` if the interpreter died.
    """
    message: str
    traceback: str

    def __str__(self) -> str:
        last_line = f"{self.name}: {self.message}"
        return self.traceback if self.name in self.traceback else self.traceback + last_line


class PythonResult(Result, kw_only=True):
    """A Python cell that has ended, with what it printed and displayed."""

    text: str | None
    """The cell's last value as text, if the cell ends in an expression that has one."""
    outputs: list[Output]
    """All that the cell displayed, including its last value."""
    error: PythonError | None
    """The exception that ended the cell, or None if it succeeded."""


def _exact(text: str, encoded: str | None) -> bytes:
    """Return the bytes in the base64 `encoded`, or if that is None, `text` as UTF-8."""
    return text.encode() if encoded is None else a2b_base64(encoded)


Stream = Literal["stdout", "stderr"]
STREAMS: dict[int, Stream] = {STDOUT: "stdout", STDERR: "stderr"}
"""The stream to which each kind of output frame belongs."""


class Skip(Frozen):
    """Says that a stream of output goes on at `offset`. Unread bytes before it are gone."""

    stream: Stream
    offset: int


class Chunk(Frozen):
    """A piece of a command's output."""

    stream: Stream
    """`stdout` or `stderr`."""
    data: bytes
    offset: int
    """The position of the first byte of `data` in its stream."""
    skipped: int = 0
    """How many bytes just before this chunk were lost, because they were no longer kept."""
    lead: bytes = field(default=b"", repr=False)
    """The first bytes of a character that the previous chunk left unfinished."""

    @property
    def text(self) -> str:
        """The chunk as text. A character that is split between chunks comes with the later one."""
        return codecs.utf_8_decode(self.lead + self.data, "replace", not self.data)[0]


def unfinished(data: bytes | bytearray) -> bytes:
    """Return the bytes at the end of `data` that begin a UTF-8 character without completing it."""
    end = bytes(data[-3:])
    return end[codecs.utf_8_decode(end, "ignore", False)[1] :]


class FileInfo(Frozen):
    """A file, a directory or another entry in a sandbox's file system."""

    name: str
    """The last part of its path."""
    kind: Literal["file", "directory", "symlink", "other"]
    size: int
    """Its size in bytes."""
    mode: int
    """Its permission bits, such as `0o644`."""
    modified_at: datetime
    target: str | None = None
    """Where it points, if it is a symlink."""


class Checkpoint(Frozen):
    """A sandbox's files as they were at one instant."""

    id: int
    """Its number, which counts up within the sandbox."""
    label: str
    created_at: datetime
    files: int
    """How many files, directories and links it holds."""
    skipped: list[str]
    """The first 20 paths that could not be kept, such as sockets and FIFOs."""
    automatic: bool = False
    """Whether the daemon may delete it when the sandbox's checkpoints exceed their budget."""
    notices: list[str] = field(default_factory=list)
    """Which Python variables could not be kept. From a restore, also what it ended."""


def skipped_notices(paths: list[str]) -> list[str]:
    """Return a notice that names the paths which a checkpoint skipped, if there are any."""
    if not paths:
        return []
    return [f"A checkpoint cannot hold these, such as sockets and FIFOs: {', '.join(paths)}"]


class Saved(Frozen):
    """How the saving of one sandbox, or of its project's files, went in a backup."""

    workspace: str
    thread: str
    """The sandbox's id."""
    is_project: bool
    """Whether this is about the files of the sandbox's project."""
    checkpoint: int | None
    """The id of the checkpoint that holds it, if there is one."""
    notices: list[str]
    """What could not be kept."""
    problem: str | None
    """Why saving failed, if it did. The backup then has only the earlier checkpoints."""


class Stray(Frozen):
    """The files of a sandbox or a project that this daemon made, but has no record of."""

    id: str
    is_project: bool
    """Whether these are a project's files."""
    owner: str | None
    """Whose sandbox it was, as `workspace/thread`. The sandbox says so itself, and may lie."""
    project: str | None
    """The id of the project whose files the sandbox has, if any."""
    template: str | None
    created_at: datetime
    container: str
    """The name of its container and of its volume."""


class Change(Frozen):
    """One path that differs between two checkpoints."""

    path: str
    change: str
    """`added`, `modified` or `removed`."""
    kind: str
    """What is at the path, such as `file` or `directory`."""
    size: int
    """Its size in bytes."""


class Preview(Frozen):
    """A link that opens a server inside a sandbox in a browser, for anyone who has it."""

    url: str
    port: int
    """The server's port inside the sandbox."""
    expires_at: datetime


class Grant(Frozen):
    """A person's decision that a sandbox, or every sandbox, may or may not reach a host."""

    host: str
    """A name, `*.name` or an address, with `:port` unless it is for ports 80 and 443."""
    allowed: bool
    """False if this is a denial: a person answered a question with no."""
    by: str
    """The member who decided."""
    created_at: datetime
    expires_at: datetime | None
    """When it ends, or None if it lasts until it is revoked."""


class Question(Frozen):
    """Asks whether a sandbox may reach a host that no rule or grant covers."""

    id: str
    thread: str
    """The sandbox's id."""
    host: str
    """The host's name in ASCII. An international name is in its `xn--` form."""
    port: int
    command: str
    """The command that first tried to connect. The sandbox says so itself, and may lie."""
    asked_at: datetime
    warning: str | None = None
    """Why the name may deceive, such as that it has international letters."""


class QuestionEvent(Frozen):
    """Says that a question has been asked, or is no longer pending."""

    type: str
    """`asked`, and later `allowed`, `denied` or `withdrawn`."""
    question: Question


class Explanation(Frozen):
    """What would happen to a connection, and why."""

    host: str
    port: int
    policy: str
    """The name of the policy that was consulted."""
    verdict: Literal["allow", "deny", "ask"]
    rule: str
    """The rule or the grant that decides."""
    by: str | None
    """The member who gave the grant or the denial, if one decides."""
    address: str | None
    """What the policy's `[hosts]` table says of the host, if anything."""


PolicyKind = Literal["policies", "bundles"]


class PolicyFile(Frozen):
    """The file of a policy or of a bundle."""

    name: str
    path: str
    """Where the file is on the daemon's host."""
    text: str
    version: str
    """Identifies this content. Saving an edit takes it, so that no other edit is overwritten."""
    problem: str | None
    """Why the file is broken, or None if it is valid."""


class LogEntry(Frozen):
    """An entry of the audit log: a decision about a connection, or a change to the grants."""

    id: int
    at: datetime
    thread: str | None
    """The sandbox's id, or None for a grant to everyone."""
    host: str
    port: int | None
    verdict: str
    """What was decided.

    For a connection it is `allow`, `deny`, `ask` or `failed`. For a person's change it is
    `granted`, `denied` or `revoked`.
    """
    rule: str
    """The rule or the grant that decided."""
    by: str | None
    """The member whose decision it was, if it was a person's."""
    count: int
    """How many like decisions this entry stands for."""
    sent: int
    """The bytes that the sandbox sent."""
    received: int
    """The bytes that the sandbox received."""
    duration: float | None
    """The seconds for which the connection lasted, once it has ended."""


class Role(StrEnum):
    """What a token may do. Each role can do all that the roles before it can."""

    VIEWER = "viewer"
    """May read."""
    RUNNER = "runner"
    """May also run commands, send messages, and grant hosts to one sandbox."""
    BUILDER = "builder"
    """May also change agents, connections, memories, skills and projects."""
    ADMIN = "admin"
    """May also manage tokens, grant hosts to everyone, and choose looser policies."""


class Token(Frozen):
    """A member's access to one workspace."""

    id: str
    """Names the token, as for revoking it. It is not the secret."""
    workspace: str
    member: str
    """The name of the person or program that holds it."""
    role: Role
    created_at: datetime
    expires_at: datetime | None
    """When it ends, or None if it lasts until it is revoked."""
    secret: str | None = field(default=None, repr=False)
    """What a client sends as its token. Only the call that makes the token returns it."""
