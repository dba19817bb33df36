"""`sandboxd shell`: this terminal, joined to one in the sandbox."""

from __future__ import annotations

import json
import os
import signal
import sys
import termios
import threading
import tty
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Annotated
from urllib.parse import urlencode

import typer
from typer import Option

from sandboxd.client import Client
from sandboxd.errors import ConnectionLost, Invalid, from_problem
from sandboxd.protocol.records import check_id

from .arguments import Root, Thread
from .printing import tell
from .websocket import open_websocket

if TYPE_CHECKING:
    from websockets.sync.client import ClientConnection

app = typer.Typer()

_DETACH = b"\x1d"  # Ctrl-]
# What a full-screen program may have left on: the alternate screen, mouse reports, bracketed paste,
# application keys, a hidden cursor and colours.
_RESET = b"\x1b[?1047l\x1b[?1000;1002;1003;1004;1006;2004;1l\x1b>\x1b[?25h\x1b[0m\r\n"


@app.command()
def shell(
    thread: Thread,
    name: Annotated[str, Option(help="Who uses the same name shares the terminal.")] = "main",
    root: Root = False,
) -> None:
    """Open a terminal in a thread's sandbox, or join it again. Ctrl-] detaches."""
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise Invalid("`shell` needs a terminal. In a script, use `sandboxd exec THREAD -- bash`.")
    name = "root" if root and name == "main" else name
    with _connect(thread, name, root) as socket, _raw_terminal():
        detached = threading.Event()
        threading.Thread(target=_send_keys, args=[socket, detached], daemon=True).start()
        threading.Thread(target=_send_sizes, args=[socket], daemon=True).start()
        code = _show(socket)
    if code is not None:
        raise typer.Exit(code)
    if not detached.is_set():
        raise ConnectionLost("The connection to the daemon broke. The shell is still there.")
    tell("Detached. The shell goes on; the same command joins it again.")


def _size() -> dict[str, int]:
    cols, rows = os.get_terminal_size()
    return {"rows": rows or 24, "cols": cols or 80}


def _connect(thread: str, name: str, root: bool) -> ClientConnection:
    # Before any thread starts, so that only `_send_sizes` hears it.
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGWINCH])
    client = Client()
    path = f"/v1/sandboxes/{check_id(thread)}/terminals/{check_id(name, 'terminal name')}"
    # The image has no terminfo for xterm-kitty and the like, and all of them speak xterm.
    term = os.environ["TERM"] if os.environ.get("TERM") in ("dumb", "linux") else "xterm-256color"
    query = urlencode({**_size(), "term": term, "user": "root" if root else "user"})
    return open_websocket(client, f"{path}?{query}")


@contextmanager
def _raw_terminal() -> Iterator[None]:
    before = termios.tcgetattr(0)
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    tty.setraw(0, termios.TCSADRAIN)
    try:
        yield
    finally:
        os.write(1, _RESET)
        termios.tcsetattr(0, termios.TCSADRAIN, before)


def _send_keys(socket: ClientConnection, detached: threading.Event) -> None:
    from websockets.exceptions import ConnectionClosed

    with suppress(ConnectionClosed, OSError):
        while not detached.is_set() and (typed := os.read(0, 65536)):
            keys, detach, _ = typed.partition(_DETACH)
            socket.send(keys)
            if detach:
                detached.set()
    socket.close()


def _send_sizes(socket: ClientConnection) -> None:
    from websockets.exceptions import ConnectionClosed

    with suppress(ConnectionClosed):
        while signal.sigwait([signal.SIGWINCH]):
            socket.send(json.dumps(_size()))


def _show(socket: ClientConnection) -> int | None:
    """The shell's exit code, or None if it goes on."""
    from websockets.exceptions import ConnectionClosed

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
