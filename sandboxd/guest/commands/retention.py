"""Bounds how many finished commands are remembered, and how much of their output."""

from collections import deque

from .command import Command

MAX_FINISHED = 1000
MAX_FINISHED_OUTPUT = 64 << 20


class Retention:
    """Drops the oldest finished commands from `commands`, the supervisor's table."""

    def __init__(self, commands: dict[str, Command]) -> None:
        self._commands = commands
        self._finished: deque[Command] = deque()
        self._keeping_output: deque[Command] = deque()
        self._kept_bytes = 0

    def add(self, command: Command) -> None:
        """Remember a command that has just finished, and forget older ones to make room."""
        self._finished.append(command)
        if len(self._finished) > MAX_FINISHED:
            oldest = self._finished.popleft()
            if self._commands.get(oldest.id) is oldest:
                del self._commands[oldest.id]
        self._keep_output(command)

    def _keep_output(self, command: Command) -> None:
        """Keep this command's output. Over budget, drop the oldest that nobody is reading."""
        if size := command.memory:
            self._kept_bytes += size
            self._keeping_output.append(command)
        kept = self._keeping_output
        for _ in range(len(kept) - 1):
            if self._kept_bytes <= MAX_FINISHED_OUTPUT and len(kept) <= MAX_FINISHED:
                break
            oldest = kept.popleft()
            if oldest.watchers:
                kept.append(oldest)
                continue
            self._kept_bytes -= oldest.memory
            oldest.forget_output()
