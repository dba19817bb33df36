"""Reads what /proc says about the sandbox's processes."""

import os
from collections.abc import Iterator

RUNNABLE, GONE = b"R", b"X"
"""Two of the letters by which /proc gives the state of a thread."""


def pids() -> Iterator[int]:
    """Return the id of every process in the sandbox but the guest."""
    return (int(name) for name in os.listdir("/proc") if name.isdigit() and name != "1")


def _read(pid: int, name: str) -> bytes:
    """Return the start of /proc/PID/NAME, or nothing if the process has gone or is closed to us."""
    try:
        with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
            return file.read(4096)
    except OSError:
        return b""


def number_after(pid: int, name: str, label: bytes) -> int:
    """Return the number that follows `label` in /proc/PID/NAME, or 0 if there is none."""
    words = _read(pid, name).partition(label)[2].split()
    return int(words[0]) if words and words[0].isdigit() else 0


def _state_and_parent(pid: int, name: str) -> tuple[bytes, int]:
    """Parse a `stat` file. The fields follow the program's name, which may hold any character."""
    fields = _read(pid, name).rpartition(b") ")[2].split()
    return (fields[0], int(fields[1])) if fields else (GONE, 0)


def parent(pid: int) -> int:
    """Return the id of a process's parent, or 0 if the process has gone."""
    return _state_and_parent(pid, "stat")[1]


def thread_states(pid: int) -> Iterator[bytes]:
    """Return the state letter of each thread of a process. One that has gone has no threads."""
    try:
        threads = os.listdir(f"/proc/{pid}/task")
    except OSError:
        threads = []
    return (_state_and_parent(pid, f"task/{thread}/stat")[0] for thread in threads)


def command_line(pid: int) -> str:
    """Return the first 200 characters of a process's command line, or "" if it has gone."""
    return _read(pid, "cmdline").decode(errors="replace")[:200].replace("\0", " ").strip()
