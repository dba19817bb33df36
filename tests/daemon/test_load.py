"""Many runs, bad neighbours and long use. `benchmarks/load.py` has the timings."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness import until
from tests.harness.noise import NOISES
from tests.harness.origin import Web, serving
from tests.harness.provider import Step, run, with_model


def long(*values):
    return pytest.param(*values, marks=[pytest.mark.long, pytest.mark.timeout(1200)])


@pytest.mark.parametrize("count", [12, long(100)])
def test_runs_at_once_lose_no_event(start_daemon, provider, model, count):
    client = start_daemon(**with_model(provider)).client
    everyone = threading.Barrier(count, timeout=150)

    def step(request):
        said, *rest = [m["content"] for m in request["messages"] if m["role"] in ("user", "tool")]
        everyone.wait()
        echo = run(f"echo {said} # {len(rest)}")  # A call that is repeated would get a remark.
        return echo if len(rest) < 3 else Step(f"Done with {rest[-1]}")

    def converse(number):
        thread, heard = client.create_thread(), []
        thread.send(f"word-{number}")
        for event in thread.events(live=True):
            heard += [event] * bool(event.id)
            if event.type == "run" and event.data["status"] != "running":
                break
        assert heard == thread.transcript()[: len(heard)] and event.data["status"] == "finished"
        return [event.data["text"] for event in heard if event.type in ("result", "reply")]

    model.otherwise = step
    with ThreadPoolExecutor(count) as threads:
        for number, texts in enumerate(threads.map(converse, range(count))):
            assert texts == ["", f"word-{number}"] * 3 + [f"Done with word-{number}"]


@pytest.mark.parametrize("noise", NOISES)
def test_a_noisy_neighbour_meets_its_own_limits(start_daemon, noise):
    daemon = start_daemon()
    quiet, noisy = map(daemon.client.sandbox, ["quiet", "noisy"])
    quiet.wake()
    before = daemon.footprint()
    with noise(daemon, noisy), serving(Web) as web:
        quiet.network.allow(f"origin.test:{web.port}")
        for _ in range(20):
            assert quiet.exec(f"curl -s origin.test:{web.port}").stdout == "hello from the origin"
        assert daemon.footprint().memory < before.memory + (50 << 20)
    noisy.delete()
    until(lambda: daemon.footprint().tasks <= before.tasks)


@pytest.mark.parametrize(("commands", "threads"), [(1000, 12), long(50_000, 300)])
def test_long_use_leaves_nothing_behind(start_daemon, web, commands, threads):
    daemon = start_daemon(pool_size=1)
    client, host = daemon.client, f"origin.test:{web.port}"
    box = client.sandbox("steady")

    def use(commands, threads):
        for number in range(commands):
            assert box.exec(["echo", str(number)]).stdout == f"{number}\n"
        for _ in range(threads):
            brief = client.sandbox((thread := client.create_thread()).id)
            brief.network.allow(host)
            assert brief.exec(f"curl -so page {host}").exit_code == 0
            brief.checkpoints.take()
            thread.delete()
        until(lambda: daemon.pool() == 1)

    use(100, 3)  # Caches fill, and code is imported.
    before = daemon.footprint()
    use(commands, threads)
    until(lambda: daemon.footprint().tasks <= before.tasks)
    after = daemon.footprint()
    print(before, after, sep="\n")
    assert after.descriptors <= before.descriptors + 10  # Pools of pipes and connections fill.
    assert after.memory < before.memory + (5 << 20)
    assert len(daemon.containers()) == len(daemon.volumes()) == 2
