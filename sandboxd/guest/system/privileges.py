"""Who the guest is, once it has given up root.

Its real and effective ids are the user's, so files are opened with the user's permissions and a
plain spawn yields a process without capabilities. Where the template allows root, the saved id
stays 0. The user cannot harm the guest: PID 1 ignores signals from its own namespace, and a
process that has changed ids cannot be traced.
"""

import ctypes
import os
import pwd
import struct
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from ...protocol.layout import HOME, PROJECT

UID = GID = 1000

_PR_SET_KEEPCAPS, _PR_CAPBSET_DROP = 8, 24
_CAPABILITY_VERSION_3 = 0x20080522
_CAP_DAC_OVERRIDE, _CAP_KILL, _CAP_SETPCAP, _CAP_NET_ADMIN = 1, 5, 8, 12
_libc = ctypes.CDLL(None, use_errno=True)


def _check(result: int) -> None:
    if result:
        raise OSError(ctypes.get_errno(), "cannot drop capabilities")


def prepare_user() -> None:
    """Add the account `user` to an image that lacks it, and give that user the volumes."""
    try:
        pwd.getpwuid(UID)
    except KeyError:
        with open("/etc/passwd", "a") as users, open("/etc/group", "a") as groups:
            users.write(f"user:x:{UID}:{GID}::{HOME}:/bin/bash\n")
            groups.write(f"user:x:{GID}:\n")
    for volume in filter(os.path.ismount, (HOME, PROJECT)):
        if os.stat(volume).st_uid != UID:
            os.chown(volume, UID, GID)


def _capabilities(new: tuple[int, int] | None = None) -> tuple[int, int]:
    """Return this thread's effective and permitted capabilities, after setting them to `new`."""
    header = ctypes.create_string_buffer(struct.pack("Ii", _CAPABILITY_VERSION_3, 0))
    sets = (ctypes.c_uint32 * 6)(*new or ())  # The inheritable set, and bits past 31, stay 0.
    _check((_libc.capset if new else _libc.capget)(header, sets))
    return sets[0], sets[1]


def become_user(allow_root: bool) -> None:
    """Give up root. With `allow_root`, keep the saved id and capabilities to run as root.

    Call this before any thread starts: capabilities belong to a thread, and new threads inherit
    them.
    """
    held = _capabilities()[1]
    kept = held & ~(1 << _CAP_SETPCAP | 1 << _CAP_NET_ADMIN) if allow_root else 0
    for capability in range(32):
        if (held & ~kept) >> capability & 1:
            _check(_libc.prctl(_PR_CAPBSET_DROP, capability, 0, 0, 0))
    _check(_libc.prctl(_PR_SET_KEEPCAPS, 1, 0, 0, 0))
    os.setgroups([])
    os.setresgid(GID, GID, 0 if allow_root else GID)
    os.setresuid(UID, UID, 0 if allow_root else UID)
    # CAP_KILL stays effective so that a timeout can end root's processes.
    _capabilities((kept & 1 << _CAP_KILL, kept | 1 << _CAP_DAC_OVERRIDE))


@contextmanager
def _using(capabilities: int) -> Iterator[None]:
    """Within the block, this thread has those of these capabilities that it is permitted."""
    effective, permitted = _capabilities()
    _capabilities((effective | capabilities & permitted, permitted))
    try:
        yield
    finally:
        _capabilities((effective, permitted))


def reading_any_file() -> AbstractContextManager[None]:
    """Let this thread ignore files' permissions, so that every file is measured and saved."""
    return _using(1 << _CAP_DAC_OVERRIDE)


def root_capabilities() -> AbstractContextManager[None]:
    """Give this thread every capability that the guest kept for root's commands."""
    return _using(~0)


def root_allowed() -> bool:
    """Return whether the sandbox's template allows commands to run as root."""
    return os.getresuid()[2] == 0


@contextmanager
def real_ids_of_root() -> Iterator[None]:
    """Within the block, make the guest's real ids root's, so that a new process can take them on.

    The effective ids stay the user's, so other threads gain no access to files.
    """
    os.setresgid(0, -1, -1)
    os.setresuid(0, -1, -1)
    try:
        yield
    finally:
        os.setresuid(UID, -1, -1)
        os.setresgid(GID, -1, -1)
