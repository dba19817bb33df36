"""What the API answers with. Daemon and client share these, so: standard library only."""

import codecs
import re
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import Generic, Literal, TypeVar

from ..errors import Invalid

T = TypeVar("T")

ID_PATTERN = r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}"
NAME_PATTERN = r"^[a-z0-9][a-z0-9_-]{0,39}$"
"""Of a workspace, a project, an agent and the like."""
FRAMES_TYPE = "application/vnd.sandboxd.frames"


def check_id(value: str, kind: str = "thread id") -> str:
    if not re.fullmatch(ID_PATTERN, value):
        raise Invalid(
            f"{value[:140]!r} is not a valid {kind}: use 1 to 128 ASCII letters, digits, '.', '_'"
            " or '-', starting with a letter or a digit."
        )
    return value


@dataclass(frozen=True)
class Page(Generic[T]):
    items: list[T]
    next: str | None = None
    """Pass it as `after` to get the next page."""


class State(StrEnum):
    STARTING = "starting"
    AWAKE = "awake"
    ASLEEP = "asleep"
    DEEP_ASLEEP = "deep-asleep"
    DELETED = "deleted"


@dataclass(frozen=True)
class SandboxInfo:
    thread: str
    state: State
    template: str
    policy: str
    container: str
    created_at: datetime
    last_used_at: datetime


@dataclass(frozen=True)
class Usage:
    thread: str
    state: State
    memory: int
    """In bytes, without the page cache."""
    cpu: float
    """In cores, over the last few seconds."""
    disk: int | None
    """In bytes, as last measured."""
    memory_limit: int
    disk_limit: int
    history: int
    """In bytes, what its checkpoints store."""
    history_limit: int


@dataclass(frozen=True)
class TemplateInfo:
    name: str
    image: str
    policy: str
    memory: int
    cpus: float
    disk: int
    allow_root: bool


@dataclass(frozen=True)
class Blocked:
    """A connection that did not go through."""

    host: str
    port: int
    status: Literal["waiting", "refused"]
    """While it is waiting, a person has been asked. Once they allow it, a retry works."""
    reason: str


@dataclass(frozen=True, kw_only=True)
class CommandInfo:
    id: str
    command: str
    """Its first 200 characters."""
    running: bool
    exit_code: int | None
    """128 plus the signal's number if a signal ended it."""
    signal: int | None
    timed_out: bool
    started_at: datetime
    duration: float
    stdout_size: int
    stderr_size: int
    notices: list[str]
    """What happened to the sandbox: it ran out of memory, was restarted, and the like."""
    network: list[Blocked]

    def report_lines(self, *texts: str | None) -> str:
        """For a model: these texts, then the notices and the blocked connections."""
        notes = [*self.notices, *(entry.reason for entry in self.network)]
        lines = [*texts, *(f"[{note}]" for note in notes)]
        return "\n".join(line.rstrip("\n") for line in lines if line) or "[No output.]"


@dataclass(frozen=True, kw_only=True)
class Result(CommandInfo):
    exit_code: int
    stdout: str
    stderr: str
    truncated: bool
    stdout_base64: str | None = field(default=None, repr=False)
    """The exact bytes, given only where they are not UTF-8."""
    stderr_base64: str | None = field(default=None, repr=False)

    def report(self, *more: str | None) -> str:
        """For a model: the output, then `more`, then the notices and the blocked connections."""
        return self.report_lines(self.stdout, self.stderr, *more)

    @property
    def stdout_bytes(self) -> bytes:
        return _exact(self.stdout, self.stdout_base64)

    @property
    def stderr_bytes(self) -> bytes:
        return _exact(self.stderr, self.stderr_base64)


@dataclass(frozen=True)
class Output:
    """Something that a Python cell displayed."""

    data: dict[str, str]
    """By media type. Binary kinds, such as PNG and JPEG, are in base64."""
    is_result: bool
    """Whether it is the cell's last value."""

    @property
    def text(self) -> str | None:
        return self.data.get("text/plain")

    @property
    def html(self) -> str | None:
        return self.data.get("text/html")

    @property
    def png(self) -> bytes | None:
        return _exact("", self.data.get("image/png")) or None


@dataclass(frozen=True)
class PythonError:
    name: str
    message: str
    traceback: str

    def __str__(self) -> str:
        last_line = f"{self.name}: {self.message}"
        return self.traceback if self.name in self.traceback else self.traceback + last_line


@dataclass(frozen=True, kw_only=True)
class PythonResult(Result):
    text: str | None
    """The last value, if the cell ends in one."""
    outputs: list[Output]
    error: PythonError | None


def _exact(text: str, encoded: str | None) -> bytes:
    from binascii import a2b_base64

    return text.encode() if encoded is None else a2b_base64(encoded)


Stream = Literal["stdout", "stderr"]


@dataclass(frozen=True)
class Skip:
    """A stream goes on at `offset`. What lay before it is no longer kept."""

    stream: Stream
    offset: int


@dataclass(frozen=True)
class Chunk:
    """A piece of a command's output."""

    stream: Stream
    data: bytes
    offset: int
    skipped: int = 0
    """How many bytes just before this chunk are no longer kept."""
    lead: bytes = field(default=b"", repr=False)
    """The start of a character that the chunk before left unfinished."""

    @property
    def text(self) -> str:
        """`data` decoded. A character split between chunks comes whole with the later one."""
        return codecs.utf_8_decode(self.lead + self.data, "replace", not self.data)[0]


def unfinished(data: bytes | bytearray) -> bytes:
    """The bytes at the end of `data` that begin a character without completing it."""
    end = bytes(data[-3:])
    return end[codecs.utf_8_decode(end, "ignore", False)[1] :]


@dataclass(frozen=True)
class FileInfo:
    name: str
    kind: Literal["file", "directory", "symlink", "other"]
    size: int
    mode: int
    modified_at: datetime
    target: str | None = None
    """Where a symlink points."""


@dataclass(frozen=True)
class Checkpoint:
    id: int
    label: str
    created_at: datetime
    files: int
    """With directories and links."""
    skipped: list[str]
    """The first 20 paths that could not be kept, such as sockets and FIFOs."""
    automatic: bool = False
    """No person asked for it, so it goes when the thread's history is over its budget."""
    notices: list[str] = field(default_factory=list)
    """Which Python variables it lacks. From a restore, also what that ended."""


def skipped_notices(paths: list[str]) -> list[str]:
    """Return a notice that names the paths which a checkpoint skipped, if there are any."""
    if not paths:
        return []
    return [f"A checkpoint cannot hold these, such as sockets and FIFOs: {', '.join(paths)}"]


@dataclass(frozen=True)
class Saved:
    """How one thread's sandbox, or its project, fared in a backup."""

    workspace: str
    thread: str
    is_project: bool
    checkpoint: int | None
    notices: list[str]
    """What it holds that could not be kept."""
    problem: str | None
    """Why it failed. The backup then has its earlier checkpoints."""


@dataclass(frozen=True)
class Stray:
    """A sandbox's files, or a project's, that this daemon made but has no record of."""

    id: str
    is_project: bool
    owner: str | None
    """Whose sandbox it was, as workspace/thread, in the sandbox's own words."""
    project: str | None
    """The id of the project's files that it has."""
    template: str | None
    created_at: datetime
    container: str
    """The name of its container and its volume."""


@dataclass(frozen=True)
class Change:
    path: str
    change: str
    """added, modified or removed."""
    kind: str
    size: int


@dataclass(frozen=True)
class Preview:
    url: str
    port: int
    expires_at: datetime


@dataclass(frozen=True)
class Grant:
    host: str
    """A name, `*.name` or an address, with `:port` unless it is for ports 80 and 443."""
    allowed: bool
    """False where a person answered a question with no."""
    by: str
    created_at: datetime
    expires_at: datetime | None


@dataclass(frozen=True)
class Question:
    id: str
    thread: str
    host: str
    """Always ASCII. An international name is in its xn-- form, and has a warning."""
    port: int
    command: str
    """The command that first asked, in the sandbox's own words."""
    asked_at: datetime
    warning: str | None = None


@dataclass(frozen=True)
class QuestionEvent:
    type: str
    """`asked`, and later `allowed`, `denied` or `withdrawn`."""
    question: Question


@dataclass(frozen=True)
class Explanation:
    host: str
    port: int
    policy: str
    verdict: Literal["allow", "deny", "ask"]
    rule: str
    by: str | None
    address: str | None
    """What the policy's [hosts] says of it."""


PolicyKind = Literal["policies", "bundles"]


@dataclass(frozen=True)
class PolicyFile:
    name: str
    path: str
    text: str
    version: str
    problem: str | None


@dataclass(frozen=True)
class LogEntry:
    id: int
    at: datetime
    thread: str | None
    host: str
    port: int | None
    verdict: str
    """Of a connection: allow, deny, ask or failed. By a person: granted, denied or revoked."""
    rule: str
    by: str | None
    count: int
    """How many decisions this entry stands for."""
    sent: int
    received: int
    duration: float | None
    """In seconds, once the connection has ended."""


class Role(StrEnum):
    """Each can do all that those before it can."""

    VIEWER = "viewer"
    RUNNER = "runner"
    BUILDER = "builder"
    ADMIN = "admin"


@dataclass(frozen=True)
class Token:
    id: str
    workspace: str
    member: str
    role: Role
    created_at: datetime
    expires_at: datetime | None
    secret: str | None = field(default=None, repr=False)
    """Given once, when the token is made."""
