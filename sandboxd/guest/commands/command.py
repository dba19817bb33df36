"""One command: its pipes, its kept output and who is reading it."""

import fcntl
import os
import signal
import threading
import time
from contextlib import suppress
from functools import partial

from ..system import families
from ..system.loop import EpollLoop
from .output import OutputBuffer
from .timer import Timer

lock = threading.RLock()
"""Guards every command and the table of them. Nothing blocks while holding it."""

_READ_SIZE = 256 * 1024
_DEFAULT_PIPE_SIZE = 64 * 1024
_LABEL_LENGTH = 200


class Watcher:
    """A call that waits on a command. With offsets, it reads the output as it comes."""

    def __init__(self, offsets: list[int] | None, is_owner: bool) -> None:
        """`is_owner` says that the call was made by the command's `reader`."""
        self.offsets, self.is_owner = offsets, is_owner
        self.wakeup = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
        """An eventfd that is written when the command has ended, or has output for this call."""


class Command:
    """A command or a terminal, from before it starts until it is forgotten. Use it under `lock`."""

    def __init__(
        self, loop: EpollLoop, id: str, text: str, outputs: list[OutputBuffer], reader: str | None
    ) -> None:
        """`outputs` is stdout and stderr, or the one stream of a terminal.

        `reader` names the caller, if any, for whom the command pauses so that they lose no output.
        """
        self._loop, self.id, self.outputs, self.reader = loop, id, outputs, reader
        self.mark = families.new_mark()
        self.label = text if len(text) <= _LABEL_LENGTH else text[: _LABEL_LENGTH - 1] + "…"
        self.fingerprint = hash(text)
        """Tells a retry of this command from another command with the same id."""
        self.is_terminal = len(outputs) == 1
        self.watchers: list[Watcher] = []
        self._reader_offsets = [0] * len(outputs)
        """How far `reader` has read in each output."""
        self._pipes: list[int | None] = [None] * len(outputs)

        self.pid = 0
        self.stdin: int | None = None
        self.stdin_size = 0
        """How many bytes of input have been written to the command."""
        self.stdin_lock = threading.Lock()
        self.started_at = time.time()
        self.ended_at: float | None = None
        self.timer = Timer()
        self.exit_code: int | None = None
        self.signal: int | None = None
        self.timed_out = False
        self.display = b""
        """A Python cell's values, figures and error, as JSON."""
        self.cgroup_counts = (0, 0)
        """What `Cgroup.counts` returned as the command started."""
        self.notices: list[str] = []
        self.network: dict[str, dict[str, object]] = {}
        """The command's connections that wait or were refused, by host:port."""

    @property
    def running(self) -> bool:
        return self.exit_code is None

    @property
    def memory(self) -> int:
        """The bytes of output that are kept."""
        return len(self.display) + sum(output.memory for output in self.outputs)

    def forget_output(self) -> None:
        self.display = b""
        for output in self.outputs:
            output.forget()

    def on_timeout(self) -> None:
        self.send_signal(signal.SIGKILL)

    def send_signal(self, number: int) -> None:
        """Signal all that the command started, even after its first process has ended."""
        if number == signal.SIGKILL and self.running:
            with suppress(ProcessLookupError):
                os.killpg(self.pid, number)
        families.signal_all(self.mark, number)

    def status(self) -> dict[str, object]:
        """Return the command's state, as the daemon reads it."""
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
        """Start reading these pipes, one for each output."""
        self._pipes[:] = pipes
        for fd in pipes:
            os.set_blocking(fd, False)
        self.pace_output()

    def _offsets_to_wait_for(self) -> list[int] | None:
        """Return the offsets that the output must not run far ahead of, or None if it may."""
        if self.is_terminal:  # The quickest viewer sets the pace.
            return max((w.offsets for w in self.watchers if w.offsets), default=None)
        if not self.reader:
            return None
        own = [watcher for watcher in self.watchers if watcher.is_owner]
        if reading := [watcher.offsets for watcher in own if watcher.offsets]:
            self._reader_offsets = reading[0]
        elif own:  # One who only waits for the end must not wait on output that nobody will read.
            return None
        return self._reader_offsets

    def pace_output(self) -> None:
        """Pause each pipe whose reader has fallen so far behind as to lose output; resume the rest.

        Call this whenever the watchers or their offsets have changed.
        """
        offsets = self._offsets_to_wait_for()
        for index, (fd, output) in enumerate(zip(self._pipes, self.outputs, strict=True)):
            if fd is None:
                continue
            if offsets and output.size - offsets[index] > output.tail // 4:
                self._loop.remove_reader(fd)
            else:
                self._loop.add_reader(fd, partial(self._on_readable, index))

    def _on_readable(self, index: int) -> None:
        with lock:
            if self._read(index):
                self.pace_output()
                self._wake_watchers(readers_only=True)

    def _read(self, index: int) -> int:
        """Read once from a pipe into its output, and return how many bytes came."""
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
        elif len(data) == _DEFAULT_PIPE_SIZE:  # The pipe was full, so a larger one is faster.
            with suppress(OSError):
                fcntl.fcntl(fd, fcntl.F_SETPIPE_SZ, _READ_SIZE)
        self.outputs[index].append(data)
        return len(data)

    def insert_output(self, text: str) -> None:
        """Add text of our own to a running command's stderr, or to its terminal."""
        if self.running:
            self.outputs[-1].append(text.encode())
            self._wake_watchers(readers_only=True)

    def finish(self, exit_code: int) -> None:
        """Take in the last output of the first process, which has ended, and record the end.

        Children that it left may go on writing. What they write is discarded.
        """
        for index, fd in enumerate(self._pipes):
            if fd is None:
                continue
            # All that the ended process wrote lies within this many bytes.
            left = _READ_SIZE if self.is_terminal else fcntl.fcntl(fd, fcntl.F_GETPIPE_SZ)
            while left > 0 and (size := self._read(index)):
                left -= size
            if self._pipes[index] is not None:
                self._pipes[index] = None
                if self.is_terminal:
                    _close(self._loop, fd)
                else:
                    self._loop.add_reader(fd, partial(_discard, self._loop, fd))
        self.close_stdin()
        self.ended_at = time.time()
        self.exit_code = exit_code
        self.timer.deadline = None
        self._wake_watchers(readers_only=False)

    def close_stdin(self) -> None:
        if self.stdin is not None:
            os.close(self.stdin)
            self.stdin = None

    def _wake_watchers(self, readers_only: bool) -> None:
        for watcher in self.watchers:
            if watcher.offsets or not readers_only:
                os.eventfd_write(watcher.wakeup, 1)


def _close(loop: EpollLoop, fd: int) -> None:
    loop.remove_reader(fd)
    os.close(fd)


def _discard(loop: EpollLoop, fd: int) -> None:
    """Read and drop what an ended command's children still write, and close the pipe at its end."""
    with lock, suppress(BlockingIOError):
        if not os.read(fd, _READ_SIZE):
            _close(loop, fd)
