"""Finds the process behind a connection to the guest's proxy."""

import os
from contextlib import suppress

from ..system import processes


def inode(client_port: int) -> str | None:
    """Return the inode of the client's socket, or None once it is closed. Half-closed is open."""
    for table in ("tcp", "tcp6"):
        with suppress(FileNotFoundError), open(f"/proc/net/{table}") as lines:
            for line in lines:
                fields = line.split()
                connected = fields[3] in ("01", "04", "05")  # ESTABLISHED, FIN_WAIT1 and 2
                if connected and fields[1].endswith(f":{client_port:04X}") and fields[9] != "0":
                    return fields[9]
    return None


def holders(inode: str) -> list[int]:
    """Return the ids of the processes that may hold this socket.

    That is the one that is seen to hold it, or else all whose descriptors the guest may not read.
    """
    unreadable = []
    for pid in sorted(processes.pids(), reverse=True):
        try:
            for fd in os.listdir(f"/proc/{pid}/fd"):
                with suppress(FileNotFoundError):
                    if os.readlink(f"/proc/{pid}/fd/{fd}") == f"socket:[{inode}]":
                        return [pid]
        except PermissionError:
            unreadable.append(pid)
        except OSError:
            pass
    return unreadable
