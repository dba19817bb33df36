"""Dials the daemon, redials when it restarts, and serves its calls, one thread to a connection."""

import _thread
import errno
import json
import os
import socket
import sys
import time
from contextlib import suppress

from ...protocol.frames import CALL, CONTROL, DIAL, MESSAGE, json_frame
from ...protocol.layout import LINK_DIR, SOCKET_NAME
from ...transfer.relay import Callback
from .connection import Connection, Hangup, Refused, readable

_SEND_BUFFER = 1 << 20


class Dialer:
    """Opens connections to the daemon's socket for this sandbox."""

    def __init__(self) -> None:
        """Hide the socket, so that user code cannot pose as the guest. This needs root."""
        directory = os.open(LINK_DIR, os.O_PATH)
        os.chmod(os.path.dirname(LINK_DIR), 0o700)
        self._address = f"/proc/self/fd/{directory}/{SOCKET_NAME}"

    def dial(self, greeting: bytes, blocking: bool = True) -> socket.socket:
        """Connect and send `greeting`, whose first byte says what the connection is for."""
        flags = 0 if blocking else socket.SOCK_NONBLOCK
        sock = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | flags)
        try:
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SEND_BUFFER)
            sock.connect(self._address)
            sock.sendall(greeting)
        except OSError:
            sock.close()
            raise
        return sock


class CallServer:
    """Keeps the control connection open, and opens a call connection whenever the daemon asks."""

    def __init__(
        self, dialer: Dialer, groups: list[object], make_room: Callback, on_first_call: Callback
    ) -> None:
        """Each public method of each object in `groups` serves the call of the same name.

        `make_room` kills processes when the limit on them leaves no room for a thread.
        `on_first_call` runs before the first call is served.
        """
        self._dialer, self._make_room, self._on_first_call = dialer, make_room, on_first_call
        self._calls = {
            name: getattr(group, name)
            for group in groups
            for name in vars(type(group))
            if not name.startswith("_")
        }
        self._has_served = False

    def run(self, hello: object) -> None:
        """Stay connected for ever. `hello` is sent as JSON on each new control connection."""
        opening = CONTROL + json_frame(MESSAGE, hello)
        pause = 0.01
        while True:
            with suppress(OSError), self._dialer.dial(opening) as control:
                while requests := control.recv(256):
                    pause = 0.01
                    for request in requests:
                        self._start_worker(insist=request in DIAL)
            time.sleep(pause)
            pause = min(2 * pause, 0.5)

    def _start_worker(self, insist: bool) -> None:
        """Start a thread for one more call connection. With `insist`, make room if need be."""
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
        """Open a call connection, and serve its calls until one fails or the daemon closes it."""
        with suppress(Hangup, OSError), self._dialer.dial(CALL) as sock:
            connection = Connection(sock)
            try:
                while self._answer(connection):
                    pass
            finally:
                sock.shutdown(socket.SHUT_RDWR)

    def _answer(self, connection: Connection) -> bool:
        """Serve one call, and return whether the connection can take another.

        After a failure it cannot, because it may hold unread data.
        """
        request = json.loads(connection.receive()[1])
        reply: dict[str, object]
        try:
            if not self._has_served:
                self._on_first_call()
                self._has_served = True
            value = self._calls[request.pop("call")](connection, **request)
            reply = {"value": {} if value is None else value}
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
