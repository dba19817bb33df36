"""Watches, while any process runs, whether the sandbox is working and whether it has room."""

from __future__ import annotations

import math
import os
import signal
import threading
import time
from collections import Counter
from contextlib import nullcontext, suppress

from ..commands.command import lock
from ..commands.supervisor import Supervisor
from ..link.connection import Refused
from ..system import families
from ..system.cgroup import Cgroup
from ..system.stillness import Stillness
from .quota import Quota

_TICK, _SMOOTHING = 0.2, 2
_FASTEST_WRITE = 4 << 30  # Bytes in a second. The nearer the disk limit, the more often we look.
_SHORTEST_LOOK = 0.005
_WRITING = 1 << 20
# Less than these is an idle server's housekeeping: a share of one core, and bytes in a second.
_WORKING_CPU, _WORKING_TRAFFIC = 0.05, 2000
# On a crowded host a job gets less than that share, but it wants a core at tick after tick.
_STARVED_CPU, _STARVED_TICKS = 0.002, 3


def _traffic() -> int:
    """All connections, also those that leave, cross the loopback device."""
    with open("/proc/net/dev") as table:
        return int(table.read().partition("lo:")[2].split()[0])


def _runnable() -> bool:
    """Whether any thread has a core or is waiting for one."""
    for pid in families.processes():
        with suppress(OSError):
            for task in os.listdir(f"/proc/{pid}/task"):
                with open(f"/proc/{pid}/task/{task}/stat", "rb", buffering=0) as status:
                    if status.read(512).rpartition(b") ")[2].startswith(b"R"):
                        return True
    return False


def _written() -> Counter[int]:
    """By family. A process's count takes in that of the children which it has reaped."""
    counts: Counter[int] = Counter()
    for pid in families.processes():
        mark = families.mark_of(pid)
        counts[mark] += 0
        with suppress(OSError, IndexError), open(f"/proc/{pid}/io") as table:
            counts[mark] += int(table.read().partition("\nwrite_bytes:")[2].split()[0])
    return counts


class Monitor:
    def __init__(self, supervisor: Supervisor, stillness: Stillness, quota: Quota) -> None:
        self._supervisor, self._quota, self._cgroup = supervisor, quota, Cgroup()
        self._stillness, self._written = stillness, 0
        self._started = threading.Event()
        supervisor.on_start, supervisor.on_finish = self._on_start, self._on_finish
        self.cpu = self._traffic = 0.0
        self._worked_at = self._looked_at = 0.0

    def seconds_at_rest(self) -> float:
        """As far as has been seen: on a crowded host a look may be long in coming."""
        return (self._looked_at if self._started.is_set() else time.monotonic()) - self._worked_at

    def _on_start(self) -> bool:
        if not self._started.is_set():
            self._worked_at = self._looked_at = time.monotonic()
            self._started.set()
        if self._quota.problem:
            self._quota.measure()
        return not self._quota.is_far_over

    def _on_finish(self, exit_code: int) -> list[str]:
        """The notices for its result. A full disk may be why it failed."""
        quota = self._quota
        if quota.problem:
            quota.measure()
        elif exit_code:
            quota.check()
        if quota.is_far_over:
            return [f"{quota.problem} by far, so new commands can only read and delete files."]
        if quota.problem:
            return [f"{quota.problem}, so no file can grow past 1 MiB. Delete some files."]
        if quota.refused_allocations:
            quota.refused_allocations = 0
            limit = f"the disk limit of {quota.limit >> 20} MiB"
            return [f"`fallocate` was refused, as it would pass {limit} or fill the host's disk."]
        too_large = f"No file can be larger than the disk limit of {quota.limit >> 20} MiB."
        return [too_large] * (exit_code == 128 + signal.SIGXFSZ)

    def _counts(self) -> tuple[float, float, int]:
        return time.monotonic(), self._cgroup.cpu_seconds() - time.process_time(), _traffic()

    def run(self) -> None:
        while self._started.wait():
            with suppress(OSError, Refused):  # Such as having no descriptor to spare just now.
                self._watch()

    def _watch(self) -> None:
        time.sleep(_TICK / 10)  # The command that woke us goes first.
        counts, wanting = self._counts(), 0
        while True:
            self._guard_disk(until=time.monotonic() + _TICK)
            before, counts = counts, self._counts()
            seconds, cpu, traffic = (new - old for new, old in zip(counts, before, strict=True))
            weight = 1 - math.exp(-seconds / _SMOOTHING)
            self.cpu += weight * (max(0, cpu) / seconds - self.cpu)
            self._traffic += weight * (traffic / seconds - self._traffic)
            with lock:
                if not any(families.processes()):
                    self.cpu = self._traffic = self._worked_at = 0
                    self._started.clear()
                    return
            working = self.cpu > _WORKING_CPU or self._traffic > _WORKING_TRAFFIC
            starved = not working and cpu / seconds > _STARVED_CPU and _runnable()
            wanting = wanting + 1 if starved else 0
            if working or wanting >= _STARVED_TICKS:
                self._worked_at = self._looked_at = time.monotonic()
            elif not wanting:
                self._looked_at = time.monotonic()

    def _guard_disk(self, until: float) -> None:
        quota, is_ours = self._quota, True
        while (left := until - time.monotonic()) > 0:
            soonest = max(quota.room() / _FASTEST_WRITE, _SHORTEST_LOOK)
            time.sleep(min(left, soonest) if is_ours else left)
            if quota.room() < 0:
                used = quota.used
                self._measure()
                is_ours = quota.used > used  # Or else a neighbour is filling the host's disk.
                if quota.problem and is_ours:
                    self._stop_writer()

    def _measure(self) -> None:
        """That takes long in a large tree, so a sandbox that is writing waits for it."""
        before, self._written = self._written, sum(_written().values())
        is_writing = abs(self._written - before) > _WRITING
        with self._stillness.processes_held() if is_writing else nullcontext():
            self._quota.measure()

    def _stop_writer(self) -> None:
        """Going over has made large writes fail. Whoever still grows the files is killed."""
        before, used = _written(), self._quota.used
        time.sleep(_TICK / 10)
        written = _written()
        self._measure()
        cause = f"{self._quota.problem} ({used >> 20} MiB are in use)"
        if self._quota.is_far_over and self._quota.used > used:
            self._supervisor.end_all(notice := f"{cause}, so all processes were killed.")
            self._supervisor.announce(notice)
        elif self._quota.problem and written and self._quota.used > used:
            # Where nobody is seen to write, as with root's processes, the newest is to blame.
            mark = max(written, key=lambda mark: (written[mark] - before[mark], mark))
            self._supervisor.end_family(mark, cause)
