"""Dials the daemon, redials when it restarts, and serves its calls, one thread to a connection."""

from __future__ import annotations

import _thread
import errno
import os
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress

from ...protocol.frames import CALL, CONTROL, DIAL, MESSAGE, json_frame
from ...protocol.layout import LINK_DIR, SOCKET_NAME
from .connection import Connection, Hangup, Refused, readable

_SEND_BUFFER = 1 << 20


class Link:
    def __init__(self) -> None:
        """Call as root. It hides the socket, so that user code cannot pose as the guest."""
        directory = os.open(LINK_DIR, os.O_PATH)
        os.chmod(os.path.dirname(LINK_DIR), 0o700)
        self._address = f"/proc/self/fd/{directory}/{SOCKET_NAME}"

    def dial(self, greeting: bytes, blocking: bool = True) -> socket.socket:
        sock = socket.socket(
            socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK * (not blocking)
        )
        try:
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SEND_BUFFER)
            sock.connect(self._address)
            sock.sendall(greeting)
        except OSError:
            sock.close()
            raise
        return sock


class Server:
    def __init__(
        self,
        link: Link,
        calls: dict[str, Callable[..., object]],
        make_room: Callable[[], None],
        on_first_call: Callable[[], None],
    ) -> None:
        self._link, self._calls, self._make_room = link, calls, make_room
        self._on_first_call, self._has_served = on_first_call, False

    def run(self, hello: object) -> None:
        pause = 0.01
        while True:
            with (
                suppress(OSError),
                self._link.dial(CONTROL + json_frame(MESSAGE, hello)) as control,
            ):
                while requests := control.recv(256):
                    pause = 0.01
                    for request in requests:
                        self._start_worker(insist=request in DIAL)
            time.sleep(pause)
            pause = min(2 * pause, 0.5)

    def _start_worker(self, insist: bool) -> None:
        while True:
            try:
                _thread.start_new_thread(self._work, ())
                return
            except RuntimeError:  # Threads count against the limit on processes.
                if not insist:
                    return
                self._make_room()
                time.sleep(0.01)

    def _work(self) -> None:
        with suppress(Hangup, OSError), self._link.dial(CALL) as sock:
            connection = Connection(sock)
            try:
                while self._answer(connection):
                    pass
            finally:
                sock.shutdown(socket.SHUT_RDWR)

    def _answer(self, connection: Connection) -> bool:
        """After a failure the connection may hold unread data, so it is not used again."""
        request = connection.request()
        reply: dict[str, object]
        try:
            if not self._has_served:
                self._on_first_call()
                self._has_served = True
            reply = {"value": self._calls[request.pop("call")](connection, **request)}
        except Hangup:
            raise
        except Refused as refusal:
            reply = {"code": refusal.code, "detail": str(refusal)}
        except OSError as error:
            reply = {
                "errno": errno.errorcode.get(error.errno or errno.EIO, "EIO"),
                "detail": error.strerror or str(error),
                "path": readable(str(error.filename or request.get("path") or "")),
            }
        except RecursionError:  # The standard library makes and removes directories by recursion.
            detail = "Directories are nested too deeply for this call. Use a command"
            reply = {"errno": "ENAMETOOLONG", "detail": detail, "path": request.get("path", "")}
        except Exception as error:
            sys.excepthook(type(error), error, error.__traceback__)
            reply = {"code": "sandbox-failed", "detail": readable(f"The guest failed: {error!r}")}
        connection.send_json(reply, MESSAGE)
        connection.flush()
        return "value" in reply
