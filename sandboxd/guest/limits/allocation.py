"""Makes `fallocate` ask the quota first, as it can take a whole disk between two measures.

A refused call fails as it does on a file system without it. The C library then writes the blocks
instead, which the quota can follow.
"""

from __future__ import annotations

import _thread
import ctypes
import errno
import fcntl
import os
import struct
from collections.abc import Callable
from contextlib import suppress

# For each machine: the number of `seccomp`, and for each of its ABIs those of `fallocate` and
# `ioctl`. An ABI's key is its AUDIT_ARCH.
_MACHINES = {
    "x86_64": (317, {0xC000003E: (285, 16), 0x40000003: (324, 54)}),
    "aarch64": (277, {0xC00000B7: (47, 29), 0x40000028: (352, 54)}),
}
_X32_BIT = 0x40000000
_IO_URING_SETUP = 425  # A ring allocates without a system call that a filter could see.
# FS_IOC_RESVSP, RESVSP64 and ZERO_RANGE, each as the 64-bit and the 32-bit ABI spell it.
_ALLOCATING_IOCTLS = [size << 16 | n for size in (0x4030, 0x402C) for n in (0x5828, 0x582A, 0x5839)]

_LOAD, _AND, _JUMP_IF, _RETURN = 0x20, 0x54, 0x15, 0x06
_NUMBER_AT, _ABI_AT, _SECOND_ARGUMENT_AT = 0, 4, 24
_ALLOW, _ASK, _FAIL = 0x7FFF0000, 0x7FC00000, 0x00050000
_UNSUPPORTED = _FAIL | errno.EOPNOTSUPP
_SET_FILTER, _NEW_LISTENER, _CONTINUE = 1, 8, 1
_RECEIVE, _SEND = 0xC0502100, 0xC0182101
_REQUEST = struct.Struct("=QIIiIQ6Q")
_RESPONSE = struct.Struct("=QqiI")
_FREES_BLOCKS = 0x02 | 0x08  # FALLOC_FL_PUNCH_HOLE and FALLOC_FL_COLLAPSE_RANGE

Instruction = tuple[int, int, int, int]


def _when(value: int, then: list[Instruction]) -> list[Instruction]:
    return [(_JUMP_IF, 0, len(then), value), *then]


def _give(action: int) -> list[Instruction]:
    return [(_RETURN, 0, 0, action)]


def _program(abis: dict[int, tuple[int, int]], on_fallocate: int) -> list[Instruction]:
    program: list[Instruction] = [(_LOAD, 0, 0, _ABI_AT)]
    on_ioctl: list[Instruction] = [(_LOAD, 0, 0, _SECOND_ARGUMENT_AT)]
    for request in _ALLOCATING_IOCTLS:
        on_ioctl += _when(request, _give(_UNSUPPORTED))
    for abi, (fallocate, ioctl) in abis.items():
        is_64_bits = abi & 0x80000000  # The other ABI splits a length over two arguments.
        checks: list[Instruction] = [(_LOAD, 0, 0, _NUMBER_AT), (_AND, 0, 0, _X32_BIT - 1)]
        checks += _when(fallocate, _give(on_fallocate if is_64_bits else _UNSUPPORTED))
        checks += _when(_IO_URING_SETUP, _give(_FAIL | errno.ENOSYS))
        checks += _when(ioctl, on_ioctl)
        program += _when(abi, checks + _give(_ALLOW))
    return program + _give(_ALLOW)


def _install(seccomp: int, program: list[Instruction], flags: int) -> int:
    code = ctypes.create_string_buffer(b"".join(struct.pack("=HBBI", *i) for i in program))
    header = struct.pack("HP", len(program), ctypes.addressof(code))
    return int(ctypes.CDLL(None).syscall(seccomp, _SET_FILTER, flags, header))


def guard(allows: Callable[[int], bool]) -> None:
    """For the calling thread and all that it starts from now on. `allows` takes a length."""
    if not (machine := _MACHINES.get(os.uname().machine)):
        return
    seccomp, abis = machine
    if (listener := _install(seccomp, _program(abis, _ASK), _NEW_LISTENER)) >= 0:
        _thread.start_new_thread(_answer, (listener, allows))
    else:  # This kernel cannot ask.
        _install(seccomp, _program(abis, _UNSUPPORTED), 0)


def _answer(listener: int, allows: Callable[[int], bool]) -> None:
    while True:
        with suppress(OSError):  # The caller has been interrupted or killed.
            fcntl.ioctl(listener, _RECEIVE, request := bytearray(_REQUEST.size))
            id, *_, mode, _offset, length, _, _ = _REQUEST.unpack(request)
            with suppress(OSError):  # Before Linux 5.5, a call cannot be let through.
                if mode & _FREES_BLOCKS or allows(length):
                    fcntl.ioctl(listener, _SEND, _RESPONSE.pack(id, 0, 0, _CONTINUE))
                    continue
            fcntl.ioctl(listener, _SEND, _RESPONSE.pack(id, 0, -errno.EOPNOTSUPP, 0))
