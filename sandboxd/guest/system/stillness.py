"""Holds a sandbox's files still: its processes stop, and the guest's own changes wait."""

from __future__ import annotations

import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ..link.connection import Refused
from . import families

_STOP_SECONDS = 20
_STILL = b"TtZX"  # Stopped, stopped by a debugger, and two ways of having ended.


def _status(path: str) -> tuple[bytes, int]:
    """The state and the parent of a process or a thread. One that has gone is in state X."""
    try:
        with open(f"{path}/stat", "rb", buffering=0) as file:
            state, parent = file.read(512).rpartition(b") ")[2].split()[:2]
    except (OSError, ValueError):
        return b"X", 0
    return state, int(parent)


def _is_still(pid: int) -> bool:
    with suppress(OSError):
        tasks = os.listdir(f"/proc/{pid}/task")
        return all(_status(f"/proc/{pid}/task/{task}")[0] in _STILL for task in tasks)
    return True


class Stillness:
    def __init__(self) -> None:
        self._turn = threading.Condition()
        self._changes = 0  # Under way in the guest itself.
        self._closures = 0
        self._stopping = threading.Lock()
        self._holds = 0
        self._stopped: list[int] = []

    def _begin_change(self) -> None:
        with self._turn:
            self._turn.wait_for(lambda: not self._closures)
            self._changes += 1

    def _end_change(self) -> None:
        with self._turn:
            self._changes -= 1
            self._turn.notify_all()

    @contextmanager
    def changing(self) -> Iterator[None]:
        """For a call that changes files or starts a process. No hold begins within the block."""
        self._begin_change()
        try:
            yield
        finally:
            self._end_change()

    @contextmanager
    def between_changes(self) -> Iterator[None]:
        """Within `changing`, for a wait that no hold should have to sit out."""
        self._end_change()
        try:
            yield
        finally:
            self._begin_change()

    @contextmanager
    def held(self) -> Iterator[None]:
        """No file changes within the block."""
        with self._turn:
            self._closures += 1
            self._turn.wait_for(lambda: not self._changes)
        try:
            with self.processes_held():
                yield
        finally:
            with self._turn:
                self._closures -= 1
                self._turn.notify_all()

    @contextmanager
    def processes_held(self) -> Iterator[None]:
        """Parents stop first and go on last, so that no shell sees its job stopped."""
        try:
            with self._stopping:
                self._holds += 1
                self._stop_all()
            yield
        finally:
            with self._stopping:
                self._holds -= 1
                while self._stopped and not self._holds:
                    with suppress(ProcessLookupError):
                        os.kill(self._stopped.pop(), signal.SIGCONT)

    def _stop_all(self) -> None:
        deadline, done = time.monotonic() + _STOP_SECONDS, set[int]()
        while rest := set(families.processes()) - done:
            eldest = [pid for pid in rest if _status(f"/proc/{pid}")[1] not in rest]
            done.update(eldest)
            moving = [pid for pid in eldest if not _is_still(pid) and self._stop(pid)]
            while moving := [pid for pid in moving if not _is_still(pid)]:
                if time.monotonic() > deadline:
                    cause = f"Process {moving[0]} did not hold still within {_STOP_SECONDS} s."
                    raise Refused("conflict", cause)
                time.sleep(0.0002)

    def _stop(self, pid: int) -> bool:
        try:
            os.kill(pid, signal.SIGSTOP)
        except (ProcessLookupError, PermissionError):  # The second is for root's `docker exec`.
            return False
        self._stopped.append(pid)
        return True
