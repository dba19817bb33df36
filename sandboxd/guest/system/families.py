"""A family is everything that one command started, however it detached itself.

Its mark is the soft RLIMIT_RTTIME. That limit binds real-time tasks only, which a sandbox cannot
have, and it survives fork, exec, setsid and a cleared environment.
"""

import os
import resource
import signal
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

_LIMIT_NAME = b"Max realtime timeout"


def set_mark(pid: int, mark: int) -> None:
    """Of this process, or with 0 of the guest, and so of the children that it starts next."""
    resource.prlimit(pid, resource.RLIMIT_RTTIME, (mark, resource.RLIM_INFINITY))


def mark_of(pid: int) -> int:
    """0 for a process that has no mark or has gone."""
    try:
        with open(f"/proc/{pid}/limits", "rb", buffering=0) as limits:
            return int(limits.read(4096).partition(_LIMIT_NAME)[2].split()[0])
    except (OSError, ValueError, IndexError):
        return 0


def processes() -> Iterator[int]:
    """All but the guest."""
    return (int(name) for name in os.listdir("/proc") if name.isdigit() and name != "1")


def send(mark: int, number: int, passed: set[int] | None = None) -> set[int]:
    """Signal each member that is not in `passed`, and return those."""
    members = set()
    for pid in set(processes()) - (passed or set()):
        if mark_of(pid) == mark:
            members.add(pid)
            with suppress(ProcessLookupError, PermissionError):
                os.kill(pid, number)
    return members


def kill(mark: int) -> int:
    """Stop them all before killing any, or a fork bomb would refill each freed place."""
    stopped: set[int] = set()
    while more := send(mark, signal.SIGSTOP, stopped):
        stopped |= more
    return len(send(mark, signal.SIGKILL))


def signal_all(mark: int, number: int) -> None:
    if number == signal.SIGKILL:
        kill(mark)
    else:
        send(mark, number)


def largest() -> int:
    """The mark of the family with the most threads."""
    sizes: Counter[int] = Counter()
    for pid in processes():
        with suppress(OSError):
            sizes[mark_of(pid)] += os.stat(f"/proc/{pid}/task").st_nlink - 2
    return max(sizes, key=sizes.__getitem__, default=0)
