"""Runs a command as if it were local: its input, output, signals and exit code pass through."""

import os
import signal
import sys
import threading
import time
from contextlib import suppress
from typing import Any

from sandboxd.client import Command, Sandbox
from sandboxd.errors import InputClosed, SandboxdError
from sandboxd.protocol.records import Blocked, Chunk, CommandInfo

from .printing import complain, tell

_TIMED_OUT = 124


def run(box: Sandbox, command: str | list[str], with_input: bool, **options: Any) -> int:
    """Run a command to its end, and return the code to exit with.

    Unless `with_input` is false, the command reads the standard input of this process. The
    options are those of `Sandbox.stream`.
    """
    with_input = with_input and not _input_is_empty()
    started = box.stream(command, stdin_open=with_input, **options)
    if with_input:
        signal.signal(signal.SIGTTIN, signal.SIG_IGN)  # See `_read_input`.
        threading.Thread(target=_forward_input, args=[started], daemon=True).start()
    forward_signals(started)
    threading.Thread(target=_report_waits, args=[started], daemon=True).start()
    try:
        return follow(started)
    except BrokenPipeError:
        started.kill()
        os._exit(128 + signal.SIGPIPE)


def _input_is_empty() -> bool:
    return sys.stdin is None or os.path.samestat(os.fstat(0), os.stat(os.devnull))


def _forward_input(command: Command) -> None:
    """Send standard input to the command. If that fails, kill the command.

    Otherwise it would take a part of its input for the whole.
    """
    offset = 0
    try:
        with suppress(InputClosed):
            while data := _read_input():
                command.send(data, offset=offset)
                offset += len(data)
            command.send(b"", offset=offset, close=True)
    except (SandboxdError, OSError) as error:
        complain(error)
        with suppress(SandboxdError):
            command.kill()


def _read_input() -> bytes:
    """Return the next piece of standard input, or b"" at its end.

    A background job that ignores SIGTTIN fails to read its terminal, which counts as the end.
    """
    try:
        return os.read(0, 1 << 20)
    except OSError:
        if os.isatty(0):
            return b""
        raise


def _report_waits(command: Command) -> None:
    """Say on stderr, once for each host, that the command waits for a person to allow it."""
    told: set[Blocked] = set()
    with suppress(SandboxdError):
        while True:
            time.sleep(1)
            for entry in set(command.info().network) - told:
                if entry.status == "waiting":
                    told.add(entry)
                    host = f"{entry.host}:{entry.port}"
                    tell(f"Waiting for a person to allow {host}. `sandboxd approve` answers it.")


def forward_signals(command: Command) -> None:
    """Pass the signals that would end this process on to the command.

    The third signal kills the command, and the fourth ends this process without waiting for it.
    """
    seen: list[int] = []

    def forward(number: int, _: object) -> None:
        seen.append(number)
        if len(seen) > 3:
            os._exit(128 + number)
        command.signal(signal.Signals(number).name if len(seen) < 3 else "KILL")

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT):
        if signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
            signal.signal(number, forward)


def follow(command: Command) -> int:
    """Print a command's output until it ends, and return the code to exit with."""
    for chunk in command:
        print_chunk(chunk)
    assert command.ended
    return report_end(command.ended)


def print_chunk(chunk: Chunk) -> None:
    if chunk.skipped:
        tell(f"{chunk.skipped} bytes of {chunk.stream} are no longer kept.")
    sink = getattr(sys, chunk.stream).buffer
    sink.write(chunk.data)
    sink.flush()


def report_end(ended: CommandInfo) -> int:
    """Print an ended command's notices and blocked hosts, and return the code to exit with."""
    assert ended.exit_code is not None
    for notice in [*ended.notices, *(entry.reason for entry in ended.network)]:
        tell(notice)
    if ended.timed_out:
        tell(f"The command timed out after {ended.duration:.1f} s.")
    return _TIMED_OUT if ended.timed_out else ended.exit_code
