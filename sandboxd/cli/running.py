"""Runs a command as if it were local: with our input, output, signals and exit code."""

import os
import signal
import sys
import threading
import time
from contextlib import suppress

from sandboxd.client import Command, Sandbox
from sandboxd.client.sandbox import Options
from sandboxd.errors import InputClosed, SandboxdError
from sandboxd.protocol.records import Blocked, Chunk, CommandInfo

from .printing import complain, tell

_TIMED_OUT = 124
_HOW = "`sandboxd approve` answers it."
_READ_SIZE = 1 << 20


def command_of(words: list[str]) -> str | list[str]:
    return words[0] if len(words) == 1 else words


def run(box: Sandbox, command: str | list[str], options: Options, with_input: bool = True) -> int:
    """Returns the code to exit with."""
    with_input = with_input and not _input_is_empty()
    started = box.stream(command, stdin_open=with_input, **options)
    if with_input:
        signal.signal(signal.SIGTTIN, signal.SIG_IGN)  # In the background, input is at its end.
        threading.Thread(target=_forward_input, args=[started], daemon=True).start()
    forward_signals(started)
    threading.Thread(target=_tell_of_waits, args=[started], daemon=True).start()
    try:
        return follow(started)
    except BrokenPipeError:
        started.kill()
        os._exit(128 + signal.SIGPIPE)


def _input_is_empty() -> bool:
    return sys.stdin is None or os.path.samestat(os.fstat(0), os.stat(os.devnull))


def _forward_input(command: Command) -> None:
    offset = 0
    try:
        with suppress(InputClosed):
            while data := _read_input():
                command.send(data, offset=offset)
                offset += len(data)
            command.send(b"", offset=offset, close=True)
    except (SandboxdError, OSError) as error:  # Part of the input must not pass for the whole.
        complain(error)
        with suppress(SandboxdError):
            command.kill()


def _read_input() -> bytes:
    try:
        return os.read(0, _READ_SIZE)
    except OSError:
        if os.isatty(0):
            return b""
        raise


def _tell_of_waits(command: Command) -> None:
    told: set[Blocked] = set()
    with suppress(SandboxdError):
        while True:
            time.sleep(1)
            for entry in set(command.info().network) - told:
                if entry.status == "waiting":
                    told.add(entry)
                    tell(f"Waiting for a person to allow {entry.host}:{entry.port}. {_HOW}")


def forward_signals(command: Command) -> None:
    """A third signal kills the command, and a fourth ends us alone."""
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
    """Pass its output on, and return the code to exit with."""
    for chunk in command:
        pass_on(chunk)
    assert command.ended
    return conclude(command.ended)


def pass_on(chunk: Chunk) -> None:
    if chunk.skipped:
        tell(f"{chunk.skipped} bytes of {chunk.stream} are no longer kept.")
    sink = getattr(sys, chunk.stream).buffer
    sink.write(chunk.data)
    sink.flush()


def conclude(ended: CommandInfo) -> int:
    assert ended.exit_code is not None
    for notice in [*ended.notices, *(entry.reason for entry in ended.network)]:
        tell(notice)
    if ended.timed_out:
        tell(f"The command timed out after {ended.duration:.1f} s.")
    return _TIMED_OUT if ended.timed_out else ended.exit_code
