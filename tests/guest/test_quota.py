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
