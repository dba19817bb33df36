"""`python -m benchmarks.load`: a crowded daemon beside a small one, and noisy neighbours."""

import secrets
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from statistics import median

import psutil

from tests.harness.daemon import Daemon
from tests.harness.noise import NOISES

from .contenders import Stopwatch, scratch
from .figures import figure, p99, print_head, print_row

RESIDENT, THREADS, FEW = 300, 1000, 10
IDLE_SECONDS = 60
_POLICY = '[hosts]\n"origin.test" = "127.0.0.1"'


def timed(work):
    with Stopwatch() as watch:
        work()
    return watch.ms


def populate(daemon, resident, total):
    """Each thread has a sandbox that has run a command. The first ones are in deep sleep."""

    def make(number):
        box = daemon.client.sandbox(daemon.client.create_thread().id)
        box.exec("true")
        if number < total - resident:
            box.sleep(deep=True)
        return box

    with ThreadPoolExecutor(4) as threads:
        return list(threads.map(make, range(total)))[-resident:]


def command(daemon, boxes):
    return [timed(lambda box=box: box.exec(["true"])) for box in boxes[:FEW] * 4]


def page_of_sandboxes(daemon, _):
    return [timed(lambda: daemon.http.get(f"/v1/sandboxes?limit={FEW}")) for _ in range(20)]


def page_of_threads(daemon, _):
    return [timed(lambda: daemon.http.get(f"/v1/threads?limit={FEW}")) for _ in range(20)]


def new_thread(daemon, _):
    daemon.settle()
    box = daemon.client.sandbox(secrets.token_hex(4))
    ms = timed(lambda: box.exec(["true"]))
    box.delete()
    daemon.settle()
    return [ms]


def compare(small, large):
    print_head("Work", f"{FEW} threads", f"{THREADS:,}, {RESIDENT} resident", "Ratio")
    for work in (command, page_of_sandboxes, page_of_threads, new_thread):
        turns = [(work(*small), work(*large)) for _ in range(15)]
        few, many = (
            median(ms for turn in side for ms in turn) for side in zip(*turns, strict=True)
        )
        name = work.__name__.replace("_", " ").capitalize()
        print_row(name, f"{figure(few)} ms", f"{figure(many)} ms", f"{many / few:.2f}")


def idle_share(daemon):
    process = psutil.Process(daemon.process.pid)
    time.sleep(15)  # What was begun comes to its end.
    before = sum(process.cpu_times()[:2])
    time.sleep(IDLE_SECONDS)
    return f"{(sum(process.cpu_times()[:2]) - before) / IDLE_SECONDS:.2%} of a core"


def rest(small, daemon, boxes):
    print_head("The crowded daemon", "")
    print_row("Idle, with the residents awake", idle_share(daemon))
    for box in boxes:
        box.sleep()
    print_row("Idle, with them asleep", idle_share(daemon))
    extra = daemon.footprint().memory - small.footprint().memory
    print_row("Memory for each sleeping thread", f"{extra / (THREADS - FEW) / 1000:.0f} kB")
    for box in boxes:
        box.wake()
    daemon.kill()
    ms = timed(lambda: daemon.start().client.sandbox(boxes[0].thread).exec(["true"]))
    print_row("From its start after `kill -9` to a first result", f"{ms / 1000:.1f} s")


def neighbours(daemon, boxes):
    def latency():
        samples = [ms for _ in range(10) for ms in command(daemon, boxes)]
        return f"{figure(median(samples))} ({figure(p99(samples))}) ms"

    print_head("A neighbour's noise", "Another thread's `true`")
    print_row("None", latency())
    for noise in NOISES:
        with noise(daemon, noisy := daemon.client.sandbox("noisy")):
            print_row(noise.__name__.replace("_", " ").capitalize(), latency())
        noisy.delete()
        daemon.settle()


def main():
    with ExitStack() as stack:
        small, large = (
            stack.enter_context(Daemon(scratch(stack), _POLICY, idle_seconds=3600))
            for _ in range(2)
        )
        few, many = populate(small, FEW, FEW), populate(large, RESIDENT, THREADS)
        compare((small, few), (large, many))
        rest(small, large, many)
        neighbours(small, few)


if __name__ == "__main__":
    main()
