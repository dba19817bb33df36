"""The limit on what a sandbox writes to disk.

No quota works on every file system under every engine. So the guest watches the free space, which
is cheap, and adds up its own files only when enough has gone that it could be over the limit.
"""

import errno
import os
import resource
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache

from ...protocol.layout import HOME, PROJECT
from ...transfer.disk import descriptor, failure
from ..system import privileges, processes

_BLOCK = 4096
"""The least that a file counts for, so that the number of empty files is bounded too."""
_HOST_RESERVE = 1 << 30
"""The bytes that no sandbox may take from the host's disk."""
_SLACK = 8 << 20
"""So many bytes may always be written between two measures, which keeps measures rare."""
_MARGIN = 64 << 20
"""A sandbox that passes its limit by more than this is far over it."""
_LARGEST_FILE_WHEN_OVER = 1 << 20
_ALLOCATING_SECONDS = 0.1
"""After this long, an allocation that was allowed shows in a measure."""
_MOUNTING = 60 * 10**9
"""Mount points are made up to this many nanoseconds before the guest starts."""
_LONG_PATH, _MAX_HOPS = 1000, 64
"""A directory with a path this long is opened under a short name, up to so many times over."""
_UNMEASURED = 1 << 40
"""What a directory counts for if it lies too deep to measure, so that none can hide."""


def _free() -> int:
    status = os.statvfs(HOME)
    return status.f_bavail * status.f_frsize


def _written_by_ended_processes() -> int:
    """Return the bytes that the guest's reaped descendants wrote. Linux counts in blocks of 512."""
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_oublock * 512


def room_on_host() -> int:
    """Return the bytes that are free on the host's disk, less its reserve. It may be negative."""
    return _free() - _HOST_RESERVE


class Quota:
    """Knows how much of its disk limit the sandbox uses, and decides what may be written."""

    def __init__(self, limit: int, first_start: int) -> None:
        """`limit` is in bytes. Files from before `first_start`, in nanoseconds, are the image's."""
        self.limit, self._first_start = limit, first_start
        self.used = 0
        self.problem: str | None = None
        """While writing is restricted, the reason, as the start of a sentence."""
        self.measured_at = 0.0
        self._is_new = time.time_ns() - first_start < 5e9
        """Whether the container has only just been made. An older one may be full already."""
        self._free, self._free_inodes = _free(), os.statvfs(HOME).f_favail
        self._consumed = 0
        """The bytes that may have been written since the last measure."""
        self._written_before_measure = 0
        """What `_written_by_ended_processes` returned when the last measure began."""
        self._allocated_at = 0.0
        self._refused_allocation = False
        self._is_lifted = False
        self._lock = threading.Lock()
        self._limit_files()

    @property
    def is_far_over(self) -> bool:
        return self.used > self.limit + _MARGIN

    def room(self) -> int:
        """Return how many bytes can surely still be written. Below zero, a measure is due."""
        with self._lock:
            status = os.statvfs(HOME)
            free, inodes = status.f_bavail * status.f_frsize, status.f_favail
            self._consumed += max(0, self._free - free, (self._free_inodes - inodes) * _BLOCK)
            self._free, self._free_inodes = free, inodes
            # The free space hides our writes if another sandbox deletes files at the same time.
            written = _written_by_ended_processes() - self._written_before_measure
            self._consumed = max(self._consumed, written)
            known = self.used if self.measured_at or self._is_new else self.limit
            room = min(self.limit - known, free + self._consumed - _HOST_RESERVE)
            return max(room, _SLACK) - self._consumed

    def room_for(self, most: int) -> int:
        """Return how many bytes, up to `most`, can be written without passing the limit."""
        if self.room() < most:
            self.measure()
            return max(0, min(most, self.limit - self.used, room_on_host()))
        return most

    def _refresh(self) -> None:
        """Measure if the sandbox may have gone over its limit, or come back under it."""
        if self.problem or self.room() < 0:
            self.measure()

    def allows_allocation(self, size: int) -> bool:
        """Return whether `fallocate` may take this many bytes, and if so count them as taken."""
        if size > self.room() or self.problem:
            time.sleep(max(0, self._allocated_at + _ALLOCATING_SECONDS - time.monotonic()))
            self.measure()
            if size > min(self.limit - self.used, room_on_host()):
                self._refused_allocation = True
                return False
        with self._lock:
            self._consumed += size
            self._allocated_at = time.monotonic()
        return True

    @contextmanager
    def lifted(self) -> Iterator[None]:
        """Within the block, allow large files even over the limit: a restore must always work."""
        with self._lock:
            self._is_lifted = True
            self._limit_files()
        try:
            yield
        finally:
            with self._lock:
                self._is_lifted = False
                self._limit_files()
            self._refresh()

    def may_start_writer(self) -> bool:
        """Return whether a new process may write files at all."""
        if self.problem:
            self.measure()
        return not self.is_far_over

    def notices_after(self, exit_code: int) -> list[str]:
        """Return the notices for a command that has ended. A full disk may be why it failed."""
        if self.problem or exit_code:
            self._refresh()
        limit = f"the disk limit of {self.limit >> 20} MiB"
        if self.is_far_over:
            return [f"{self.problem} by far, so new commands can only read and delete files."]
        if self.problem:
            return [f"{self.problem}, so no file can grow past 1 MiB. Delete some files."]
        if self._refused_allocation:
            self._refused_allocation = False
            return [f"`fallocate` was refused, as it would pass {limit} or fill the host's disk."]
        if exit_code == 128 + signal.SIGXFSZ:
            return [f"No file can be larger than {limit}."]
        return []

    def admit(self, path: str) -> None:
        """Raise EDQUOT if the guest itself may not write another piece of the file at `path`."""
        self._refresh()
        if self.problem:
            raise failure(errno.EDQUOT, path, self.problem)

    def measure(self) -> None:
        """Add up the sandbox's files, and restrict or allow writing as the sum requires."""
        with self._lock, privileges.reading_any_file():
            self._consumed = 0
            self._written_before_measure = _written_by_ended_processes()
            self._free = _free()
            seen: set[int] = set()
            used = _size_below(HOME, 0, seen) + _size_below("/", self._first_start, seen)
            used += _size_of_deleted(seen)
            if os.path.ismount(PROJECT):
                used += _size_below(PROJECT, 0, seen)
            before, problem = self.problem, None
            if used > self.limit:
                problem = f"The sandbox is over its disk limit of {self.limit >> 20} MiB"
            elif self._free < _HOST_RESERVE:
                problem = "The host's disk is nearly full"
            # Other threads read these without the lock, and must not see a partial sum.
            self.used, self.problem, self.measured_at = used, problem, time.monotonic()
            if problem != before:
                self._limit_files()

    def _limit_files(self) -> None:
        """Set the largest size of a file, for the guest and every process.

        That stops what is quicker than a measure: one huge allocation, or many short commands.
        """
        largest = _LARGEST_FILE_WHEN_OVER if self.problem and not self._is_lifted else self.limit
        for pid in (0, *processes.pids()):
            with suppress(OSError, ValueError):
                resource.prlimit(pid, resource.RLIMIT_FSIZE, (largest, self.limit))


def _disk_usage(status: os.stat_result, seen: set[int]) -> int:
    """Return the bytes that a file takes, or 0 if another of its names is already in `seen`."""
    if status.st_nlink != 1:
        if (key := hash((status.st_dev, status.st_ino))) in seen:
            return 0
        seen.add(key)
    return max(status.st_blocks * 512, _BLOCK)


@cache
def _root_is_overlay() -> bool:
    with open("/proc/mounts", "rb") as mounts:
        return any(line.split()[1:3] == [b"/", b"overlay"] for line in mounts)


def untouched_before(first_start: int) -> int:
    """Return a time such that a directory with an earlier ctime holds only the image's files.

    There is one because an overlay copies every directory above a changed file. Without an overlay,
    the result is 0.
    """
    return first_start - _MOUNTING if _root_is_overlay() else 0


def _size_below(root: str, since: int, seen: set[int], hops: int = 0) -> int:
    """Return the bytes of the files below `root`, on its device, with a ctime from `since` on."""
    untouched = untouched_before(since)
    device = os.stat(root).st_dev
    total = 0
    pending = [root]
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
                    total += _disk_usage(status, seen)
    return total


def _size_far_below(path: str, since: int, seen: set[int], hops: int) -> int:
    """Measure a deep directory through a short name, as the kernel takes no path past 4,096 bytes.

    `hops` counts how often that has been done on the way down.
    """
    if hops > _MAX_HOPS:
        return _UNMEASURED
    with suppress(OSError), descriptor(path, os.O_DIRECTORY | os.O_NOFOLLOW) as fd:
        return _size_below(f"/proc/self/fd/{fd}", since, seen, hops)
    return 0


def _size_of_deleted(seen: set[int]) -> int:
    """Return the bytes of the files that have been deleted but are still open."""
    total = 0
    for pid in processes.pids():
        with suppress(OSError), os.scandir(f"/proc/{pid}/fd") as entries:
            for entry in entries:
                with suppress(OSError):
                    name = os.readlink(entry.path)
                    if name.endswith(" (deleted)") and not name.startswith(("/memfd:", "/dev/")):
                        total += _disk_usage(os.stat(entry.path), seen)
    return total
