"""The container's own counters, on cgroup v1 or v2. They let a result say what happened."""

from __future__ import annotations

import os

_CROWDING_MARGIN = 32


class _Counter:
    def __init__(self, root: str, v2: str, v1: str, key: bytes = b"") -> None:
        paths = [f"{root}/{name}" for name in (v2, v1) if os.path.exists(f"{root}/{name}")]
        self._fd = os.open(paths[0], os.O_RDONLY) if paths else None
        self._key = key

    def read(self) -> int:
        """0 where the kernel has no such counter or sets no limit."""
        words = [] if self._fd is None else os.pread(self._fd, 4096, 0).split()
        if self._key:
            words = words[words.index(self._key) + 1 :] if self._key in words else []
        return int(words[0]) if words and words[0].isdigit() else 0

    def close(self) -> None:
        if self._fd is not None:
            os.close(self._fd)


class Cgroup:
    def __init__(self, root: str = "/sys/fs/cgroup") -> None:
        self._oom_kills = _Counter(root, "memory.events", "memory/memory.oom_control", b"oom_kill")
        self._memory_limit = _Counter(root, "memory.max", "memory/memory.limit_in_bytes")
        self._refused_forks = _Counter(root, "pids.events", "pids/pids.events", b"max")
        self._tasks = _Counter(root, "pids.current", "pids/pids.current")
        self.task_limit = _Counter(root, "pids.max", "pids/pids.max").read()
        self._refusals_seen = 0
        self._root = root

    def _read(self, v2: str, v1: str, key: bytes = b"") -> int:
        counter = _Counter(self._root, v2, v1, key)
        try:
            return counter.read()
        finally:
            counter.close()

    def memory(self) -> int:
        """Without what the kernel can take back: cached pages, and the entries of files seen."""
        stat = ("memory.stat", "memory/memory.stat")
        pages = self._read(*stat, b"active_file") + self._read(*stat, b"inactive_file")
        # Version 1 has only the kernel's whole share, of which these entries are the bulk.
        entries = self._read(*stat, b"slab_reclaimable") or self._read(
            "memory.kmem.usage_in_bytes", "memory/memory.kmem.usage_in_bytes"
        )
        used = self._read("memory.current", "memory/memory.usage_in_bytes")
        return max(0, used - pages - entries)

    def free_memory(self) -> int | None:
        """None where there is no limit."""
        limit = self._memory_limit.read()
        return max(0, limit - self.memory()) if 0 < limit < 1 << 60 else None

    def cpu_seconds(self) -> float:
        v2 = self._read("cpu.stat", "cpu.stat", b"usage_usec") / 1e6
        return v2 or self._read("cpuacct/cpuacct.usage", "cpu,cpuacct/cpuacct.usage") / 1e9

    def counts(self) -> tuple[int, int]:
        return self._oom_kills.read(), self._refused_forks.read()

    def notices_since(self, counts: tuple[int, int]) -> list[str]:
        oom_kills, refused_forks = self.counts()
        notices = []
        if oom_kills > counts[0]:
            limit = self._memory_limit.read() >> 20
            notices.append(
                f"The sandbox ran out of memory (its limit is {limit} MiB)"
                f" and the kernel killed {oom_kills - counts[0]} of its processes."
            )
        if refused_forks > counts[1]:
            notices.append(
                f"The sandbox reached its limit of {self.task_limit} processes and threads."
            )
        return notices

    def crowded(self) -> bool:
        """Whether a new command would lack room. A fork bomb's size swings, so refusals count."""
        tasks = self._tasks.read()
        if not self.task_limit or tasks <= self.task_limit // 2:
            return False
        seen, self._refusals_seen = self._refusals_seen, self._refused_forks.read()
        return tasks > self.task_limit - _CROWDING_MARGIN or self._refusals_seen > seen
