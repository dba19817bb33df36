"""Statements that must outlast a restart even while the disk is full, such as a revocation.

They wait in a file whose blocks were written beforehand, until the database has room for them.
"""

import json
import os
from pathlib import Path

from sandboxd.errors import DiskFull

_SIZE = 1 << 20


class UrgentStatements:
    """The file of waiting SQL statements: one JSON string on each line, then a zero byte."""

    def __init__(self, path: Path) -> None:
        self._fd = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        written = os.pread(self._fd, _SIZE, 0)
        lines = written.partition(b"\0")[0].split(b"\n")[:-1]  # A half-written line is dropped.
        self.statements: list[str] = [json.loads(line) for line in lines]
        self._end = sum(len(line) + 1 for line in lines)
        if len(written) < _SIZE:
            self._write(bytes(_SIZE - self._end), self._end)

    def _write(self, data: bytes, offset: int) -> None:
        os.pwrite(self._fd, data, offset)
        os.fdatasync(self._fd)

    def add(self, statement: str) -> None:
        """Append a statement, and return once it is on disk."""
        line = json.dumps(statement).encode() + b"\n"
        if self._end + len(line) >= _SIZE:
            raise DiskFull
        self._write(line + b"\0", self._end)
        self.statements.append(statement)
        self._end += len(line)

    def clear(self) -> None:
        self._write(b"\0", 0)
        self.statements, self._end = [], 0

    def close(self) -> None:
        os.close(self._fd)
