"""The errors that sandboxd raises on purpose, and their form as RFC 9457 problem documents.

A failed command is a result, not an error. A failed file operation is an `OSError`.
"""

import errno
import json
import os
from collections.abc import Collection, Mapping
from typing import Any, ClassVar

_TYPE_PREFIX = "urn:sandboxd:"
_MAX_DETAIL = 4000
"""The most characters of an error's message that a problem document holds."""


class SandboxdError(Exception):
    """The base of all errors here. It is raised itself for a failure that has no other class."""

    code: ClassVar[str] = "internal"
    """The error's name in a problem document, whose `type` is `urn:sandboxd:` and this."""
    status: ClassVar[int] = 500
    """The HTTP status with which the daemon sends the error."""


class Invalid(SandboxdError, ValueError):
    """An argument is malformed or out of range. This is also a `ValueError`."""

    code, status = "invalid", 400


class Unauthorized(SandboxdError):
    """The token is missing, unknown, expired or revoked."""

    code, status = "unauthorized", 401


class Forbidden(SandboxdError):
    """The token's role, the template or the policy does not allow the call."""

    code, status = "forbidden", 403


class NotFound(SandboxdError):
    """Something that the call names, such as a sandbox, a command or a grant, does not exist."""

    code, status = "not-found", 404


class Conflict(SandboxdError):
    """The call does not fit the present state, as when the name of a fork is taken."""

    code, status = "conflict", 409


class InputClosed(Conflict):
    """Input was sent to a command that does not read it, or no longer does."""

    code = "input-closed"


class ContentLost(Conflict):
    """Stored content is missing or damaged. A client gets this as a `Conflict`."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"Stored content cannot be read. {cause}")


class CommandLost(SandboxdError):
    """The command ran before its sandbox restarted, so its result is gone."""

    code, status = "command-lost", 410


class TooLarge(SandboxdError):
    """A request, an upload or a checkpoint exceeds a limit of size."""

    code, status = "too-large", 413


class TooMany(SandboxdError):
    """A limit on a count, such as of running commands, is reached. Try again later."""

    code, status = "too-many", 429


class SandboxFailed(SandboxdError):
    """The sandbox stopped or broke during the call. The next call starts it again."""

    code, status = "sandbox-failed", 502


class EngineError(SandboxdError):
    """The container engine is down, or refused what the daemon asked of it."""

    code, status = "engine", 503


class Full(SandboxdError):
    """The host has no memory or disk to spare. Nothing was done, so try again later."""

    code, status = "full", 503


class DiskFull(Full):
    """The disk with the daemon's state is full. A client gets this as a `Full`."""

    def __init__(self) -> None:
        super().__init__(
            "The disk that holds the daemon's state is full. Free some, and try again."
        )


class ConnectionFailed(SandboxdError):
    """The client cannot find or reach the daemon."""


class ConnectionLost(ConnectionFailed):
    """The connection broke during a call, which may or may not have taken effect."""


class NoAnswer(ConnectionLost):
    """The daemon took the connection, but then answered neither the call nor a health check.

    The call may or may not have taken effect, and the client does not repeat it. The client's
    `read_timeout` says how long it waits.
    """


class SetupError(SandboxdError):
    """The host or the configuration must be fixed before the daemon can run."""


_KINDS: list[type[SandboxdError]] = [Invalid, Unauthorized, Forbidden, NotFound, Conflict]
_KINDS += [InputClosed, CommandLost, TooLarge, TooMany, SandboxFailed, EngineError, Full]
BY_CODE = {kind.code: kind for kind in _KINDS}
"""The class for each code in a problem document. Of those with one status, the usual is first."""


class FileProblem(SandboxdError):
    """Carries a sandbox's `OSError` through the daemon, so that it is not taken for the daemon's.

    A client gets it as an `OSError` again.
    """

    code = "file"
    _STATUSES: ClassVar = {"ENOENT": 404, "EACCES": 403, "EPERM": 403, "EROFS": 403}
    _STATUSES |= {"EINVAL": 400, "ENAMETOOLONG": 400, "ENOSPC": 507, "EDQUOT": 507}

    def __init__(self, errno_name: str, reason: str, path: str) -> None:
        super().__init__(f"{reason}: {path!r}")
        status = self._STATUSES.get(errno_name, 409)
        self.members = {"status": status, "errno": errno_name, "reason": reason, "path": path}


def out_of_room(error: BaseException) -> bool:
    """Return whether `error` says that a disk is full or a quota is used up."""
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def suggestion(word: str, known: Collection[str]) -> str:
    """Return a sentence that offers the known name closest to `word`, or else lists them all."""
    import difflib

    if close := difflib.get_close_matches(word[:200], known, n=1):  # Its cost is quadratic.
        return f"Did you mean {close[0]!r}?"
    return f"The choices are: {', '.join(sorted(known))}."


def _shortened(detail: str) -> str:
    """Cut the middle out of a long message. An error may quote its input, however large."""
    half = _MAX_DETAIL // 2
    return detail if len(detail) <= _MAX_DETAIL else f"{detail[:half]} [...] {detail[-half:]}"


def to_problem(error: SandboxdError) -> dict[str, Any]:
    """Return the problem document with which the daemon answers for this error."""
    return {
        "type": _TYPE_PREFIX + error.code,
        "title": error.code.replace("-", " ").capitalize(),
        "status": error.status,
        "detail": _shortened(str(error)),
        **(error.members if isinstance(error, FileProblem) else {}),
    }


def from_problem(problem: Mapping[str, Any]) -> SandboxdError | OSError:
    """Return the error that a problem document stands for. An unknown code gives the base class."""
    if "errno" in problem:
        number = getattr(errno, problem["errno"], errno.EIO)
        return OSError(number, problem.get("reason") or os.strerror(number), problem.get("path"))
    code = problem.get("type", "").removeprefix(_TYPE_PREFIX)
    return BY_CODE.get(code, SandboxdError)(problem["detail"])


def from_answer(status: int, body: bytes | bytearray) -> SandboxdError | OSError:
    """Return the error in an HTTP answer. One from a proxy has no problem document."""
    try:
        return from_problem(json.loads(body))
    except (ValueError, AttributeError, TypeError, KeyError):
        return SandboxdError(f"The server answered {status}: {bytes(body[:200])!r}")
