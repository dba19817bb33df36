"""Starts a sealed process: one that Landlock lets read and delete files, but not write any.

This is for a sandbox that is far over its disk limit. Each short command could otherwise add a
little before it is stopped, without end.
"""

import ctypes
import os
import struct
from collections.abc import Callable

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_BENEATH = 1
_WRITE_FILE = 1 << 1
_MAKE_ANYTHING = 0x1FC0


def _seal_this_thread() -> None:
    """Forbid this thread to write outside /dev. On a kernel without Landlock, do nothing."""
    call = ctypes.CDLL(None).syscall
    rights = _WRITE_FILE | _MAKE_ANYTHING
    if (ruleset := call(_CREATE_RULESET, struct.pack("=Q", rights), 8, 0)) < 0:
        return
    devices = os.open("/dev", os.O_PATH)
    call(_ADD_RULE, ruleset, _BENEATH, struct.pack("=Qi", rights, devices), 0)
    call(_RESTRICT_SELF, ruleset, 0)
    os.close(devices)
    os.close(ruleset)


def sealed(spawn: Callable[[], int]) -> int:
    """Return the result of `spawn`, called on a thread of its own because a seal is permanent."""
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(1, initializer=_seal_this_thread) as thread:
        return thread.submit(spawn).result()
