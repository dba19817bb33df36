"""The daemon's calls about commands, Python cells and terminals."""

from __future__ import annotations

import os
import select
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ...protocol.frames import DISPLAY, MAX_PAYLOAD, STDERR, STDOUT
from ..checkpoints.stillness import Stillness
from ..commands.command import Command, Watcher, lock
from ..commands.interpreter import Interpreter
from ..commands.spawn import resize_terminal
from ..commands.supervisor import Supervisor
from ..link.connection import Connection, Hangup, Refused

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

SCROLLBACK = 256 * 1024
"""How many bytes of a terminal's earlier output a new viewer gets."""


@contextmanager
def _watching(command: Command, offsets: list[int] | None, caller: str) -> Iterator[Watcher]:
    """Watch a command within the block. With `offsets`, the call reads output from there on."""
    watcher = Watcher(offsets, is_owner=caller == command.reader)
    with lock:
        command.watchers.append(watcher)
        command.pace_output()
    try:
        yield watcher
    finally:
        with lock:
            command.watchers.remove(watcher)
            command.pace_output()
        os.close(watcher.wakeup)


def _wait(connection: Connection, fd: int, events: int, milliseconds: int | None = None) -> None:
    """Wait for `events` on `fd`, or for the time to pass. Raise Hangup if the daemon hangs up."""
    poll = select.poll()
    poll.register(fd, events)
    poll.register(connection.sock, select.POLLRDHUP)
    if any(ready != fd for ready, _ in poll.poll(milliseconds)):
        raise Hangup


def _wait_for_wakeup(connection: Connection, watcher: Watcher) -> None:
    _wait(connection, watcher.wakeup, select.POLLIN)
    os.eventfd_read(watcher.wakeup)


def _send_output(connection: Connection, command: Command, offsets: list[int]) -> bool:
    """Send the next piece of each stream and advance `offsets`. Return whether there was any.

    Where output was not kept, an event says at which offset the stream goes on.
    """
    progressed = False
    for index, output in enumerate(command.outputs):
        with lock:
            start, data = output.read(offsets[index])
        if start > offsets[index]:
            connection.send_json({"stream": ("stdout", "stderr")[index], "offset": start})
        if data:
            connection.send((STDOUT, STDERR)[index], data)
            progressed = True
        with lock:
            offsets[index] = start + len(data)
            command.pace_output()
    return progressed


def _follow(connection: Connection, command: Command, watcher: Watcher) -> object:
    """Send a command's output as it comes, and return its status once it has ended."""
    assert watcher.offsets
    while True:
        ended = not command.running
        if _send_output(connection, command, watcher.offsets):
            continue
        if ended:
            return command.status()
        connection.flush()
        _wait_for_wakeup(connection, watcher)


def _result(connection: Connection, command: Command, caller: str) -> object:
    """Wait for a command to end, send its kept output and its display, and return its status."""
    with _watching(command, None, caller) as watcher:
        while command.running:
            _wait_for_wakeup(connection, watcher)
        offsets = [0, 0]
        while _send_output(connection, command, offsets):
            pass
        display = command.display
    for start in range(0, len(display), MAX_PAYLOAD):
        connection.send(DISPLAY, display[start : start + MAX_PAYLOAD])
    return command.status()


class CommandCalls:
    """The calls that start, follow and control commands. Most answer with the command's status.

    `caller` names who is asking: a command pauses for the caller that is its `reader`.
    """

    def __init__(self, supervisor: Supervisor, python: Interpreter, stillness: Stillness) -> None:
        self._supervisor, self._python, self._stillness = supervisor, python, stillness

    def _start(
        self, connection: Connection, stdin_open: bool, stdin_path: str | None, **request: Any
    ) -> Command:
        """Start a command, whose input stays open, is the file at `stdin_path`, or is the data.

        That file is the daemon's temporary one, so it is deleted.
        """
        data = b"".join(connection.data())
        stdin = stdin_path or data
        try:
            with self._stillness.changing():
                return self._supervisor.start(stdin=None if stdin_open else stdin, **request)
        finally:
            if stdin_path:
                with suppress(OSError):
                    os.unlink(stdin_path)

    def _start_cell(self, **request: Any) -> Command:
        with self._stillness.changing():
            return self._python.start(**request)

    def start(self, connection: Connection, **request: Any) -> object:
        """Start a command without waiting for it."""
        return self._start(connection, **request).status()

    def run(self, connection: Connection, caller: str, **request: Any) -> object:
        """Start a command, wait for it to end, and send its output."""
        return _result(connection, self._start(connection, **request), caller)

    def start_cell(self, _: Connection, **request: Any) -> object:
        """Queue a Python cell without waiting for it."""
        return self._start_cell(**request).status()

    def run_cell(self, connection: Connection, caller: str, **request: Any) -> object:
        """Queue a Python cell, wait for it to end, and send its output and its display."""
        return _result(connection, self._start_cell(**request), caller)

    def result(self, connection: Connection, id: str, caller: str) -> object:
        """Wait for a command or a cell to end, and send its output and its display."""
        return _result(connection, self._supervisor.get(id), caller)

    def output(self, connection: Connection, id: str, offsets: list[int], caller: str) -> object:
        """Send a command's output as it comes, from these offsets in stdout and stderr.

        The first event is sent at once, and tells the daemon that the call is attached.
        """
        command = self._supervisor.get(id)
        if any(offset > o.size for offset, o in zip(offsets, command.outputs, strict=True)):
            raise Refused("invalid", f"An offset lies past the output of command {id!r}.")
        with _watching(command, offsets, caller) as watcher:
            connection.send_json({"stream": "stdout", "offset": offsets[0]})
            return _follow(connection, command, watcher)

    def status(self, _: Connection, id: str) -> object:
        return self._supervisor.get(id).status()

    def statuses(self, connection: Connection, terminals: bool) -> None:
        """Send the status of every command or, with `terminals`, of every terminal."""
        with lock:
            commands = self._supervisor.commands.values()
            found = [c.status() for c in commands if c.is_terminal == terminals]
        for status in found:
            connection.send_json(status)

    def send_signal(self, _: Connection, id: str, name: str) -> object:
        command = self._supervisor.get(id)
        with lock:
            command.send_signal(signal.Signals[name])
        return command.status()

    def feed(self, connection: Connection, id: str, offset: int | None, close: bool) -> object:
        """Write the call's data to a command's input and, with `close`, end the input.

        With an offset, bytes that the command already has are skipped, so a retry is safe.
        """
        command = self._supervisor.get(id)
        with command.stdin_lock:
            position = command.stdin_size if offset is None else offset
            if position > command.stdin_size:
                raise Refused("invalid", f"Only {command.stdin_size} bytes of input have come.")
            for data in connection.data():
                _write_input(connection, command, memoryview(data)[command.stdin_size - position :])
                position += len(data)
            if close:
                with lock:
                    command.close_stdin()
        return command.status()

    def terminal(self, connection: Connection, **request: Any) -> object:
        """Open or rejoin a terminal, and send its recent output and then all that follows."""
        with self._stillness.changing():
            command = self._supervisor.terminal(**request)
        size = command.outputs[0].size
        start = max(0, size - SCROLLBACK)
        with _watching(command, [start], caller="") as watcher:
            connection.send_json({"scrollback": size - start})
            return _follow(connection, command, watcher)

    def resize(self, _: Connection, id: str, rows: int, cols: int, redraw: bool) -> None:
        """Set a terminal's size. With `redraw`, tell its program even if the size is the same."""
        with lock:
            if (master := self._supervisor.get(id).stdin) is not None:
                resize_terminal(master, rows, cols)
                if redraw:  # The kernel signals only a change of size.
                    with suppress(OSError):
                        os.killpg(os.tcgetpgrp(master), signal.SIGWINCH)


def _write_input(connection: Connection, command: Command, data: memoryview) -> None:
    """Write all of `data` to a command's input, waiting whenever its pipe is full."""
    while data:
        with lock:
            fd = command.stdin
            try:
                if fd is None:
                    raise BrokenPipeError
                written = os.write(fd, data)
            except BlockingIOError:
                written = 0
            except OSError:
                raise Refused("input-closed", f"Command {command.id!r} takes no input.") from None
            command.stdin_size += written
        if data := data[written:]:
            assert fd is not None
            _wait(connection, fd, select.POLLOUT, 200)  # The command may end and close `fd`.
