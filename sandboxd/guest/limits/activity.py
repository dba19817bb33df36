"""Tells whether the sandbox's processes are working, so that the daemon knows when it may sleep."""

import math
import threading
import time

from ..system import processes
from ..system.cgroup import Cgroup

_SMOOTHING_SECONDS = 2
_WORKING_CPU, _WORKING_TRAFFIC = 0.05, 2000
"""A share of one core, and bytes in a second. Less than these is an idle server's housekeeping."""
_STARVED_CPU, _STARVED_SAMPLES = 0.002, 3
"""On a crowded host, a job may get only this share of a core. It counts as working if it waits for
a core at this many samples in a row."""


def _traffic() -> int:
    """Return the bytes that crossed the loopback device, as even outgoing connections do."""
    with open("/proc/net/dev") as table:
        return int(table.read().partition("lo:")[2].split()[0])


def _any_runnable() -> bool:
    """Return whether any thread has a core or is waiting for one."""
    return any(processes.RUNNABLE in processes.thread_states(pid) for pid in processes.pids())


class WorkMeter:
    """Moving averages of the use of CPU and network. The monitor takes the samples."""

    def __init__(self, cgroup: Cgroup) -> None:
        self.cgroup = cgroup
        self.has_processes = threading.Event()
        self.cpu = self._traffic = 0.0
        """Cores in use, and bytes in a second."""
        self._worked_at = self._known_until = 0.0
        self._totals = (0.0, 0.0, 0)
        self._starved_samples = 0

    def seconds_at_rest(self) -> float:
        """Return for how long no work has been seen.

        While processes run, this counts only up to the last sample that settled the question: on a
        crowded host the next may be long in coming.
        """
        end = self._known_until if self.has_processes.is_set() else time.monotonic()
        return end - self._worked_at

    def note_start(self) -> None:
        """Note that a process is about to start. That wakes the monitor."""
        if not self.has_processes.is_set():
            self._worked_at = self._known_until = time.monotonic()
            self.has_processes.set()

    def note_all_ended(self) -> None:
        self.cpu = self._traffic = self._worked_at = 0
        self.has_processes.clear()

    def _read_totals(self) -> tuple[float, float, int]:
        """Return the time, the CPU seconds of all but the guest, and the bytes of traffic."""
        return time.monotonic(), self.cgroup.cpu_seconds() - time.process_time(), _traffic()

    def begin_sampling(self) -> None:
        self._totals = self._read_totals()
        self._starved_samples = 0

    def sample(self) -> None:
        """Add what has been used since the last sample, and decide whether that is work."""
        before, self._totals = self._totals, self._read_totals()
        seconds, cpu, traffic = (new - old for new, old in zip(self._totals, before, strict=True))
        weight = 1 - math.exp(-seconds / _SMOOTHING_SECONDS)
        self.cpu += weight * (max(0, cpu) / seconds - self.cpu)
        self._traffic += weight * (traffic / seconds - self._traffic)
        working = self.cpu > _WORKING_CPU or self._traffic > _WORKING_TRAFFIC
        starved = not working and cpu / seconds > _STARVED_CPU and _any_runnable()
        self._starved_samples = self._starved_samples + 1 if starved else 0
        if working or self._starved_samples >= _STARVED_SAMPLES:
            self._worked_at = self._known_until = time.monotonic()
        elif not starved:
            self._known_until = time.monotonic()
