"""`sandboxd shell`: this terminal, joined to one in the sandbox."""

import json
import os
import signal
import sys
import termios
import threading
import tty
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from urllib.parse import urlencode

import click
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import ClientConnection

from sandboxd.client import Client
from sandboxd.errors import ConnectionLost, Invalid, from_problem
from sandboxd.protocol.records import check_id

from .arguments import ROOT, SANDBOX
from .printing import tell
from .websocket import open_websocket

_DETACH_KEY = b"\x1d"  # Ctrl-]
_RESET = b"\x1b[?1047l\x1b[?1000;1002;1003;1004;1006;2004;1l\x1b>\x1b[?25h\x1b[0m\r\n"
"""Turns off what a full-screen program may have left on: the alternate screen, mouse reports,
bracketed paste, application keys, a hidden cursor and colours."""


@click.command(params=[SANDBOX, ROOT])
@click.option("--name", default="main", show_default=True, help="One name is one shared terminal.")
def shell(sandbox: str, name: str, user: str | None) -> None:
    """Open a terminal in a sandbox, or join it again. Ctrl-] detaches."""
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise Invalid("`shell` needs a terminal. In a script, use `sandboxd exec SANDBOX -- bash`.")
    name = "root" if user == "root" and name == "main" else name
    with _connect(sandbox, name, user) as socket, _raw_terminal():
        detached = threading.Event()
        threading.Thread(target=_send_keys, args=[socket, detached], daemon=True).start()
        threading.Thread(target=_send_sizes, args=[socket], daemon=True).start()
        code = _show_output(socket)
    if code is not None:
        sys.exit(code)
    if not detached.is_set():
        raise ConnectionLost("The connection to the daemon broke. The shell is still there.")
    tell("Detached. The shell goes on; the same command joins it again.")


def _terminal_size() -> dict[str, int]:
    cols, rows = os.get_terminal_size()
    return {"rows": rows or 24, "cols": cols or 80}


def _connect(sandbox: str, name: str, user: str | None) -> ClientConnection:
    """Open the WebSocket of the sandbox's terminal called `name`."""
    # Threads inherit this mask, so SIGWINCH then reaches only the `sigwait` in `_send_sizes`.
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGWINCH])
    path = f"/v1/sandboxes/{check_id(sandbox)}/terminals/{check_id(name, 'terminal name')}"
    # The image has no terminfo for xterm-kitty and the like, and all of them speak xterm.
    term = os.environ["TERM"] if os.environ.get("TERM") in ("dumb", "linux") else "xterm-256color"
    query = urlencode({**_terminal_size(), "term": term, "user": user or "user"})
    return open_websocket(Client(), f"{path}?{query}")


@contextmanager
def _raw_terminal() -> Iterator[None]:
    """Put this terminal in raw mode, and restore it afterwards, even on SIGTERM."""
    before = termios.tcgetattr(0)
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    tty.setraw(0, termios.TCSADRAIN)
    try:
        yield
    finally:
        os.write(1, _RESET)
        termios.tcsetattr(0, termios.TCSADRAIN, before)


def _send_keys(socket: ClientConnection, detached: threading.Event) -> None:
    """Send what is typed, and close the socket at its end. Ctrl-] ends it and sets `detached`."""
    with suppress(ConnectionClosed, OSError):
        while not detached.is_set() and (typed := os.read(0, 65536)):
            keys, detach, _ = typed.partition(_DETACH_KEY)
            socket.send(keys)
            if detach:
                detached.set()
    socket.close()


def _send_sizes(socket: ClientConnection) -> None:
    """Send this terminal's size whenever it changes."""
    with suppress(ConnectionClosed):
        while signal.sigwait([signal.SIGWINCH]):
            socket.send(json.dumps(_terminal_size()))


def _show_output(socket: ClientConnection) -> int | None:
    """Print the shell's output. Return its exit code, or None if the connection ends first."""
    with suppress(ConnectionClosed):
        for message in socket:
            if isinstance(message, bytes):
                sys.stdout.buffer.write(message)
                sys.stdout.buffer.flush()
            elif (event := json.loads(message))["type"] == "exit":
                return int(event["exit_code"])
            elif event["type"] == "error":
                raise from_problem(event["problem"])
    return None
