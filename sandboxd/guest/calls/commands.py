"""The daemon's calls about commands and terminals. Each runs on its connection's thread."""

from __future__ import annotations

import os
import select
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ...protocol.frames import DISPLAY, MAX_PAYLOAD, STDERR, STDOUT
from ..commands.command import Command, Watcher, lock
from ..commands.interpreter import Interpreter
from ..commands.spawn import resize_terminal
from ..commands.supervisor import Supervisor
from ..link.connection import Connection, Hangup, Refused
from ..system.stillness import Stillness

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

SCROLLBACK = 256 * 1024


@contextmanager
def _watching(command: Command, offsets: list[int] | None, caller: str) -> Iterator[Watcher]:
    watcher = Watcher(offsets, is_owner=caller == command.reader)
    with lock:
        command.watchers.append(watcher)
        command.regulate()
    try:
        yield watcher
    finally:
        with lock:
            command.watchers.remove(watcher)
            command.regulate()
        os.close(watcher.bell)


def _wait(connection: Connection, fd: int, events: int, milliseconds: int | None = None) -> None:
    poll = select.poll()
    poll.register(fd, events)
    poll.register(connection.sock, select.POLLRDHUP)
    if any(ready != fd for ready, _ in poll.poll(milliseconds)):
        raise Hangup


def _wait_for_bell(connection: Connection, watcher: Watcher) -> None:
    _wait(connection, watcher.bell, select.POLLIN)
    os.eventfd_read(watcher.bell)


def _send_output(connection: Connection, command: Command, offsets: list[int]) -> bool:
    """One piece of each stream. False once there is nothing more to send."""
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
            command.regulate()
    return progressed


def _follow(connection: Connection, command: Command, watcher: Watcher) -> object:
    assert watcher.offsets
    while True:
        ended = not command.running
        if _send_output(connection, command, watcher.offsets):
            continue
        if ended:
            return command.status()
        connection.flush()
        _wait_for_bell(connection, watcher)


def _result(connection: Connection, command: Command, watcher: Watcher) -> object:
    while command.running:
        _wait_for_bell(connection, watcher)
    offsets = [0, 0]
    while _send_output(connection, command, offsets):
        pass
    display = command.display
    for start in range(0, len(display), MAX_PAYLOAD):
        connection.send(DISPLAY, display[start : start + MAX_PAYLOAD])
    return command.status()


class CommandCalls:
    def __init__(self, supervisor: Supervisor, python: Interpreter, stillness: Stillness) -> None:
        self._supervisor, self._python, self._stillness = supervisor, python, stillness

    def _start(
        self, connection: Connection, stdin_open: bool, stdin_path: str | None, **request: Any
    ) -> Command:
        stdin = b"".join(connection.data())
        try:
            with self._stillness.changing():
                return self._supervisor.start(
                    stdin=None if stdin_open else stdin_path or stdin, **request
                )
        finally:
            if stdin_path:
                with suppress(OSError):
                    os.unlink(stdin_path)

    def _start_cell(self, **request: Any) -> Command:
        with self._stillness.changing():
            return self._python.start(**request)

    def start(self, connection: Connection, **request: Any) -> object:
        return self._start(connection, **request).status()

    def run(self, connection: Connection, caller: str, **request: Any) -> object:
        command = self._start(connection, **request)
        with _watching(command, None, caller) as watcher:
            return _result(connection, command, watcher)

    def start_cell(self, _: Connection, **request: Any) -> object:
        return self._start_cell(**request).status()

    def run_cell(self, connection: Connection, caller: str, **request: Any) -> object:
        return self.result(connection, self._start_cell(**request).id, caller)

    def result(self, connection: Connection, id: str, caller: str) -> object:
        command = self._supervisor.get(id)
        with _watching(command, None, caller) as watcher:
            return _result(connection, command, watcher)

    def output(self, connection: Connection, id: str, offsets: list[int], caller: str) -> object:
        command = self._supervisor.get(id)
        if any(offset > o.size for offset, o in zip(offsets, command.outputs, strict=True)):
            raise Refused("invalid", f"An offset lies past the output of command {id!r}.")
        with _watching(command, offsets, caller) as watcher:
            connection.send_json({"stream": "stdout", "offset": offsets[0]})  # "Attached."
            return _follow(connection, command, watcher)

    def status(self, _: Connection, id: str) -> object:
        return self._supervisor.get(id).status()

    def statuses(self, connection: Connection, terminals: bool) -> object:
        with lock:
            commands = self._supervisor.commands.values()
            found = [c.status() for c in commands if c.is_terminal == terminals]
        for status in found:
            connection.send_json(status)
        return {}

    def send_signal(self, _: Connection, id: str, name: str) -> object:
        command = self._supervisor.get(id)
        with lock:
            command.on_signal(signal.Signals[name])
        return command.status()

    def feed(self, connection: Connection, id: str, offset: int | None, close: bool) -> object:
        """With an offset, bytes that the command already has are skipped, so a retry is safe."""
        command = self._supervisor.get(id)
        with command.stdin_turn:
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
        with self._stillness.changing():
            command = self._supervisor.terminal(**request)
        size = command.outputs[0].size
        start = max(0, size - SCROLLBACK)
        with _watching(command, [start], caller="") as watcher:
            connection.send_json({"scrollback": size - start})
            return _follow(connection, command, watcher)

    def resize(self, _: Connection, id: str, rows: int, cols: int, redraw: bool) -> object:
        with lock:
            if (master := self._supervisor.get(id).stdin) is not None:
                resize_terminal(master, rows, cols)
                if redraw:  # The kernel signals only a change of size.
                    with suppress(OSError):
                        os.killpg(os.tcgetpgrp(master), signal.SIGWINCH)
        return {}


def _write_input(connection: Connection, command: Command, data: memoryview) -> None:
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
