"""Runs Python cells in the kernel, one at a time. A cell is a command, with an id and output."""

from __future__ import annotations

import json
import os
import signal
import socket
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from io import FileIO

from ...protocol.layout import GUEST_DIR, MAX_DISPLAY
from ..system import families
from ..system.loop import EpollLoop
from .command import Command, lock
from .output import stdout_and_stderr
from .spawn import memory_file
from .supervisor import Supervisor

_ROOT = os.path.dirname(GUEST_DIR)
_SCRIPT = f"import sys; sys.path[0] = '{_ROOT}'; from guest.guest.kernel.main import main; main()"
"""Starts the kernel with our directory on `sys.path` in place of the working directory.

A file there could be named like one of the kernel's modules.
"""
_INTERRUPT_EVERY, _INTERRUPTS = 0.5, 6
_SAVE_SECONDS = 60


class _Kernel:
    """The process that runs `guest/kernel`, and the socket on which the guest talks to it."""

    def __init__(self, supervisor: Supervisor, on_exit: Callable[[int], None]) -> None:
        self.sock, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self.log = FileIO(memory_file(b""))
        """The kernel's output until the first cell, which explains a failed start."""
        with theirs:
            stdio = [theirs.fileno(), self.log.fileno(), self.log.fileno()]
            argv = ["python3", "-c", _SCRIPT]
            self.pid, self.mark = supervisor.start_helper(argv, stdio, on_exit)
        self.ready = False


class _Cell(Command):
    """A command that runs in the kernel, so the interpreter handles its timeout and its signals."""

    def __init__(
        self, interpreter: Interpreter, id: str, code: str, max_output: int, reader: str | None
    ) -> None:
        super().__init__(interpreter.loop, id, code, stdout_and_stderr(max_output), reader)
        self._interpreter = interpreter

    def on_timeout(self) -> None:
        self._interpreter.interrupt(self)

    def send_signal(self, number: int) -> None:
        self._interpreter.send_signal(self, number)


class Interpreter:
    """Queues cells for the kernel. It starts a kernel for the first cell, and after a crash."""

    def __init__(self, loop: EpollLoop, supervisor: Supervisor) -> None:
        self.loop, self._supervisor = loop, supervisor
        self._kernel: _Kernel | None = None
        self._queue: deque[tuple[Command, str, float | None]] = deque()
        """The cells that wait for their turn, each with its code and its timeout."""
        self._cell: Command | None = None
        self._cell_file = -1
        """The file in which the running cell's code went to the kernel and its display returns."""
        self._interrupts = 0
        self._notices: list[str] = []
        self._saving: threading.Event | None = None
        """While the kernel saves its variables, the event that `save` waits for."""
        self._left_out: list[str] = []

    @property
    def pid(self) -> int | None:
        return self._kernel.pid if self._kernel else None

    def start(
        self, *, id: str, code: str, timeout: float | None, max_output: int, reader: str | None
    ) -> Command:
        """Queue a cell, or return the one that already has this id."""
        with lock:
            if known := self._supervisor.find_or_make_room(id, code):
                return known
            if not self._kernel:
                self._kernel = _Kernel(self._supervisor, self._on_exit)
                self.loop.add_reader(self._kernel.sock.fileno(), self._on_message)
            cell = _Cell(self, id, code, max_output, reader)
            self._supervisor.prepare(cell)
            self._supervisor.register(cell)
            self._queue.append((cell, code, timeout))
            if self._kernel.ready:  # The timeout covers a wait in the queue, but not start-up.
                self._supervisor.start_timer(cell, timeout)
                self._run_next()
            return cell

    def _run_next(self) -> None:
        """Hand the next cell to the kernel, if one waits and the kernel is free."""
        if self._cell or self._saving or not self._queue or not self._kernel:
            return
        cell, code, _ = self._queue.popleft()
        self._cell = cell
        self._cell_file = memory_file(code.encode())
        self._interrupts = 0
        cell.notices += self.take_notices()
        (out, out_sink), (err, err_sink) = os.pipe(), os.pipe()
        cell.collect([out, err])
        with suppress(OSError):  # It has died, which `_on_exit` will hear.
            families.set_mark(self._kernel.pid, cell.mark)  # What the cell starts is its family.
            socket.send_fds(self._kernel.sock, [b"run"], [self._cell_file, out_sink, err_sink])
        os.close(out_sink)
        os.close(err_sink)

    def _on_message(self) -> None:
        """Handle the kernel's report that a cell, a save or its own start-up has ended."""
        with lock:
            if not (kernel := self._kernel):
                return
            try:
                message = kernel.sock.recv(65536, socket.MSG_DONTWAIT)
            except BlockingIOError:
                return
            except OSError:
                message = b""
            if not message:
                self.loop.remove_reader(kernel.sock.fileno())
                os.kill(kernel.pid, signal.SIGKILL)
            elif self._cell:
                with suppress(OSError):
                    families.set_mark(kernel.pid, kernel.mark)
                self._cell.display = os.pread(self._cell_file, MAX_DISPLAY, 0)
                self._finish(0 if message == b"0" else 1)
            elif self._saving:
                self._end_saving(_parse_notices(message))
            elif not kernel.ready:
                kernel.ready = True
                self._notices += _parse_notices(message)
                for cell, _, timeout in self._queue:
                    self._supervisor.start_timer(cell, timeout)
            self._run_next()

    def _finish(self, exit_code: int) -> None:
        """End the running cell. If it timed out, kill whatever it started."""
        cell, self._cell = self._cell, None
        assert cell
        os.close(self._cell_file)
        if cell.timed_out:
            families.kill(cell.mark)
        self._supervisor.finish(cell, exit_code)

    def interrupt(self, cell: Command) -> None:
        """Take the next step against a cell that is past its timeout.

        The running cell is interrupted several times before its kernel is killed. From the second
        time on, the processes that it started are killed. A waiting cell is dropped.
        """
        if cell is not self._cell or self._interrupts == _INTERRUPTS:
            self.send_signal(cell, signal.SIGKILL)
            return
        families.send(cell.mark, signal.SIGINT)
        if self._interrupts and self._kernel:
            families.send(cell.mark, signal.SIGKILL, skip={self._kernel.pid})
        self._interrupts += 1
        cell.timer.deadline = time.monotonic() + _INTERRUPT_EVERY

    def send_signal(self, cell: Command, number: int) -> None:
        """Signal a cell's family. A cell that still waits for its turn ends without running."""
        if cell is self._cell or not cell.running:
            families.signal_all(cell.mark, number)
        else:
            self._queue = deque(entry for entry in self._queue if entry[0] is not cell)
            cell.notices.append("The cell never ran: it was still waiting for the interpreter.")
            self._supervisor.finish(cell, 128 + number)

    def _on_exit(self, status: int) -> None:
        """Fail the running cell, all waiting cells and any save, as the kernel has ended."""
        kernel, self._kernel = self._kernel, None
        assert kernel
        self.loop.remove_reader(kernel.sock.fileno())
        kernel.sock.close()
        how = f"killed by signal {-status}" if status < 0 else f"exit code {status}"
        notice = f"The Python interpreter ended ({how}), so its variables are gone."
        if not kernel.ready:
            words = os.pread(kernel.log.fileno(), 65536, 0).decode(errors="replace").strip()
            notice = f"The Python interpreter did not start ({how}). {words[-300:]}"
        kernel.log.close()
        exit_code = 128 - status if status < 0 else status or 1
        if self._cell:
            self._cell.notices.append(f"{notice} The next cell gets a new one.")
            self._finish(exit_code)
        elif not self._queue:
            self._notices.append(notice)
        while self._queue:
            cell = self._queue.popleft()[0]
            cell.notices.append(f"{notice} This cell never ran.")
            self._supervisor.finish(cell, exit_code)
        self._end_saving([notice])

    def _end_saving(self, left_out: list[str]) -> None:
        if self._saving:
            self._left_out = left_out
            self._saving.set()
            self._saving = None

    def save(self, path: str, room: int) -> list[str] | None:
        """Have the kernel save its variables at `path`, in at most `room` bytes.

        Return notices about what was left out, or None if no kernel is running.
        """
        with lock:
            if not self._kernel:
                return None
            if self._cell or self._saving or not self._kernel.ready:
                return ["The Python variables could not be kept, because a cell was running."]
            saved = self._saving = threading.Event()
            with suppress(OSError):
                self._kernel.sock.send(json.dumps([path, room]).encode())
        if not saved.wait(_SAVE_SECONDS):
            return [f"The Python variables could not be saved within {_SAVE_SECONDS} s."]
        return self._left_out

    def take_notices(self) -> list[str]:
        """Return the notices that wait for the next cell, and forget them."""
        with lock:
            notices, self._notices = self._notices, []
            return notices


def _parse_notices(message: bytes) -> list[str]:
    """Return the notices in a message from the kernel. It may be anything: a cell can send one."""
    with suppress(ValueError, TypeError, RecursionError):
        return [str(sentence) for sentence in json.loads(message)][:4]
    return []
