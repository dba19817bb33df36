"""Serves the guest's requests, which come on stdin as a word and some descriptors."""

from __future__ import annotations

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
    for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        with suppress(Exception):  # A cell may have closed or replaced it.
            stream.flush()  # type: ignore[union-attr]
    _libc.fflush(None)


def _run(shell: Shell, exchange: int, outputs: list[int], nowhere: int) -> bytes:
    """The code comes in `exchange`, and what the cell displayed goes back in it."""
    pid = os.getpid()
    for number, fd in enumerate(outputs, 1):
        os.dup2(fd, number)
        os.close(fd)
    with open(exchange, "r+b", buffering=0) as file:
        display = shell.run(file.read().decode())
        _flush()
        if os.getpid() != pid:  # The cell forked, and this is the child.
            os._exit(0)
        text = json.dumps(display).encode()
        if len(text) > resource.getrlimit(resource.RLIMIT_FSIZE)[0]:  # The disk is full.
            text = json.dumps(display | {"outputs": [], "dropped": 1}).encode()
        file.truncate(file.seek(0))
        file.write(text)
    for number in (1, 2):
        os.dup2(nowhere, number)
    return b"1" if display["error"] else b"0"


def _extend_path() -> None:
    """The working directory, and where pip will install, between Python's modules and others'."""
    with suppress(OSError):  # Python would remember that it was missing.
        os.makedirs(site.getusersitepackages(), exist_ok=True)
    first = next(
        (n for n, path in enumerate(sys.path) if path.endswith("-packages")), len(sys.path)
    )
    sys.path[first:first] = ["", site.getusersitepackages()]


def main() -> None:
    signal.signal(signal.SIGINT, lambda *_: None)  # Only a cell can be interrupted.
    guest = socket.socket(fileno=os.dup(0))
    os.dup2(nowhere := os.open(os.devnull, os.O_RDWR), 0)
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    _libc.setvbuf(ctypes.c_void_p.in_dll(_libc, "stdout"), None, _LINE_BUFFERED, 0)
    shell = Shell.make()
    _extend_path()
    keeper = variables.Keeper(shell.user_ns)
    guest.send(json.dumps(keeper.load(SAVED_VARIABLES)).encode())
    while (message := socket.recv_fds(guest, 4096, 3))[0]:
        word, fds = message[:2]
        for fd in fds:
            os.set_inheritable(fd, False)
        if fds:
            guest.send(_run(shell, fds[0], fds[1:], nowhere))
        else:
            guest.send(json.dumps(keeper.save(*json.loads(word))).encode())
