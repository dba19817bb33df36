"""Makes `fallocate` ask the quota first, as it can take a whole disk between two measures.

A refused call fails as it does on a file system without it. The C library then writes the blocks
instead, which the quota can follow.
"""

import _thread
import ctypes
import errno
import fcntl
import os
import struct
from collections.abc import Callable
from contextlib import suppress

_MACHINES = {
    "x86_64": (317, {0xC000003E: (285, 16), 0x40000003: (324, 54)}),
    "aarch64": (277, {0xC00000B7: (47, 29), 0x40000028: (352, 54)}),
}
"""For each machine: the number of `seccomp`, and for each ABI those of `fallocate` and `ioctl`.

An ABI's key is its AUDIT_ARCH.
"""
_X32_BIT = 0x40000000
_IO_URING_SETUP = 425
"""This call is refused, because a ring allocates without a system call that a filter sees."""
_ALLOCATING_IOCTLS = [size << 16 | n for size in (0x4030, 0x402C) for n in (0x5828, 0x582A, 0x5839)]
"""FS_IOC_RESVSP, RESVSP64 and ZERO_RANGE, each as the 64-bit and the 32-bit ABI spell it."""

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
"""One BPF instruction: its code, how far to jump if true and if false, and its operand."""


def _if_equal(value: int, then: list[Instruction]) -> list[Instruction]:
    """Return instructions that run `then` only if the loaded word is `value`."""
    return [(_JUMP_IF, 0, len(then), value), *then]


def _return(action: int) -> list[Instruction]:
    return [(_RETURN, 0, 0, action)]


def _program(abis: dict[int, tuple[int, int]], on_fallocate: int) -> list[Instruction]:
    """Return the seccomp filter. `on_fallocate` is its verdict on a 64-bit `fallocate`."""
    program: list[Instruction] = [(_LOAD, 0, 0, _ABI_AT)]
    on_ioctl: list[Instruction] = [(_LOAD, 0, 0, _SECOND_ARGUMENT_AT)]
    for request in _ALLOCATING_IOCTLS:
        on_ioctl += _if_equal(request, _return(_UNSUPPORTED))
    for abi, (fallocate, ioctl) in abis.items():
        is_64_bits = abi & 0x80000000  # The other ABI splits a length over two arguments.
        checks: list[Instruction] = [(_LOAD, 0, 0, _NUMBER_AT), (_AND, 0, 0, _X32_BIT - 1)]
        checks += _if_equal(fallocate, _return(on_fallocate if is_64_bits else _UNSUPPORTED))
        checks += _if_equal(_IO_URING_SETUP, _return(_FAIL | errno.ENOSYS))
        checks += _if_equal(ioctl, on_ioctl)
        program += _if_equal(abi, checks + _return(_ALLOW))
    return program + _return(_ALLOW)


def _install(seccomp: int, program: list[Instruction], flags: int) -> int:
    """Install a filter. Return -1 on failure, or else the listener if `flags` ask for one."""
    code = ctypes.create_string_buffer(b"".join(struct.pack("=HBBI", *i) for i in program))
    header = struct.pack("HP", len(program), ctypes.addressof(code))
    return int(ctypes.CDLL(None).syscall(seccomp, _SET_FILTER, flags, header))


def guard(allows: Callable[[int], bool]) -> None:
    """Make `fallocate` ask `allows`, with its length, in this thread and all that it starts."""
    if not (machine := _MACHINES.get(os.uname().machine)):
        return
    seccomp, abis = machine
    if (listener := _install(seccomp, _program(abis, _ASK), _NEW_LISTENER)) >= 0:
        _thread.start_new_thread(_answer_requests, (listener, allows))
    else:  # This kernel cannot ask.
        _install(seccomp, _program(abis, _UNSUPPORTED), 0)


def _answer_requests(listener: int, allows: Callable[[int], bool]) -> None:
    """Allow or refuse each `fallocate` that the kernel reports on `listener`, for ever."""
    while True:
        with suppress(OSError):  # The caller has been interrupted or killed.
            fcntl.ioctl(listener, _RECEIVE, request := bytearray(_REQUEST.size))
            id, *_, mode, _offset, length, _, _ = _REQUEST.unpack(request)
            with suppress(OSError):  # Before Linux 5.5, a call cannot be let through.
                if mode & _FREES_BLOCKS or allows(length):
                    fcntl.ioctl(listener, _SEND, _RESPONSE.pack(id, 0, 0, _CONTINUE))
                    continue
            fcntl.ioctl(listener, _SEND, _RESPONSE.pack(id, 0, -errno.EOPNOTSUPP, 0))
