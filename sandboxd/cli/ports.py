"""Commands that reach a server inside a sandbox."""

from __future__ import annotations

import json
import socket
import threading
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from sandboxd.client import Client
from sandboxd.errors import SandboxdError, from_problem

from .arguments import Json, Lasting, Thread
from .printing import complain, print_json
from .websocket import open_websocket

if TYPE_CHECKING:
    from websockets.sync.client import ClientConnection

app = typer.Typer()

Port = Annotated[int, Argument(min=1, max=65535, help="Inside the sandbox.")]


@app.command()
def preview(
    thread: Thread,
    port: Port,
    seconds: Lasting = None,
    revoke: Annotated[bool, Option("--revoke", help="End the port's links instead.")] = False,
    as_json: Json = False,
) -> None:
    """Print a link that opens a port in a browser. It lasts an hour by default."""
    box = Client().sandbox(thread)
    if revoke:
        box.revoke_previews(port)
        return
    link = box.preview(port, seconds=3600 if seconds is None else seconds)
    print_json(link) if as_json else print(link.url)


@app.command()
def forward(
    thread: Thread,
    port: Port,
    local: Annotated[
        int | None, Option(min=0, max=65535, help="0 picks one. [default: the same port]")
    ] = None,
) -> None:
    """Make a port of a sandbox reachable on this machine's loopback, until Ctrl-C."""
    client = Client()
    client.sandbox(thread).info()
    with socket.create_server(("127.0.0.1", port if local is None else local)) as listener:
        print(f"127.0.0.1:{listener.getsockname()[1]} leads to port {port} of {thread}", flush=True)
        while True:
            arguments = [client, f"/v1/sandboxes/{thread}/ports/{port}", listener.accept()[0]]
            threading.Thread(target=_carry, args=arguments, daemon=True).start()


def _carry(client: Client, target: str, sock: socket.socket) -> None:
    from websockets.exceptions import ConnectionClosed

    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    try:
        with sock, open_websocket(client, target) as daemon:
            sender = threading.Thread(target=_send, args=[sock, daemon], daemon=True)
            sender.start()
            try:
                with suppress(ConnectionClosed, OSError):
                    while data := daemon.recv():
                        if isinstance(data, str):
                            raise from_problem(json.loads(data)["problem"])
                        sock.sendall(data)
                    sock.shutdown(socket.SHUT_WR)
                    sender.join()
            finally:
                with suppress(OSError):
                    sock.shutdown(socket.SHUT_RDWR)
    except SandboxdError as error:
        complain(error)


def _send(sock: socket.socket, daemon: ClientConnection) -> None:
    from websockets.exceptions import ConnectionClosed

    with suppress(ConnectionClosed, OSError):
        while data := sock.recv(256 * 1024):
            daemon.send(data)
        daemon.send(b"")
