import os
import subprocess
import tempfile
import time

from sandboxd.guest.limits import quota


def test_other_threads_see_the_last_result_while_files_are_measured(monkeypatch, tmp_path):
    seen = []

    def size_of_deleted(_):
        seen.append((limited.used, limited.problem))
        return 1 << 30

    monkeypatch.setattr(quota.Quota, "_limit_files", lambda _: None)  # It limits every process.
    monkeypatch.setattr(quota, "HOME", str(tmp_path))
    monkeypatch.setattr(quota, "_size_below", lambda root, *_: 1 << 30 if root == "/" else 0)
    monkeypatch.setattr(quota, "_size_of_deleted", size_of_deleted)
    limited = quota.Quota(100 << 20, time.time_ns())
    limited.measure()
    limited.measure()
    assert seen == [(0, None), (2 << 30, "The sandbox is over its disk limit of 100 MiB")]


def test_a_neighbour_who_frees_as_much_space_hides_no_commands_writes(monkeypatch):
    unchanging = os.statvfs("/var/tmp")
    monkeypatch.setattr(os, "statvfs", lambda _: unchanging)
    monkeypatch.setattr(quota.Quota, "_limit_files", lambda _: None)  # It limits every process.
    monkeypatch.setattr(quota, "_size_of_deleted", lambda _: 0)
    with tempfile.TemporaryDirectory(dir="/var/tmp") as home:  # /tmp may be in memory.
        file = f"{home}/f"
        open(file, "w").close()
        monkeypatch.setattr(quota, "HOME", home)
        monkeypatch.setattr(
            quota, "_size_below", lambda root, *_: os.path.getsize(file) if root == home else 0
        )
        limited = quota.Quota(20 << 20, time.time_ns())
        limited.measure()
        subprocess.run(["dd", "if=/dev/zero", f"of={file}", "bs=1M", "count=30"], check=True)
        [notice] = limited.notices_after(exit_code=1)
    assert "over its disk limit of 20 MiB" in notice
