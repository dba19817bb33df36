"""Reads the container's use of memory, CPU and processes from its cgroup, of version 1 or 2."""

import os

_CROWDING_MARGIN = 32


def _open(root: str, *names: str) -> int | None:
    """Open the first of these files that exists. Versions 2 and 1 name most of them differently."""
    for name in names:
        if os.path.exists(f"{root}/{name}"):
            return os.open(f"{root}/{name}", os.O_RDONLY)
    return None


def _read(fd: int | None, key: bytes = b"") -> int:
    """Return a file's number, or the one after `key`. It is 0 if it is missing, or is "max"."""
    words = [] if fd is None else os.pread(fd, 4096, 0).split()
    if key:
        words = words[words.index(key) + 1 :] if key in words else []
    return int(words[0]) if words and words[0].isdigit() else 0


class Cgroup:
    """The container's cgroup. Its files stay open, so reading them needs no spare descriptor."""

    def __init__(self, root: str = "/sys/fs/cgroup") -> None:
        self._memory_used = _open(root, "memory.current", "memory/memory.usage_in_bytes")
        self._memory_limit = _open(root, "memory.max", "memory/memory.limit_in_bytes")
        self._memory_stat = _open(root, "memory.stat", "memory/memory.stat")
        self._memory_events = _open(root, "memory.events", "memory/memory.oom_control")
        self._kernel_memory_v1 = _open(root, "memory/memory.kmem.usage_in_bytes")
        self._cpu_v2 = _open(root, "cpu.stat")
        self._cpu_v1 = _open(root, "cpuacct/cpuacct.usage", "cpu,cpuacct/cpuacct.usage")
        self._tasks = _open(root, "pids.current", "pids/pids.current")
        self._task_events = _open(root, "pids.events", "pids/pids.events")
        self.task_limit = _read(_open(root, "pids.max", "pids/pids.max"))
        """The most processes and threads that the sandbox may have, or 0 for no limit."""
        self._refusals_seen = 0

    def memory(self) -> int:
        """Return the bytes in use, less what the kernel can take back: its caches of files."""
        stat = self._memory_stat
        pages = _read(stat, b"active_file") + _read(stat, b"inactive_file")
        # Version 1 has only the kernel's whole share, of which cached file entries are the bulk.
        entries = _read(stat, b"slab_reclaimable") or _read(self._kernel_memory_v1)
        return max(0, _read(self._memory_used) - pages - entries)

    def free_memory(self) -> int | None:
        """Return the bytes that are left below the memory limit, or None if there is no limit."""
        limit = _read(self._memory_limit)
        return max(0, limit - self.memory()) if 0 < limit < 1 << 60 else None

    def cpu_seconds(self) -> float:
        return _read(self._cpu_v2, b"usage_usec") / 1e6 or _read(self._cpu_v1) / 1e9

    def counts(self) -> tuple[int, int]:
        """Return how many processes have been killed for memory, and how many forks refused."""
        return _read(self._memory_events, b"oom_kill"), _read(self._task_events, b"max")

    def notices_since(self, counts: tuple[int, int]) -> list[str]:
        """Return a notice for each limit that was hit since `counts` was taken."""
        oom_kills, refused_forks = self.counts()
        notices = []
        if oom_kills > counts[0]:
            limit = _read(self._memory_limit) >> 20
            notices.append(
                f"The sandbox ran out of memory (its limit is {limit} MiB)"
                f" and the kernel killed {oom_kills - counts[0]} of its processes."
            )
        if refused_forks > counts[1]:
            limit = self.task_limit
            notices.append(f"The sandbox reached its limit of {limit} processes and threads.")
        return notices

    def crowded(self) -> bool:
        """Return whether a new command would lack room under the limit on processes.

        A fork bomb's size swings, so past half of the limit a newly refused fork counts too.
        """
        tasks = _read(self._tasks)
        if not self.task_limit or tasks <= self.task_limit // 2:
            return False
        seen, self._refusals_seen = self._refusals_seen, _read(self._task_events, b"max")
        return tasks > self.task_limit - _CROWDING_MARGIN or self._refusals_seen > seen
