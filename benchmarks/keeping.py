"""`make bench-keeping`: what checkpoints and backups cost in time, in pauses and in bytes."""

import tempfile
import time
from pathlib import Path

from tests.harness.daemon import Daemon

THREADS = 20
# It prints the longest time for which it did not run, each time that it is asked.
WATCHER = """
import select, sys, time
last, longest = time.monotonic(), 0
while True:
    if select.select([0], [], [], 0.001)[0]:
        print(f"{longest * 1000:.0f}", input(), flush=True)
        longest = 0
    longest, last = max(longest, time.monotonic() - last), time.monotonic()
"""
SMALL_FILES = "mkdir t; cd t; seq {} | split -l 100 -a 5"


def row(title, work, more=lambda: ""):
    began = time.perf_counter()
    work()
    print(f"| {title} | {(time.perf_counter() - began) * 1000:,.0f} ms | {more()} |", flush=True)


def checkpoints(daemon):
    box = daemon.client.sandbox("large")
    watcher = box.start(["python", "-c", WATCHER], stdin_open=True)
    answers = iter(watcher)

    def pause():
        watcher.send("\n")
        return next(answers).text.strip()

    def checkpoint_after(title, command):
        box.exec(command)
        before, _ = daemon.stored_bytes(), pause()

        def cost():
            return f"paused {pause()} ms, stored {(daemon.stored_bytes() - before) / 1e6:.1f} MB"

        row(title, box.checkpoints.take, cost)

    checkpoint_after("Checkpoint of a new 200 MB file", "head -c 200MB /dev/urandom >a")
    checkpoint_after("The same after a line is added", "echo line >>a")
    checkpoint_after("Checkpoint of 10,000 new files", SMALL_FILES.format(1_000_000))
    checkpoint_after("The same after one is changed", "echo line >>t/xaaaaa")
    row("Restore of the one before", lambda: box.checkpoints.restore(3))


def backups(daemon, scratch):
    for number in range(THREADS):
        box = daemon.client.sandbox(f"t{number}")
        box.exec(f"head -c 25MB /dev/urandom >a; {SMALL_FILES.format(100_000)}")
        box.sleep(deep=True)

    def run(*arguments):
        assert daemon.cli(*arguments).returncode == 0

    backup = scratch / "backup"
    title = (
        f"First backup, with {THREADS} more threads in deep sleep, of 25 MB and 1,000 files each"
    )
    row(title, lambda: run("backup", backup))
    box.exec("echo line >>a")
    row("The next, after one has changed", lambda: run("backup", backup))
    row("`sandboxd restore`", lambda: run("restore", backup, "--state", scratch / "new"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, Daemon(Path(scratch, "home")) as daemon:
        daemon.settle()
        checkpoints(daemon)
        backups(daemon, Path(scratch))
