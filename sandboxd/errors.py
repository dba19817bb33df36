"""Every error that sandboxd raises on purpose, and its form as an RFC 9457 problem document.

A failed command is a result, not an error. A failed file operation is an `OSError`.
"""

import errno
import os
from collections.abc import Collection, Mapping
from typing import Any, ClassVar

_TYPE_PREFIX = "urn:sandboxd:"
_MAX_DETAIL = 4000


class SandboxdError(Exception):
    code: ClassVar[str] = "internal"
    status: ClassVar[int] = 500


class Invalid(SandboxdError, ValueError):
    """The request is malformed."""

    code, status = "invalid", 400


class Unauthorized(SandboxdError):
    """The token is missing or wrong."""

    code, status = "unauthorized", 401


class Forbidden(SandboxdError):
    """The template or the policy rules it out."""

    code, status = "forbidden", 403


class NotFound(SandboxdError):
    """There is no such sandbox, command or grant."""

    code, status = "not-found", 404


class Conflict(SandboxdError):
    """The request does not fit the present state."""

    code, status = "conflict", 409


class InputClosed(Conflict):
    """The command no longer reads its input."""

    code = "input-closed"


class ContentLost(Conflict):
    """Stored content is missing or damaged."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"Stored content cannot be read. {cause}")


class CommandLost(SandboxdError):
    """The command ran before its sandbox restarted."""

    code, status = "command-lost", 410


class TooLarge(SandboxdError):
    code, status = "too-large", 413


class TooMany(SandboxdError):
    """A limit on concurrent work. Try again when some has ended."""

    code, status = "too-many", 429


class SandboxFailed(SandboxdError):
    """The sandbox stopped or broke during the call. The next call starts it again."""

    code, status = "sandbox-failed", 502


class EngineError(SandboxdError):
    """The container engine is down, or refused."""

    code, status = "engine", 503


class Full(SandboxdError):
    """The host has no memory or disk to spare. Nothing was done, so try again later."""

    code, status = "full", 503


class DiskFull(Full):
    def __init__(self) -> None:
        super().__init__(
            "The disk that holds the daemon's state is full. Free some, and try again."
        )


class ConnectionFailed(SandboxdError):
    """The client cannot reach the daemon."""


class ConnectionLost(ConnectionFailed):
    """The connection broke during a call, which may or may not have taken effect."""


class NoAnswer(ConnectionLost):
    """The daemon took the connection, but then answered neither the call nor a health check.

    The call may or may not have taken effect, and the client does not repeat it. The client's
    `read_timeout` says how long it waits.
    """


class SetupError(SandboxdError):
    """The host or the configuration must be mended before the daemon can run."""


BY_CODE: dict[str, type[SandboxdError]] = {
    kind.code: kind
    for kind in (
        *(Invalid, Unauthorized, Forbidden, NotFound, Conflict, InputClosed, CommandLost),
        *(TooLarge, TooMany, SandboxFailed, EngineError, Full),
    )
}


class FileProblem(SandboxdError):
    """A sandbox's `OSError` on its way through the daemon, apart from the daemon's own."""

    code = "file"
    _STATUSES: ClassVar = {
        **{"ENOENT": 404, "EACCES": 403, "EPERM": 403, "EROFS": 403},
        **{"EINVAL": 400, "ENAMETOOLONG": 400, "ENOSPC": 507, "EDQUOT": 507},
    }

    def __init__(self, errno_name: str, reason: str, path: str) -> None:
        super().__init__(f"{reason}: {path!r}")
        status = self._STATUSES.get(errno_name, 409)
        self.members = {"status": status, "errno": errno_name, "reason": reason, "path": path}


def out_of_room(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def suggestion(word: str, known: Collection[str]) -> str:
    import difflib

    if close := difflib.get_close_matches(word[:200], known, n=1):  # Its cost is quadratic.
        return f"Did you mean {close[0]!r}?"
    return f"The choices are: {', '.join(sorted(known))}."


def _shortened(detail: str) -> str:
    """An error may quote its input, however large that was."""
    half = _MAX_DETAIL // 2
    return detail if len(detail) <= _MAX_DETAIL else f"{detail[:half]} [...] {detail[-half:]}"


def to_problem(error: SandboxdError) -> dict[str, Any]:
    return {
        "type": _TYPE_PREFIX + error.code,
        "title": error.code.replace("-", " ").capitalize(),
        "status": error.status,
        "detail": _shortened(str(error)),
        **(error.members if isinstance(error, FileProblem) else {}),
    }


def from_problem(problem: Mapping[str, Any]) -> SandboxdError | OSError:
    if "errno" in problem:
        number = getattr(errno, problem["errno"], errno.EIO)
        return OSError(number, problem.get("reason") or os.strerror(number), problem.get("path"))
    code = problem.get("type", "").removeprefix(_TYPE_PREFIX)
    return BY_CODE.get(code, SandboxdError)(problem.get("detail"))
