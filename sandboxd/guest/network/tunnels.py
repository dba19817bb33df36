"""The sandbox's end of the proxy. It only carries bytes: the daemon decides."""

from __future__ import annotations

import socket
from collections.abc import Callable

from ...protocol.frames import ROUTE, TUNNEL
from ...protocol.layout import PROXY_PORT
from ...transfer.relay import Relay
from ..link.link import Link
from ..system.loop import Loop
from . import redirect

Destination = Callable[[socket.socket], tuple[bytes, int]]


class Tunnels:
    def __init__(
        self, loop: Loop, link: Link, caught: Destination, on_close: Callable[[int], None]
    ) -> None:
        self._loop, self._link, self._on_close = loop, link, on_close
        self._listen(PROXY_PORT, lambda _: (b"", 0))
        self._listen(redirect.PORT, caught)

    def _listen(self, port: int, destination: Destination) -> None:
        listener = socket.create_server(("127.0.0.1", port), backlog=1024)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        listener.setblocking(False)
        self._loop.add_reader(listener.fileno(), lambda: self._accept(listener, destination))

    def _accept(self, listener: socket.socket, destination: Destination) -> None:
        try:
            client, (_, client_port) = listener.accept()
        except OSError:
            return
        client.setblocking(False)
        try:
            name, port = destination(client)
            greeting = TUNNEL + ROUTE.pack(client_port, port, len(name)) + name
            daemon = self._link.dial(greeting, blocking=False)
        except OSError:
            client.close()
            return

        def close() -> None:
            client.close()
            daemon.close()
            self._on_close(client_port)

        Relay(self._loop, client, daemon, close).start()
