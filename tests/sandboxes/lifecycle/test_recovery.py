import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from sandboxd import Client, errors
from tests.harness import until
from tests.harness.daemon import Daemon
from tests.harness.engine import IMAGE, PrivateEngine


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_command_outlives_the_daemon_and_loses_no_output(start_daemon, number):
    daemon = start_daemon()
    box = daemon.client.sandbox("t")
    command = box.stream("mkfifo go; echo before; read <go; seq 200000")
    chunks = iter(command)
    assert next(chunks).text == "before\n"
    container = daemon.container(box)
    daemon.stop(number)
    container.exec_run(["bash", "-c", "echo >/home/user/go"], user="1000")
    daemon.start()
    assert "".join(c.text for c in chunks) == "".join(f"{n}\n" for n in range(1, 200001))
    assert box.command(command.id).wait().stdout.startswith("before\n1\n")


def test_a_waiting_caller_rides_out_a_restart(start_daemon):
    daemon = start_daemon()
    box = daemon.client.sandbox("t")
    box.exec("mkfifo go")
    with ThreadPoolExecutor() as threads:
        call = threads.submit(box.exec, "echo x >>count; read <go; cat count")
        until(lambda: box.files.exists("count"))
        daemon.restart()
        box.exec("echo >go")
        assert call.result().stdout == "x\n"


def test_a_client_that_found_the_daemon_finds_it_again(start_daemon):
    daemon = start_daemon()
    terminal = daemon.terminal("exec", "t", "--", "mkfifo go; echo ready; read <go; exit 7")
    terminal.expect_exact("ready")
    daemon.settings["port"] = 0
    daemon.restart()
    daemon.client.sandbox("t").exec("echo >go")
    assert terminal.wait() == 7


def test_a_sleeping_sandbox_survives_a_restart(start_daemon):
    daemon = start_daemon()
    box = daemon.client.sandbox("t")
    pid = box.exec("sleep 600 & echo $!").stdout
    box.sleep()
    daemon.restart()
    assert box.info().state == "asleep"
    assert box.exec("pgrep -x sleep").stdout == pid


def test_a_crash_in_create_or_delete_leaves_nothing_behind(start_daemon):
    daemon = start_daemon(pool_size=2, reconcile_seconds=0.2)

    def churn(thread):
        box = Client(daemon.url, daemon.token, reconnect=0).sandbox(thread)
        with suppress(errors.ConnectionFailed):
            while True:
                box.exec("true")
                box.delete()

    for action in ("create", "start", "die", "destroy"):
        ours = {"label": f"sandboxd.daemon={daemon.id}", "event": action}
        events = daemon.docker.events(filters=ours)
        with ThreadPoolExecutor() as threads:
            work = threads.map(churn, "abc")
            next(events)
            daemon.kill()
            list(work)
        events.close()
        daemon.start()
    for info in daemon.client.sandboxes():
        assert daemon.client.sandbox(info.thread).exec("true").exit_code == 0
    expected = len(daemon.client.sandboxes()) + 2
    until(lambda: len(daemon.containers()) == len(daemon.volumes()) == expected)


def test_another_daemons_sandboxes_are_left_alone(start_daemon, box):
    box.files.write("kept", "")
    other = start_daemon(pool_size=1, reconcile_seconds=0.1)
    until(other.pool)
    assert other.client.sandboxes() == []
    assert box.exec("ls kept").notices == []


def test_what_is_done_to_a_container_by_hand_is_mended(daemon, box):
    box.exec("touch kept", id="once")
    daemon.container(box).kill()
    until(lambda: box.info().state == "deep-asleep")
    assert "restarted" in box.exec("true").notices[0]
    daemon.container(box).remove(force=True)
    until(lambda: box.info().state == "deep-asleep")
    result = box.exec("ls")
    assert result.stdout == "kept\n" and "made again" in result.notices[0]
    with pytest.raises(errors.CommandLost):
        box.exec("touch kept", id="once")


def test_an_engine_restart(box, tmp_path):
    with PrivateEngine() as engine:
        engine.import_tiny_image(box)
        with Daemon(tmp_path, env=engine.env, image=IMAGE, reconcile_seconds=0.2) as daemon:
            awake, asleep = daemon.client.sandbox("awake"), daemon.client.sandbox("asleep")
            for each in (awake, asleep):
                each.files.write("kept", each.thread)
            awake.start("read", id="lost", stdin_open=True)
            asleep.sleep()
            engine.stop()
            with pytest.raises(errors.EngineError, match="does not answer"):
                awake.exec("true")
            engine.start()
            for each in (awake, asleep):
                result = each.exec("echo $(<kept)")
                assert result.stdout == f"{each.thread}\n" and "restarted" in result.notices[0]
            with pytest.raises(errors.CommandLost):
                awake.exec("read", id="lost")
            asleep.sleep(deep=True)
            engine.wedge(daemon.container(asleep))
            result = asleep.exec("echo $(<kept)")
            assert result.stdout == "asleep\n" and "made again" in result.notices[0]
            until(lambda: daemon.pool() == 3 and len(daemon.containers()) == 5)
