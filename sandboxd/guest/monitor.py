"""The background thread that samples activity and guards the disk limit while any process runs."""

import time
from collections import Counter
from contextlib import nullcontext, suppress

from .checkpoints.stillness import Stillness
from .commands.command import lock
from .commands.supervisor import Supervisor
from .limits.activity import WorkMeter
from .limits.quota import Quota
from .link.connection import Refused
from .system import families, processes

_TICK = 0.2
"""The seconds between two samples of activity."""
_FASTEST_WRITE = 4 << 30
"""Bytes in a second. The disk is checked before a writer this fast could have used up the room."""
_SHORTEST_WAIT = 0.005
_WRITING = 1 << 20
"""A sandbox that has written more bytes than this since the last measure counts as writing."""


def _written_by_family() -> Counter[int]:
    """Return the bytes written, by mark. A process's count includes the children it has reaped."""
    counts: Counter[int] = Counter()
    for pid in processes.pids():
        counts[families.mark_of(pid)] += processes.number_after(pid, "io", b"\nwrite_bytes:")
    return counts


class Monitor:
    """Sleeps while the sandbox has no processes, so that an empty sandbox costs no CPU."""

    def __init__(
        self, supervisor: Supervisor, stillness: Stillness, quota: Quota, activity: WorkMeter
    ) -> None:
        self._supervisor, self._stillness = supervisor, stillness
        self._quota, self._activity = quota, activity
        self._written = 0

    def run(self) -> None:
        while self._activity.has_processes.wait():
            with suppress(OSError, Refused):  # Such as having no descriptor to spare just now.
                self._watch()

    def _watch(self) -> None:
        """Keep watch until the last process has ended."""
        time.sleep(_TICK / 10)  # The command that woke us goes first.
        self._activity.begin_sampling()
        while True:
            self._guard_disk(until=time.monotonic() + _TICK)
            with lock:
                if not any(processes.pids()):
                    self._activity.note_all_ended()
                    return
            self._activity.sample()

    def _guard_disk(self, until: float) -> None:
        """Check the disk until this time: the nearer the limit, the more often."""
        quota = self._quota
        is_growing = True
        while (left := until - time.monotonic()) > 0:
            soonest = max(quota.room() / _FASTEST_WRITE, _SHORTEST_WAIT)
            time.sleep(min(left, soonest) if is_growing else left)
            if quota.room() < 0:
                used = quota.used
                self._measure()
                is_growing = quota.used > used  # If not, something else fills the host's disk.
                if quota.problem and is_growing:
                    self._stop_writer()

    def _measure(self) -> None:
        """Measure the files. That is slow in a large tree, so a sandbox that writes is stopped."""
        before, self._written = self._written, sum(_written_by_family().values())
        is_writing = abs(self._written - before) > _WRITING
        with self._stillness.processes_held() if is_writing else nullcontext():
            self._quota.measure()

    def _stop_writer(self) -> None:
        """Kill whoever still grows the files, although going over has made large writes fail."""
        before = _written_by_family()
        used = self._quota.used
        time.sleep(_TICK / 10)
        written = _written_by_family()
        self._measure()
        cause = f"{self._quota.problem} ({used >> 20} MiB are in use)"
        if self._quota.is_far_over and self._quota.used > used:
            self._supervisor.end_all(notice := f"{cause}, so all processes were killed.")
            self._supervisor.announce(notice)
        elif self._quota.problem and written and self._quota.used > used:
            # Where nobody is seen to write, as with root's processes, the newest is to blame.
            mark = max(written, key=lambda mark: (written[mark] - before[mark], mark))
            self._supervisor.end_family(mark, cause)
