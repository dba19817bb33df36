"""`sandboxd forward`: a port on this machine that leads to a port in a sandbox."""

import json
import socket
import threading
from contextlib import suppress

import click
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import ClientConnection

from sandboxd.client import Client
from sandboxd.errors import SandboxdError, from_problem

from .arguments import PORT, SANDBOX
from .printing import complain
from .websocket import open_websocket


@click.command(params=[SANDBOX, PORT])
@click.option("--local", type=click.IntRange(0, 65535), help="The port here, if not PORT. 0: any.")
def forward(sandbox: str, port: int, local: int | None) -> None:
    """Make a sandbox's port reachable on this machine's loopback. Ctrl-C ends it."""
    client = Client()
    client.sandbox(sandbox).info()
    with socket.create_server(("127.0.0.1", port if local is None else local)) as listener:
        local = listener.getsockname()[1]
        print(f"127.0.0.1:{local} leads to port {port} of {sandbox}", flush=True)
        while True:
            arguments = [client, f"/v1/sandboxes/{sandbox}/ports/{port}", listener.accept()[0]]
            threading.Thread(target=_relay, args=arguments, daemon=True).start()


def _relay(client: Client, path: str, sock: socket.socket) -> None:
    """Carry one local connection, in both directions, over the daemon's WebSocket at `path`.

    An empty message ends one direction, and a text message from the daemon is an error.
    """
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    try:
        with sock, open_websocket(client, path) as daemon:
            sender = threading.Thread(target=_send_to_daemon, args=[sock, daemon], daemon=True)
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


def _send_to_daemon(sock: socket.socket, daemon: ClientConnection) -> None:
    with suppress(ConnectionClosed, OSError):
        while data := sock.recv(256 * 1024):
            daemon.send(data)
        daemon.send(b"")
