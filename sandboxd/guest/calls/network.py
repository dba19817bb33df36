"""The daemon's calls about connections that it holds or refuses, so that commands can tell."""

from __future__ import annotations

from collections.abc import Callable

from ..commands.command import Command, lock
from ..commands.supervisor import Supervisor
from ..link.connection import Connection
from ..network import sockets
from ..system import families

_MAX_LISTED = 20


class NetworkCalls:
    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self._held: dict[int, list[Command]] = {}

    def calls(self) -> list[Callable[..., object]]:
        return [self.blocked, self.released, self.connected]

    def blocked(self, _: Connection, client_port: int, entry: dict[str, object]) -> object:
        """A connection waits or is refused. The answer is the command that made it."""
        inode = sockets.inode(client_port)
        pids = sockets.holders(inode) if inode else []
        with lock:
            commands = self._supervisor.with_marks({families.mark_of(pid) for pid in pids})
            commands = commands or self._held.get(client_port, [])
            self.release(client_port)
            for command in commands:
                _note(command, entry)
            if entry["status"] == "waiting":
                self._held[client_port] = commands
                for command in commands:
                    command.timer.pause()
        if commands and not commands[0].is_terminal:
            return commands[0].label
        return sockets.command_line(pids[0]) if pids else ""

    def released(self, _: Connection, client_port: int, allowed: str | None) -> object:
        """A connection waits no longer. The answer is whether its client is still there."""
        with lock:
            for command in self._held.get(client_port, []):
                command.network.pop(allowed or "", None)
            self.release(client_port)
        return self.connected(_, client_port)

    def connected(self, _: Connection, client_port: int) -> object:
        return sockets.inode(client_port) is not None

    def release(self, client_port: int) -> None:
        if client_port in self._held:
            with lock:
                for command in self._held.pop(client_port, []):
                    command.timer.resume()
                self._supervisor.set_alarm()


def _note(command: Command, entry: dict[str, object]) -> None:
    target = f"{entry['host']}:{entry['port']}"
    if command.is_terminal:
        if len(command.network) >= _MAX_LISTED:
            command.network.clear()
        if command.network.get(target) != entry or not command.timer.paused:
            command.interject(f"\r\nsandboxd: {entry['reason']}\r\n")
    if target in command.network or len(command.network) < _MAX_LISTED:
        command.network[target] = entry
