from concurrent.futures import ThreadPoolExecutor

import pytest

from sandboxd import errors
from tests.harness import until


def test_twenty_first_calls_make_one_sandbox(start_daemon):
    daemon = start_daemon()
    box = daemon.client.sandbox("busy")
    with ThreadPoolExecutor(20) as threads:
        list(threads.map(lambda _: box.exec("echo x >>count"), range(20)))
    assert box.files.read("count") == b"x\n" * 20
    assert len(daemon.containers()) == len(daemon.volumes()) == 1


def test_a_new_thread_takes_from_the_pool_which_is_emptied_at_exit(start_daemon):
    daemon = start_daemon(pool_size=2)
    until(lambda: daemon.pool() == 2)
    waiting = {container["Id"] for container in daemon.containers()}
    box = daemon.client.sandbox("new")
    box.exec("true")
    assert daemon.container(box).id in waiting
    until(lambda: len(daemon.containers()) == 3 and daemon.pool() == 2)
    daemon.stop()
    assert len(daemon.containers()) == len(daemon.volumes()) == 1


def test_threads_share_nothing(new_box):
    one, other = new_box(), new_box()
    one.exec("touch mine /tmp/mine; sleep 600 &")
    assert other.exec("ls mine || ls /tmp/mine || pgrep sleep").exit_code


def test_list_inspect_and_delete(start_daemon):
    daemon = start_daemon()
    box = daemon.client.sandbox("b")
    with pytest.raises(errors.NotFound):
        box.info()
    box.files.write("a", "")
    daemon.client.sandbox("a").wake()
    assert [(s.thread, s.state) for s in daemon.client.sandboxes()] == [
        ("a", "awake"),
        ("b", "awake"),
    ]
    assert daemon.http.get("/v1/sandboxes?limit=1").json()["next"] == "a"
    box.sleep()
    assert box.delete() and not box.delete()
    assert len(daemon.containers()) == len(daemon.volumes()) == 1
    assert not box.files.exists("a")


def test_deleting_ends_a_waiting_call(box):
    command = box.stream("echo ready; sleep 600")
    chunks = iter(command)
    next(chunks)
    box.delete()
    with pytest.raises(errors.SandboxFailed):
        next(chunks)


def test_hardened_by_default(daemon, box):
    status = dict(
        line.split(":\t") for line in box.exec("cat /proc/self/status").stdout.splitlines()
    )
    assert status["Uid"].split() == ["1000"] * 4 and status["NoNewPrivs"] == "1"
    assert {int(value, 16) for name, value in status.items() if name.startswith("Cap")} == {0}
    assert box.exec("ls /sys/class/net").stdout == "lo\n"
    assert box.exec("ls /run/sandboxd/link || touch /opt/sandboxd/guest/x").exit_code
    limits = daemon.container(box).attrs["HostConfig"]
    assert (limits["Memory"], limits["PidsLimit"], limits["CpuQuota"]) == (512 << 20, 256, 200_000)
    with pytest.raises(errors.Forbidden, match="root"):
        box.exec("id", user="root")


def test_root_where_the_template_allows_it(start_daemon):
    box = start_daemon(allow_root=True).client.sandbox("root")
    assert box.exec("touch /etc/x && id -u && pwd", user="root", cwd="/root").stdout == "0\n/root\n"
    assert box.exec("sleep 600", user="root", timeout=0.2).timed_out
    assert box.exec("id -u; grep -E 'Cap(Prm|Eff)' /proc/self/status | cut -f2").stdout.split() == [
        "1000",
        *["0" * 16] * 2,
    ]
    with pytest.raises(PermissionError):
        box.files.write("/etc/x", "")


def test_the_image_has_its_tools(box):
    result = box.exec(
        "set -e; python -c 'import IPython, numpy, pandas, matplotlib.pyplot'\n"
        "for tool in pip node npm git curl rg vim; do $tool --version; done\n"
    )
    assert result.exit_code == 0, result.stderr


def test_an_idle_sandbox_sleeps_and_wakes_as_it_was(start_daemon):
    daemon = start_daemon(idle_seconds=0.3)
    box = daemon.client.sandbox("idle")
    pid = box.exec("sleep 600 & echo $!").stdout
    until(lambda: box.info().state == "asleep")  # So asking is not use.
    assert daemon.container(box).status == "paused"
    assert box.exec("pgrep -x sleep").stdout == pid
    until(lambda: box.info().state == "asleep")


def test_a_command_or_a_terminal_keeps_it_awake(start_daemon):
    daemon = start_daemon(idle_seconds=0.3)
    working, watched, idle = map(daemon.client.sandbox, ["working", "watched", "idle"])
    command = working.start("read", stdin_open=True, timeout=600)
    shell = daemon.terminal("shell", "watched")
    shell.expect_exact("$ ")
    for _ in range(3):  # The idle one is the clock.
        idle.exec("true")
        until(lambda: idle.info().state == "asleep")
    assert working.info().state == watched.info().state == "awake"
    command.send("\n")
    shell.close()
    until(lambda: working.info().state == watched.info().state == "asleep")


def test_commands_that_race_with_sleep_run_once(box):
    box.wake()
    with ThreadPoolExecutor(4) as threads:
        calls = [box.sleep if n % 3 else lambda: box.exec("echo x >>count") for n in range(90)]
        list(threads.map(lambda call: call(), calls))
    assert box.files.read("count") == b"x\n" * 30
