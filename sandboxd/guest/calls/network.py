"""The daemon's calls about the network: outgoing connections that it holds up, and ports."""

import socket
import threading

from ...protocol.layout import PROXY_PORT
from ...transfer.relay import Relay
from ..commands.command import Command, lock
from ..commands.supervisor import Supervisor
from ..link.connection import Connection, Hangup, Refused
from ..network import redirect, sockets
from ..system import families, processes
from ..system.loop import EpollLoop

_MAX_LISTED = 20


class NetworkCalls:
    """The calls about the sandbox's outgoing connections, and the one that connects to its ports.

    An outgoing connection is known by `client_port`, the port of its end in the sandbox.
    """

    def __init__(self, loop: EpollLoop, supervisor: Supervisor) -> None:
        self._loop, self._supervisor = loop, supervisor

    def blocked(self, _: Connection, client_port: int, entry: dict[str, object]) -> str:
        """Note that a connection waits or was refused, and answer with the command that made it.

        `entry` goes into that command's result. Its timeout is paused while the connection waits.
        """
        inode = sockets.inode(client_port)
        pids = sockets.holders(inode) if inode else []
        with lock:
            were_waiting = self._supervisor.resume_timeouts(client_port)
            marks = {families.mark_of(pid) for pid in pids}
            commands = self._supervisor.with_marks(marks) or were_waiting
            for command in commands:
                _note(command, entry)
            if entry["status"] == "waiting":
                self._supervisor.pause_timeouts(client_port, commands)
        if commands and not commands[0].is_terminal:
            return commands[0].label
        return processes.command_line(pids[0]) if pids else ""

    def released(self, connection: Connection, client_port: int, allowed: str | None) -> bool:
        """Note that a connection waits no longer, and answer whether its client is still there.

        If it was let through, `allowed` is its host:port, which is taken out of the result.
        """
        with lock:
            for command in self._supervisor.resume_timeouts(client_port):
                command.network.pop(allowed or "", None)
        return self.connected(connection, client_port)

    def connected(self, _: Connection, client_port: int) -> bool:
        """Answer whether a connection's client still has it open."""
        return sockets.inode(client_port) is not None

    def connect(self, connection: Connection, port: int) -> None:
        """Connect to a port in the sandbox. After one frame, relay plain bytes to the end."""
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


def _note(command: Command, entry: dict[str, object]) -> None:
    """List a blocked connection in a command's result and, in a terminal, print its reason."""
    target = f"{entry['host']}:{entry['port']}"
    if command.is_terminal:
        if len(command.network) >= _MAX_LISTED:
            command.network.clear()
        if command.network.get(target) != entry or not command.timer.paused:
            command.insert_output(f"\r\nsandboxd: {entry['reason']}\r\n")
    if target in command.network or len(command.network) < _MAX_LISTED:
        command.network[target] = entry
