"""The Unix socket on which one container's guest reaches the daemon."""

import asyncio
import os
import socket
from pathlib import Path

from sandboxd.protocol.layout import SOCKET_NAME
from sandboxd.runtime import Check, OnConnection

_SEND_BUFFER = 1 << 20
_PAUSE_SECONDS = 0.05


class Listener:
    """Listens in a directory that one container mounts, which proves who is connecting."""

    def __init__(self, directory: Path, on_connection: OnConnection, has_room: Check) -> None:
        self._on_connection, self._has_room = on_connection, has_room
        self._loop = asyncio.get_running_loop()
        self._socket = _bind(directory)
        self._resume()

    def _resume(self) -> None:
        if self._socket.fileno() >= 0:
            self._loop.add_reader(self._socket, self._accept)

    def _accept(self) -> None:
        try:
            if not self._has_room():
                raise ConnectionRefusedError
            connection, _ = self._socket.accept()
        except BlockingIOError:
            return
        except OSError:  # This sandbox has its share, or the daemon is out of descriptors.
            self._loop.remove_reader(self._socket)
            self._loop.call_later(_PAUSE_SECONDS, self._resume)
            return
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SEND_BUFFER)
        self._on_connection(connection)

    def close(self) -> None:
        if self._socket.fileno() >= 0:
            self._loop.remove_reader(self._socket)
            self._socket.close()


def _bind(directory: Path) -> socket.socket:
    """Make the socket. It is open to all users, as on the host the state directory is closed."""
    directory.mkdir(exist_ok=True)
    directory.chmod(0o755)
    (directory / SOCKET_NAME).unlink(missing_ok=True)
    listener = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
    fd = os.open(directory, os.O_PATH)
    try:
        listener.bind(f"/proc/self/fd/{fd}/{SOCKET_NAME}")  # An address holds only 107 bytes.
    finally:
        os.close(fd)
    (directory / SOCKET_NAME).chmod(0o666)
    listener.listen(4096)
    return listener
