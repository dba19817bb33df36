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
from functools import partial

from ...protocol.layout import GUEST_DIR, MAX_DISPLAY
from ..system import families
from ..system.loop import Loop
from .command import Command, lock
from .spawn import memory_file
from .supervisor import Supervisor

_ROOT = os.path.dirname(GUEST_DIR)
# In place of the working directory, where a file could be named like one of the kernel's modules.
_KERNEL = f"import sys; sys.path[0] = '{_ROOT}'; from guest.guest.kernel.main import main; main()"
_INTERRUPT_EVERY, _INTERRUPTS = 0.5, 6
_SAVE_SECONDS = 60


class _Kernel:
    def __init__(self, supervisor: Supervisor, on_exit: Callable[[int], None]) -> None:
        self.sock, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self.log = memory_file(b"")  # Until the first cell, to explain a failed start.
        with theirs:
            self.pid, self.mark = supervisor.start_helper(
                ["python3", "-c", _KERNEL], [theirs.fileno(), self.log, self.log], on_exit
            )
        self.ready = False


class Interpreter:
    def __init__(self, loop: Loop, supervisor: Supervisor) -> None:
        self._loop, self._supervisor = loop, supervisor
        self._kernel: _Kernel | None = None
        self._queue: deque[tuple[Command, str, float | None]] = deque()
        self._cell: Command | None = None
        self._exchange = -1
        self._interrupts = 0
        self._notices: list[str] = []
        self._saving: threading.Event | None = None
        self._left_out: list[str] = []

    @property
    def pid(self) -> int | None:
        return self._kernel.pid if self._kernel else None

    def start(
        self, *, id: str, code: str, timeout: float | None, max_output: int, reader: str | None
    ) -> Command:
        """Or find the cell that has this id."""
        with lock:
            if known := self._supervisor.find(id, code):
                return known
            if not self._kernel:
                self._kernel = _Kernel(self._supervisor, self._on_exit)
                self._loop.add_reader(self._kernel.sock.fileno(), self._on_message)
            cell = self._supervisor.make(id, code, max_output, reader)
            cell.on_timeout = partial(self._on_timeout, cell)
            cell.on_signal = partial(self._on_signal, cell)
            self._supervisor.enter(cell)
            self._queue.append((cell, code, timeout))
            if self._kernel.ready:  # The timeout covers waiting for its turn, but not our start.
                self._supervisor.start_timer(cell, timeout)
                self._run_next()
            return cell

    def _run_next(self) -> None:
        if self._cell or self._saving or not self._queue or not self._kernel:
            return
        cell, code, _ = self._queue.popleft()
        self._cell, self._exchange, self._interrupts = cell, memory_file(code.encode()), 0
        cell.notices += self._notices
        self._notices.clear()
        (out, out_sink), (err, err_sink) = os.pipe(), os.pipe()
        cell.collect([out, err])
        with suppress(OSError):  # It has died, which `_on_exit` will hear.
            families.set_mark(self._kernel.pid, cell.mark)  # What the cell starts is its family.
            socket.send_fds(self._kernel.sock, [b"run"], [self._exchange, out_sink, err_sink])
        os.close(out_sink)
        os.close(err_sink)

    def _on_message(self) -> None:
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
                self._loop.remove_reader(kernel.sock.fileno())
                os.kill(kernel.pid, signal.SIGKILL)
            elif self._cell:
                with suppress(OSError):
                    families.set_mark(kernel.pid, kernel.mark)
                self._cell.display = os.pread(self._exchange, MAX_DISPLAY, 0)
                self._finish(int(message != b"0"))
            elif self._saving:
                self._end_saving(_sentences(message))
            elif not kernel.ready:
                kernel.ready = True
                self._notices += _sentences(message)
                for cell, _, timeout in self._queue:
                    self._supervisor.start_timer(cell, timeout)
            self._run_next()

    def _finish(self, exit_code: int) -> None:
        cell, self._cell = self._cell, None
        assert cell
        os.close(self._exchange)
        if cell.timed_out:
            families.kill(cell.mark)
        self._supervisor.finish(cell, exit_code)

    def _on_timeout(self, cell: Command) -> None:
        """Interrupt it, again and again, and in the end kill it."""
        if cell is not self._cell or self._interrupts == _INTERRUPTS:
            self._on_signal(cell, signal.SIGKILL)
            return
        families.send(cell.mark, signal.SIGINT)
        if self._interrupts and self._kernel:
            families.send(cell.mark, signal.SIGKILL, passed={self._kernel.pid})
        self._interrupts += 1
        cell.timer.deadline = time.monotonic() + _INTERRUPT_EVERY

    def _on_signal(self, cell: Command, number: int) -> None:
        if cell is self._cell or not cell.running:
            families.signal_all(cell.mark, number)
        else:
            self._queue = deque(entry for entry in self._queue if entry[0] is not cell)
            cell.notices.append("The cell never ran: it was still waiting for the interpreter.")
            self._supervisor.finish(cell, 128 + number)

    def _on_exit(self, status: int) -> None:
        kernel, self._kernel = self._kernel, None
        assert kernel
        self._loop.remove_reader(kernel.sock.fileno())
        kernel.sock.close()
        how = f"killed by signal {-status}" if status < 0 else f"exit code {status}"
        notice = f"The Python interpreter ended ({how}), so its variables are gone."
        if not kernel.ready:
            words = os.pread(kernel.log, 65536, 0).decode(errors="replace").strip()
            notice = f"The Python interpreter did not start ({how}). {words[-300:]}"
        os.close(kernel.log)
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
        """In `room` bytes. Returns what was left out, in words, or None without an interpreter."""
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
        with lock:
            notices, self._notices = self._notices, []
            return notices


def _sentences(message: bytes) -> list[str]:
    """A cell can write to the kernel's socket too."""
    with suppress(ValueError, TypeError, RecursionError):
        return [str(sentence) for sentence in json.loads(message)][:4]
    return []
