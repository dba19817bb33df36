"""The limit on what a sandbox writes to disk.

No quota works on every file system under every engine. So the guest watches the free space, which
is cheap, and adds up its own files only when enough has gone that it could be over the limit.
"""

from __future__ import annotations

import errno
import os
import resource
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache

from ...protocol.layout import HOME, PROJECT
from ...transfer.disk import failure
from ..system import families, privileges

_BLOCK = 4096  # What a file counts for at least, so that empty files are bounded too.
_HOST_RESERVE = 1 << 30
_SLACK = 8 << 20
_MARGIN = 64 << 20
_LARGEST_FILE_WHEN_OVER = 1 << 20
_ALLOCATING_SECONDS = 0.1  # By then, an allocation that was let through shows in a measure.
_MOUNTING = 60 * 10**9  # Mount points are made up to this long before the guest starts.
_LONG_PATH, _MAX_HOPS = 1000, 64
_UNMEASURED = 1 << 40  # What a directory counts for if it lies deeper still, so that none can hide.


def _free() -> int:
    status = os.statvfs(HOME)
    return status.f_bavail * status.f_frsize


def room_on_host() -> int:
    return _free() - _HOST_RESERVE


class Quota:
    def __init__(self, limit: int, born: int) -> None:
        """`born` is when the container first started: older files are the image's."""
        self.limit, self._born = limit, born
        self.used = 0
        self.problem: str | None = None
        self.measured_at = 0.0
        self._new = time.time_ns() - born < 5e9  # Or else it may be full already.
        self._free, self._free_inodes = _free(), os.statvfs(HOME).f_favail
        self._gone = 0  # From the whole file system, since the last measure.
        self._allocated_at = 0.0
        self.refused_allocations = 0
        self._is_lifted = False
        self._lock = threading.Lock()
        self._limit_files()

    @property
    def is_far_over(self) -> bool:
        return self.used > self.limit + _MARGIN

    def room(self) -> int:
        """How much can surely still be written. Less than nothing means that a measure is due."""
        with self._lock:
            status = os.statvfs(HOME)
            free, inodes = status.f_bavail * status.f_frsize, status.f_favail
            self._gone += max(0, self._free - free, (self._free_inodes - inodes) * _BLOCK)
            self._free, self._free_inodes = free, inodes
            known = self.used if self.measured_at or self._new else self.limit
            room = min(self.limit - known, free + self._gone - _HOST_RESERVE)
            return max(room, _SLACK) - self._gone

    def room_for(self, most: int) -> int:
        """How much of this can be written without passing the limit."""
        if self.room() < most:
            self.measure()
            return max(0, min(most, self.limit - self.used, room_on_host()))
        return most

    def check(self) -> None:
        if self.room() < 0:
            self.measure()

    def allows_allocation(self, size: int) -> bool:
        if size > self.room() or self.problem:
            time.sleep(max(0, self._allocated_at + _ALLOCATING_SECONDS - time.monotonic()))
            self.measure()
            if size > min(self.limit - self.used, room_on_host()):
                self.refused_allocations += 1
                return False
        with self._lock:
            self._gone += size
            self._allocated_at = time.monotonic()
        return True

    @contextmanager
    def lifted(self) -> Iterator[None]:
        """For putting a checkpoint back, which must work even if the sandbox is over its limit."""
        with self._lock:
            self._is_lifted = True
            self._limit_files()
        try:
            yield
        finally:
            with self._lock:
                self._is_lifted = False
                self._limit_files()
            self.measure() if self.problem else self.check()

    def admit(self, path: str) -> None:
        """For the guest's own writes, piece by piece."""
        if self.problem:
            self.measure()
        self.check()
        if self.problem:
            raise failure(errno.EDQUOT, path, self.problem)

    def measure(self) -> None:
        with self._lock, privileges.reading_all():
            self._gone, self._free, seen = 0, _free(), set[int]()
            self.used = _size_below(HOME, 0, seen) + _size_below("/", self._born, seen)
            self.used += _size_of_deleted(seen)
            if os.path.ismount(PROJECT):
                self.used += _size_below(PROJECT, 0, seen)
            self.measured_at, before, self.problem = time.monotonic(), self.problem, None
            if self.used > self.limit:
                self.problem = f"The sandbox is over its disk limit of {self.limit >> 20} MiB"
            elif self._free < _HOST_RESERVE:
                self.problem = "The host's disk is nearly full"
            if self.problem != before:
                self._limit_files()

    def _limit_files(self) -> None:
        """For what is quicker than a measure: one huge allocation, or many short commands."""
        largest = _LARGEST_FILE_WHEN_OVER if self.problem and not self._is_lifted else self.limit
        for pid in (0, *families.processes()):
            with suppress(OSError, ValueError):
                resource.prlimit(pid, resource.RLIMIT_FSIZE, (largest, self.limit))


def _size(status: os.stat_result, seen: set[int]) -> int:
    if status.st_nlink != 1:
        if (key := hash((status.st_dev, status.st_ino))) in seen:
            return 0
        seen.add(key)
    return max(status.st_blocks * 512, _BLOCK)


@cache
def _root_is_overlay() -> bool:
    with open("/proc/mounts", "rb") as mounts:
        return any(line.split()[1:3] == [b"/", b"overlay"] for line in mounts)


def untouched_before(born: int) -> int:
    """A directory with an earlier ctime holds only the image's files.

    That is because an overlay copies every directory above a changed file.
    """
    return born - _MOUNTING if _root_is_overlay() else 0


def _size_below(root: str, since: int, seen: set[int], hops: int = 0) -> int:
    untouched = untouched_before(since)
    total, device, pending = 0, os.stat(root).st_dev, [root]
    while pending:
        with suppress(OSError), os.scandir(pending.pop()) as entries:
            for entry in entries:
                try:
                    status = entry.stat(follow_symlinks=False)
                except OSError:
                    continue
                if entry.is_dir(follow_symlinks=False):
                    elsewhere = status.st_dev != device or entry.path == HOME
                    if elsewhere or status.st_ctime_ns < untouched:
                        continue
                    if len(os.fsencode(entry.path)) < _LONG_PATH:
                        pending.append(entry.path)
                    else:
                        total += _size_far_below(entry.path, since, seen, hops + 1)
                if status.st_ctime_ns >= since:
                    total += _size(status, seen)
    return total


def _size_far_below(path: str, since: int, seen: set[int], hops: int) -> int:
    """The kernel takes no path past 4,096 bytes, so go on from a short name for the directory."""
    if hops > _MAX_HOPS:
        return _UNMEASURED
    with suppress(OSError):
        fd = os.open(path, os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            return _size_below(f"/proc/self/fd/{fd}", since, seen, hops)
        finally:
            os.close(fd)
    return 0


def _size_of_deleted(seen: set[int]) -> int:
    """Files that have no name but are still open."""
    total = 0
    for pid in families.processes():
        with suppress(OSError), os.scandir(f"/proc/{pid}/fd") as entries:
            for entry in entries:
                with suppress(OSError):
                    name = os.readlink(entry.path)
                    if name.endswith(" (deleted)") and not name.startswith(("/memfd:", "/dev/")):
                        total += _size(os.stat(entry.path), seen)
    return total
