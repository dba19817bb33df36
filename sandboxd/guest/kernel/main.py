"""Serves the guest's requests, which come on a socket that the kernel gets as its stdin.

A message with three descriptors runs a cell: they are the file with its code, its stdout and its
stderr. Any other is the JSON `[path, room]`, and saves the variables. The kernel answers each, and
sends one message at its start, with the notices from loading saved variables.
"""

import ctypes
import json
import os
import resource
import signal
import site
import socket
import sys
from contextlib import suppress

from ...protocol.layout import SAVED_VARIABLES
from . import variables
from .shell import Shell

_libc = ctypes.CDLL(None)
_LINE_BUFFERED = 1


def _flush() -> None:
    """Flush Python's buffers of stdout and stderr, and those of the C library."""
    for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        with suppress(Exception):  # A cell may have closed or replaced it.
            stream.flush()  # type: ignore[union-attr]
    _libc.fflush(None)


def _run_cell(shell: Shell, cell_file: int, outputs: list[int], devnull: int) -> bytes:
    """Run the code in `cell_file`, and replace it there with what the cell displayed.

    `outputs` are the cell's stdout and stderr. Return b"1" if the cell raised, or else b"0".
    """
    pid = os.getpid()
    for number, fd in enumerate(outputs, 1):
        os.dup2(fd, number)
        os.close(fd)
    with open(cell_file, "r+b", buffering=0) as file:
        display = shell.run(file.read().decode())
        _flush()
        if os.getpid() != pid:  # The cell forked, and this is the child.
            os._exit(0)
        text = json.dumps(display).encode()
        if len(text) > resource.getrlimit(resource.RLIMIT_FSIZE)[0]:  # The disk is full.
            text = json.dumps(display | {"outputs": [], "dropped": 1}).encode()
        file.seek(0)
        file.truncate()
        file.write(text)
    for number in (1, 2):
        os.dup2(devnull, number)
    return b"1" if display["error"] else b"0"


def _extend_path() -> None:
    """Add the working directory and pip's user directory to `sys.path`.

    They come after the standard library, and before the installed packages.
    """
    with suppress(OSError):  # Python would remember that it was missing.
        os.makedirs(site.getusersitepackages(), exist_ok=True)
    installed = (n for n, path in enumerate(sys.path) if path.endswith("-packages"))
    first = next(installed, len(sys.path))
    sys.path[first:first] = ["", site.getusersitepackages()]


def main() -> None:
    signal.signal(signal.SIGINT, lambda *_: None)  # Only a cell can be interrupted.
    guest = socket.socket(fileno=os.dup(0))
    devnull = os.open(os.devnull, os.O_RDWR)
    os.dup2(devnull, 0)
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    _libc.setvbuf(ctypes.c_void_p.in_dll(_libc, "stdout"), None, _LINE_BUFFERED, 0)
    shell = Shell.make()
    _extend_path()
    saver = variables.VariableSaver(shell.user_ns)
    guest.send(json.dumps(saver.load(SAVED_VARIABLES)).encode())
    while (message := socket.recv_fds(guest, 4096, 3))[0]:
        text, fds = message[:2]
        for fd in fds:
            os.set_inheritable(fd, False)
        if fds:
            guest.send(_run_cell(shell, fds[0], fds[1:], devnull))
        else:
            guest.send(json.dumps(saver.save(*json.loads(text))).encode())
