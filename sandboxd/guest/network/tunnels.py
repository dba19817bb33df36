"""The sandbox's end of the proxy. It only carries bytes: the daemon decides."""

import socket
from collections.abc import Callable
from functools import partial

from ...protocol.frames import ROUTE, TUNNEL
from ...protocol.layout import PROXY_PORT
from ...transfer.relay import Relay
from ..link.link import Dialer
from ..system.loop import EpollLoop
from . import redirect


def serve(
    loop: EpollLoop, dialer: Dialer, caught: redirect.Redirect, on_close: Callable[[int], object]
) -> None:
    """Listen on the proxy's port and the redirect's, and join each client to the daemon.

    `on_close` is called with a client's own port when its connection has ended.
    """

    def accept(listener: socket.socket, is_redirected: bool) -> None:
        try:
            client, (_, client_port) = listener.accept()
        except OSError:
            return
        client.setblocking(False)
        try:
            name, port = caught.destination(client) if is_redirected else (b"", 0)
            greeting = TUNNEL + ROUTE.pack(client_port, port, len(name)) + name
            daemon = dialer.dial(greeting, blocking=False)
        except OSError:
            client.close()
            return

        def close() -> None:
            client.close()
            daemon.close()
            on_close(client_port)

        Relay(loop, client, daemon, close).start()

    for port in (PROXY_PORT, redirect.PORT):
        listener = socket.create_server(("127.0.0.1", port), backlog=1024)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        listener.setblocking(False)
        loop.add_reader(listener.fileno(), partial(accept, listener, port == redirect.PORT))
