"""One command: its pipes, its kept output and who is reading it."""

from __future__ import annotations

import fcntl
import os
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from ..system import families
from ..system.loop import Loop
from .output import Output
from .timer import Timer

# Guards every command and the table of them. Nothing blocks while holding it.
lock = threading.RLock()

_READ_SIZE = 256 * 1024
_BULK_READ = 64 * 1024  # A full pipe of the default size.
_LABEL_LENGTH = 200


class Watcher:
    """A call that waits on a command. With offsets, it reads the output as it comes."""

    def __init__(self, offsets: list[int] | None, is_owner: bool) -> None:
        self.offsets, self.is_owner = offsets, is_owner
        self.bell = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)


class Command:
    def __init__(
        self, loop: Loop, id: str, text: str, mark: int, outputs: list[Output], reader: str | None
    ) -> None:
        """`reader` is the caller for whom the command pauses, so that they lose no output."""
        self._loop = loop
        self.id, self.mark = id, mark
        self.label = text if len(text) <= _LABEL_LENGTH else text[: _LABEL_LENGTH - 1] + "…"
        self.fingerprint = hash(text)
        self.outputs = outputs
        self.is_terminal = len(outputs) == 1
        self.watchers: list[Watcher] = []
        self.reader = reader
        self._bookmark = [0] * len(outputs)  # How far that caller has read.
        self._pipes: list[int | None] = [None] * len(outputs)

        self.pid = 0
        self.stdin: int | None = None
        self.stdin_size = 0
        self.stdin_turn = threading.Lock()
        self.started_at = time.time()
        self.ended_at: float | None = None
        self.timer = Timer()
        self.exit_code: int | None = None
        self.signal: int | None = None
        self.timed_out = False
        self.display = b""  # A Python cell's values, figures and error, as JSON.
        self.on_timeout: Callable[[], None] = lambda: self.on_signal(signal.SIGKILL)
        self.on_signal: Callable[[int], None] = self._signal_family
        self.cgroup_counts = (0, 0)
        self.notices: list[str] = []
        self.network: dict[str, dict[str, object]] = {}

    @property
    def running(self) -> bool:
        return self.exit_code is None

    @property
    def memory(self) -> int:
        return len(self.display) + sum(output.memory for output in self.outputs)

    def forget_output(self) -> None:
        self.display = b""
        for output in self.outputs:
            output.forget()

    def _signal_family(self, number: int) -> None:
        """All that the command started, even after its first process has ended."""
        if number == signal.SIGKILL and self.running:
            with suppress(ProcessLookupError):
                os.killpg(self.pid, number)
        families.signal_all(self.mark, number)

    def status(self) -> dict[str, object]:
        return {
            "id": self.id,
            "command": self.label,
            "running": self.running,
            "exit_code": self.exit_code,
            "signal": self.signal,
            "timed_out": self.timed_out,
            "started_at": self.started_at,
            "duration": (self.ended_at or time.time()) - self.started_at,
            "stdout_size": self.outputs[0].size,
            "stderr_size": sum(output.size for output in self.outputs[1:]),
            "notices": list(self.notices),
            "network": list(self.network.values()),
        }

    def collect(self, pipes: list[int]) -> None:
        self._pipes[:] = pipes
        for fd in pipes:
            os.set_blocking(fd, False)
        self.regulate()

    def _pace(self) -> list[int] | None:
        """The offsets that the output must not run far ahead of, if there are any."""
        if self.is_terminal:  # The quickest viewer sets the pace.
            return max((w.offsets for w in self.watchers if w.offsets), default=None)
        if not self.reader:
            return None
        own = [watcher for watcher in self.watchers if watcher.is_owner]
        if reading := [watcher.offsets for watcher in own if watcher.offsets]:
            self._bookmark = reading[0]
        elif own:  # One who only waits for the end must not wait on output that nobody will read.
            return None
        return self._bookmark

    def regulate(self) -> None:
        """Read a pipe only while the command's reader is near enough to lose nothing by it."""
        pace = self._pace()
        for index, (fd, output) in enumerate(zip(self._pipes, self.outputs, strict=True)):
            if fd is None:
                continue
            if pace and output.size - pace[index] > output.tail // 4:
                self._loop.remove_reader(fd)
            else:
                self._loop.add_reader(fd, partial(self._on_readable, index))

    def _on_readable(self, index: int) -> None:
        with lock:
            if self._read(index):
                self.regulate()
                self._ring(readers_only=True)

    def _read(self, index: int) -> int:
        fd = self._pipes[index]
        if fd is None:
            return 0
        try:
            data = os.read(fd, _READ_SIZE)
        except BlockingIOError:
            return 0
        except OSError:  # EIO is a terminal's end of file.
            data = b""
        if not data:
            self._pipes[index] = None
            _close(self._loop, fd)
        elif len(data) == _BULK_READ:
            with suppress(OSError):
                fcntl.fcntl(fd, fcntl.F_SETPIPE_SZ, _READ_SIZE)
        self.outputs[index].append(data)
        return len(data)

    def interject(self, text: str) -> None:
        if self.running:
            self.outputs[-1].append(text.encode())
            self._ring(readers_only=True)

    def finish(self, exit_code: int) -> None:
        """The first process has ended. Children that it left may go on writing, unheard."""
        for index in range(len(self._pipes)):
            left = self._capacity(index)
            while left > 0 and (size := self._read(index)):
                left -= size
            if (fd := self._pipes[index]) is not None:
                self._pipes[index] = None
                if self.is_terminal:
                    _close(self._loop, fd)
                else:
                    self._loop.add_reader(fd, partial(_discard, self._loop, fd))
        self.close_stdin()
        self.exit_code, self.ended_at, self.timer.deadline = exit_code, time.time(), None
        self._ring(readers_only=False)

    def _capacity(self, index: int) -> int:
        """All that the ended process wrote lies within this many bytes."""
        fd = self._pipes[index]
        if fd is None or self.is_terminal:
            return _READ_SIZE
        return fcntl.fcntl(fd, fcntl.F_GETPIPE_SZ)

    def close_stdin(self) -> None:
        if self.stdin is not None:
            os.close(self.stdin)
            self.stdin = None

    def _ring(self, readers_only: bool) -> None:
        for watcher in self.watchers:
            if watcher.offsets or not readers_only:
                os.eventfd_write(watcher.bell, 1)


def _close(loop: Loop, fd: int) -> None:
    loop.remove_reader(fd)
    os.close(fd)


def _discard(loop: Loop, fd: int) -> None:
    with lock, suppress(BlockingIOError):
        if not os.read(fd, _READ_SIZE):
            _close(loop, fd)
