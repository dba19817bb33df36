from sandboxd.guest.system.cgroup import Cgroup


def test_the_counters_of_cgroup_v2(tmp_path):
    def write(oom_kills, refused, tasks):
        (tmp_path / "memory.events").write_text(
            f"low 0\nhigh 0\nmax 7\noom 9\noom_kill {oom_kills}\noom_group_kill 0\n"
        )
        (tmp_path / "pids.events").write_text(f"max {refused}\n")
        (tmp_path / "pids.current").write_text(f"{tasks}\n")

    (tmp_path / "memory.max").write_text(f"{512 << 20}\n")
    (tmp_path / "pids.max").write_text("256\n")
    for name in ("memory.current", "memory.stat", "cpu.stat"):
        (tmp_path / name).touch()
    write(1, 0, 3)
    cgroup = Cgroup(str(tmp_path))
    before = cgroup.counts()
    assert cgroup.notices_since(before) == [] and not cgroup.crowded()
    write(3, 5, 255)
    memory, processes = cgroup.notices_since(before)
    assert "512 MiB" in memory and "killed 2" in memory and "256 processes" in processes
    assert cgroup.crowded()
    (tmp_path / "memory.current").write_text("1000\n")
    (tmp_path / "memory.stat").write_text(
        "anon 1\nfile 2\ninactive_file 300\nactive_file 200\nslab_reclaimable 100\n"
    )
    (tmp_path / "cpu.stat").write_text("usage_usec 1500000\nuser_usec 1\n")
    assert (cgroup.memory(), cgroup.cpu_seconds()) == (400, 1.5)


def test_memory_on_cgroup_v1_leaves_out_the_kernels_caches(tmp_path):
    memory = tmp_path / "memory"
    memory.mkdir()
    (memory / "memory.usage_in_bytes").write_text("1000\n")
    (memory / "memory.kmem.usage_in_bytes").write_text("100\n")
    (memory / "memory.stat").write_text("cache 500\ninactive_file 300\nactive_file 200\n")
    assert Cgroup(str(tmp_path)).memory() == 400
