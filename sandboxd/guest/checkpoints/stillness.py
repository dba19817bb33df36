"""Holds a sandbox's files still: its processes stop, and the guest's own changes wait."""

import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ..link.connection import Refused
from ..system import processes

_STOP_SECONDS = 20
_STILL = b"TtZX"  # Stopped, stopped by a debugger, and two ways of having ended.


def _is_still(pid: int) -> bool:
    return all(state in _STILL for state in processes.thread_states(pid))


class Stillness:
    """Lets a checkpoint or a measure see files that nothing is changing. Holds may overlap."""

    def __init__(self) -> None:
        self._counts_changed = threading.Condition()
        self._changes = 0
        """How many of the guest's own calls are changing files or starting processes."""
        self._file_holds = 0
        """How many `held` blocks are open, or waiting to open."""
        self._stopping = threading.Lock()
        self._process_holds = 0
        self._stopped: list[int] = []

    def _begin_change(self) -> None:
        with self._counts_changed:
            self._counts_changed.wait_for(lambda: not self._file_holds)
            self._changes += 1

    def _end_change(self) -> None:
        with self._counts_changed:
            self._changes -= 1
            self._counts_changed.notify_all()

    @contextmanager
    def changing(self) -> Iterator[None]:
        """Wrap a call that changes files or starts a process: it and `held` exclude each other."""
        self._begin_change()
        try:
            yield
        finally:
            self._end_change()

    @contextmanager
    def between_changes(self) -> Iterator[None]:
        """Within `changing`, let a hold begin during this block, such as a wait for more data."""
        self._end_change()
        try:
            yield
        finally:
            self._begin_change()

    @contextmanager
    def held(self) -> Iterator[None]:
        """Wait for the guest's own changes and stop all processes: no file changes in the block."""
        with self._counts_changed:
            self._file_holds += 1
            self._counts_changed.wait_for(lambda: not self._changes)
        try:
            with self.processes_held():
                yield
        finally:
            with self._counts_changed:
                self._file_holds -= 1
                self._counts_changed.notify_all()

    @contextmanager
    def processes_held(self) -> Iterator[None]:
        """Stop every process for the length of the block.

        Parents stop first and go on last, so that no shell sees its job stopped.
        """
        try:
            with self._stopping:
                self._process_holds += 1
                self._stop_all()
            yield
        finally:
            with self._stopping:
                self._process_holds -= 1
                while self._stopped and not self._process_holds:
                    with suppress(ProcessLookupError):
                        os.kill(self._stopped.pop(), signal.SIGCONT)

    def _stop_all(self) -> None:
        """Stop the processes one generation at a time, waiting until each generation is still."""
        deadline = time.monotonic() + _STOP_SECONDS
        done: set[int] = set()
        while rest := set(processes.pids()) - done:
            eldest = [pid for pid in rest if processes.parent(pid) not in rest]
            done.update(eldest)
            moving = [pid for pid in eldest if not _is_still(pid) and self._stop(pid)]
            while moving := [pid for pid in moving if not _is_still(pid)]:
                if time.monotonic() > deadline:
                    cause = f"Process {moving[0]} did not hold still within {_STOP_SECONDS} s."
                    raise Refused("conflict", cause)
                time.sleep(0.0002)

    def _stop(self, pid: int) -> bool:
        """Send SIGSTOP to a process, and return whether that was possible."""
        try:
            os.kill(pid, signal.SIGSTOP)
        except (ProcessLookupError, PermissionError):  # It has gone, or is root's `docker exec`.
            return False
        self._stopped.append(pid)
        return True
