"""Finds and signals a family: all processes that one command started, however they detached.

Each family has a number, its mark, which its members carry as their soft RLIMIT_RTTIME. That limit
binds only real-time tasks, which a sandbox cannot have, and it survives fork, exec, setsid and a
cleared environment.
"""

import itertools
import os
import resource
import signal
from collections import Counter
from contextlib import suppress

from . import processes

_marks = itertools.count(1 << 40)


def new_mark() -> int:
    return next(_marks)


def set_mark(pid: int, mark: int) -> None:
    """Mark a process, and so the children that it starts from now on. A `pid` of 0 is the guest."""
    resource.prlimit(pid, resource.RLIMIT_RTTIME, (mark, resource.RLIM_INFINITY))


def mark_of(pid: int) -> int:
    """Return a process's mark, or 0 if it has none or has gone."""
    return processes.number_after(pid, "limits", b"Max realtime timeout")


def send(mark: int, number: int, skip: set[int] | None = None) -> set[int]:
    """Send a signal to each member of a family that is not in `skip`, and return their ids."""
    members = set()
    for pid in set(processes.pids()) - (skip or set()):
        if mark_of(pid) == mark:
            members.add(pid)
            with suppress(ProcessLookupError, PermissionError):
                os.kill(pid, number)
    return members


def kill(mark: int) -> int:
    """Kill a family, and return how many processes it had.

    All are stopped before any is killed, or a fork bomb would refill each freed place.
    """
    stopped: set[int] = set()
    while more := send(mark, signal.SIGSTOP, stopped):
        stopped |= more
    return len(send(mark, signal.SIGKILL))


def signal_all(mark: int, number: int) -> None:
    """Send a signal to a whole family. SIGKILL goes through `kill`, so that none escapes."""
    if number == signal.SIGKILL:
        kill(mark)
    else:
        send(mark, number)


def largest() -> int:
    """Return the mark of the family with the most threads."""
    sizes: Counter[int] = Counter()
    for pid in processes.pids():
        with suppress(OSError):
            sizes[mark_of(pid)] += os.stat(f"/proc/{pid}/task").st_nlink - 2
    return max(sizes, key=sizes.__getitem__, default=0)
