"""Which process is behind a connection to the guest's proxy."""

from __future__ import annotations

import os
from contextlib import suppress

from ..system import families


def inode(client_port: int) -> str | None:
    """Of the client's socket. None once the client has closed it, but not after a half-close."""
    for table in ("tcp", "tcp6"):
        with suppress(FileNotFoundError), open(f"/proc/net/{table}") as lines:
            for line in lines:
                fields = line.split()
                connected = fields[3] in ("01", "04", "05")  # ESTABLISHED, FIN_WAIT1 and 2
                if connected and fields[1].endswith(f":{client_port:04X}") and fields[9] != "0":
                    return fields[9]
    return None


def holders(inode: str) -> list[int]:
    """The process that has this socket or else, as it may be any, those closed to the guest."""
    closed = []
    for pid in sorted(families.processes(), reverse=True):
        try:
            for fd in os.listdir(f"/proc/{pid}/fd"):
                with suppress(FileNotFoundError):
                    if os.readlink(f"/proc/{pid}/fd/{fd}") == f"socket:[{inode}]":
                        return [pid]
        except PermissionError:
            closed.append(pid)
        except OSError:
            pass
    return closed


def command_line(pid: int) -> str:
    with suppress(OSError), open(f"/proc/{pid}/cmdline", errors="replace") as file:
        return file.read(200).replace("\0", " ").strip()
    return ""
