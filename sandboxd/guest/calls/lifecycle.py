"""The daemon's calls about the sandbox as a whole: its use of resources, deep sleep and ports."""

from __future__ import annotations

import os
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from ...protocol.layout import PROXY_PORT, SAVED_VARIABLES
from ...transfer.relay import Relay
from ..commands.interpreter import Interpreter
from ..commands.supervisor import Supervisor
from ..limits.monitor import Monitor
from ..limits.quota import Quota
from ..link.connection import Connection, Hangup, Refused, readable
from ..network import redirect, sockets
from ..system import families
from ..system.cgroup import Cgroup
from ..system.loop import Loop

_FRESH_SECONDS = 10
_MOST_SAVED, _SPARE = 3 << 30, 1 << 20


class LifeCalls:
    def __init__(
        self,
        loop: Loop,
        supervisor: Supervisor,
        python: Interpreter,
        monitor: Monitor,
        quota: Quota,
        owner_note: int,
    ) -> None:
        self._owner_note, self._owner = owner_note, ""
        self._loop, self._supervisor, self._python = loop, supervisor, python
        self._monitor, self._quota, self._cgroup = monitor, quota, Cgroup()

    def calls(self) -> list[Callable[..., object]]:
        return [self.announce, self.usage, self.save_variables, self.hibernate, self.connect]

    def announce(self, _: Connection, notices: list[str]) -> object:
        for notice in notices:
            self._supervisor.announce(notice)
        return {}

    def usage(self, _: Connection, disk: bool, owner: str) -> object:
        if owner != self._owner:
            with suppress(OSError):  # The disk is full.
                os.ftruncate(self._owner_note, os.pwrite(self._owner_note, owner.encode(), 0))
                self._owner = owner
        now, quota = time.monotonic(), self._quota
        if disk and (not quota.measured_at or now - quota.measured_at > _FRESH_SECONDS):
            quota.measure()
        return {
            "memory": self._cgroup.memory(),
            "cpu": self._monitor.cpu,
            "disk": quota.used if quota.measured_at else None,
            "since_command": self._supervisor.idle_seconds(),
            "since_work": self._monitor.seconds_at_rest(),
        }

    def _save(self, path: str) -> list[str] | None:
        """Within the disk limit, as passing it would harm the sandbox's other processes."""
        if not self._python.pid:
            return None
        return self._python.save(path, max(0, self._quota.room_for(_MOST_SAVED) - _SPARE))

    def save_variables(self, _: Connection, path: str) -> object:
        """Where they are, for a copy of the sandbox, and what is left out."""
        left_out = self._save(path)
        path = SAVED_VARIABLES if left_out is None else path
        return {"path": path if os.path.exists(path) else None, "notices": left_out or []}

    def hibernate(self, connection: Connection, cause: str) -> object:
        """Save the variables and end all processes. `cause` begins a sentence: "Deep sleep".

        The answer is what the next result must say.
        """
        notices = self._supervisor.take_notices() + self._python.take_notices()
        notices += self._save(SAVED_VARIABLES) or []
        others = (pid for pid in families.processes() if pid != self._python.pid)
        lines = list(dict.fromkeys(filter(None, map(sockets.command_line, others))))
        if lines:
            named = ", ".join(f"`{readable(line[:80])}`" for line in lines[:10])
            more = f" and {len(lines) - 10} more" * (len(lines) > 10)
            notices.append(f"{cause} ended these processes and their sockets: {named}{more}.")
        self._supervisor.end_all(f"{cause} ended this command.")
        self._python.take_notices()  # That it has ended is no loss.
        self.announce(connection, notices)  # They hold even if the container runs on.
        return notices

    def connect(self, connection: Connection, port: int) -> object:
        """From the first frame on, the connection is one to this port."""
        try:
            if port in (PROXY_PORT, redirect.PORT):
                raise ConnectionRefusedError
            server = socket.create_connection(("localhost", port), timeout=10)
        except OSError:
            raise Refused("conflict", f"Nothing in the sandbox listens on port {port}.") from None
        with server:
            connection.send_json({})
            connection.flush()
            server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            for sock in (server, connection.sock):
                sock.setblocking(False)
            ended = threading.Event()
            Relay(self._loop, connection.sock, server, ended.set).start()
            ended.wait()
        raise Hangup
