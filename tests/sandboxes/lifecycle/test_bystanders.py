"""Nothing hangs, or is spoilt by someone who only looks or happens to be on the same host."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from sandboxd import AsyncClient, Client
from tests.harness import until
from tests.harness.provider import with_model
from tests.harness.trees import output_beside

FLOOD = "read; head -c 80M /dev/zero; touch done"
SLOW_TO_SAVE = """
import os
class Slow:
    def __reduce__(self):
        open("saving", "w").close()
        if os.path.exists("gate"):
            open("gate").read()
        return int, ()
slow, ballast = Slow(), b"x" * (50 << 20)
"""


@pytest.fixture
def viewer(daemon):
    return Client(daemon.url, daemon.client.tokens.create("viewer").secret)


@pytest.mark.parametrize("kind", ["start", "stream"])
def test_a_viewer_who_reads_slowly_stalls_nothing(box, viewer, kind):
    command = getattr(box, kind)(f"echo ready; {FLOOD}", stdin_open=True)
    stalled = iter(viewer.sandbox(box.thread).command(command.id))
    next(stalled)
    command.send("\n")
    chunks = list(command)
    assert box.files.exists("done") and sum(chunk.skipped for chunk in stalled) > 0
    assert kind == "start" or sum(len(chunk.data) for chunk in chunks) == (80 << 20) + 6


def test_a_viewer_who_waits_makes_the_owner_lose_nothing(box, viewer):
    command = box.stream(FLOOD, stdin_open=True)
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(viewer.sandbox(box.thread).command(command.id).wait)
        command.send("\n")
        until(lambda: command.info().stdout_size > 4 << 20)
        assert box.exec("timeout 0.5 sh -c 'until [ -e done ]; do :; done'").exit_code == 124
        assert sum(len(chunk.data) for chunk in command) == 80 << 20
    assert waiting.result().exit_code == 0


def hold_up_its_sleep(box):
    box.exec("mkfifo gate")
    box.run_python(SLOW_TO_SAVE)
    box.sleep()  # Or it would count as working for a while.


def is_saving(box):
    return output_beside(box, "ls saving") == "saving\n"


def let_it_sleep(box):
    assert output_beside(box, "rm gate >gate") == ""  # Its reader goes on when rm ends.


def test_a_new_thread_does_not_wait_for_a_strangers_variables(start_daemon):
    daemon = start_daemon(max_resident=2)
    slow, small, new = map(daemon.client.sandbox, ["slow", "small", "new"])
    hold_up_its_sleep(slow)
    small.exec("true")
    assert new.exec("true").exit_code == 0 and is_saving(slow)
    assert small.info().state == "deep-asleep"
    let_it_sleep(slow)


def test_several_leave_at_once(start_daemon):
    daemon = start_daemon(max_resident=2)
    leaving = [daemon.client.sandbox(thread) for thread in "ab"]
    for box in leaving:
        hold_up_its_sleep(box)
    with ThreadPoolExecutor() as threads:
        calls = [threads.submit(daemon.client.sandbox(thread).exec, "true") for thread in "cd"]
        until(lambda: all(is_saving(box) for box in leaving))
        for box in leaving:
            let_it_sleep(box)
    assert [call.result().exit_code for call in calls] == [0, 0]


@pytest.mark.anyio
async def test_eviction_that_races_with_sleep_and_use_does_not_hang(start_daemon):
    daemon = start_daemon(max_resident=1)
    async with AsyncClient(daemon.url, daemon.token) as client, asyncio.timeout(60):
        box, other = client.sandbox("t"), client.sandbox("other")
        for _ in range(4):
            await box.exec("true")
            await asyncio.gather(other.exec("true"), box.sleep(deep=True), box.exec("echo x >>f"))
        assert await box.files.read("f") == b"x\n" * 4


def test_a_run_waits_while_the_host_is_full(start_daemon, provider, model):
    daemon = start_daemon(**with_model(provider, max_resident=1))
    hog = daemon.client.sandbox("hog").start("sleep 600", timeout=600)
    thread = daemon.client.create_thread()
    thread.send("Go.")
    until(lambda: "A run waits for room on the host" in daemon.log.read_text())
    hog.kill()
    assert thread.wait().status == "finished"
