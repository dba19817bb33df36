import pytest

from sandboxd import errors
from tests.harness import packages, until


def test_the_whole_story(start_daemon, secure_web, authority):
    daemon = start_daemon(ca_bundle=authority.path)
    box = daemon.client.sandbox("t")
    box.files.write("a.csv", "x\n1\n2\n")
    early = box.checkpoints.take()
    box.run_python("import pandas as pd; table = pd.read_csv('a.csv')")
    box.files.remove("a.csv")
    secure_web.files = packages.pip_index()
    box.network.allow(f"origin.test:{secure_web.port}")
    box.exec(f"pip install -i https://origin.test:{secure_web.port} tiny")
    assert box.run_python("import tiny").error is None

    assert box.sleep(deep=True).state == "deep-asleep"
    assert daemon.container(box).status == "exited"
    assert box.exec("true").notices == []
    box.sleep()
    box.sleep(deep=True)
    daemon.restart()
    assert box.info().state == "deep-asleep"
    result = box.run_python("table.plot(); tiny.x + table.x.sum().item()")
    assert (result.text, result.notices) == ("45", []) and result.outputs[-1].png
    assert len(box.network.grants()) == 1
    assert box.fork("early", checkpoint=early.id).files.read("a.csv") == b"x\n1\n2\n"


def test_what_comes_back_and_what_is_named(box):
    box.run_python(
        "import os, socket, xml.dom.minidom\n"
        "rate = 2\n@__import__('functools').cache\ndef scale(v): return v * rate\n"
        "class Point:\n    def far(self): return rate\n"
        "point, shared = Point(), [1]\nleft, right = {'k': shared}, (shared,)\n"
        "sock, log, large = socket.socket(), open('/etc/passwd'), bytes(300 << 20)\n"
        "os.environ['KEPT'] = 'yes'; os.chdir('/tmp')"
    )
    box.exec("sleep 600 &")
    box.sleep(deep=True)
    box.files.list()  # This wakes it without a result, so the notices must last another sleep.
    box.sleep(deep=True)
    result = box.run_python(
        "rate = 3; shared.append(2)\n"
        "scale(1), point.far(), isinstance(point, Point), left['k'], right[0], os.environ['KEPT'],"
        " os.getcwd(), bool(xml.dom.minidom)"
    )
    assert result.text == "(3, 3, True, [1, 2], [1, 2], 'yes', '/tmp', True)"
    variables, processes = result.notices
    assert all(word in variables for word in ("sock (", "log (a file)", "large (past 256 MiB"))
    assert "`sleep 600`" in processes and box.exec("true").notices == []


def test_one_variable_that_cannot_be_loaded_costs_only_itself(box):
    box.files.write("mine.py", "class Thing: pass")
    box.run_python("from mine import Thing; thing = Thing(); number = 42")
    box.files.remove("mine.py")
    box.sleep(deep=True)
    result = box.run_python("number")
    assert result.text == "42" and "thing (No module named 'mine')" in result.notices[0]
    assert "have copies" in result.notices[1]


def states(daemon):
    return {info.thread: info.state for info in daemon.client.sandboxes()}


def test_the_longest_idle_make_way_and_a_full_host_says_so(start_daemon):
    daemon = start_daemon(max_resident=2)
    a, b, c = map(daemon.client.sandbox, "abc")
    a.run_python("x = 42")
    a.sleep()
    b.wake()
    c.wake()
    assert states(daemon) == {"a": "deep-asleep", "b": "awake", "c": "awake"}
    assert a.run_python("x").text == "42" and b.info().state == "deep-asleep"
    for busy in (a, c):
        busy.start("sleep 600", id="job", timeout=600)
    with pytest.raises(errors.Full, match="2 sandboxes are resident"):
        b.exec("true")
    c.command("job").kill()
    assert b.exec("true").exit_code == 0 and a.command("job").info().running


def test_the_memory_budget(start_daemon):
    daemon = start_daemon(memory_budget="300MiB", reconcile_seconds=0.2)
    old, new = map(daemon.client.sandbox, ["old", "new"])
    old.run_python("x = b'x' * (150 << 20)")
    old.sleep()
    new.run_python("x = b'x' * (150 << 20)")
    until(lambda: states(daemon) == {"old": "deep-asleep", "new": "awake"})
    assert old.run_python("len(x) >> 20").text == "150"


def test_a_working_job_keeps_it_awake_up_to_a_limit_and_a_server_does_not(start_daemon):
    templates = {"brief": "busy_seconds = 2", "deep": "deep_sleep_seconds = 1"}
    daemon = start_daemon(idle_seconds=1, reconcile_seconds=0.2, templates=templates)
    job, brief, server, deep = map(daemon.client.sandbox, ["job", "brief", "server", "deep"])
    brief.wake(template="brief")
    starved = daemon.client.sandbox("starved")
    starved.wake()
    daemon.container(starved).update(cpu_quota=3000)  # What it would get on a crowded host.
    for box in (starved, job, brief):
        box.exec("while :; do :; done &")
    server.start("python -m http.server")
    deep.wake(template="deep")
    expected = {"job": "awake", "brief": "asleep", "server": "asleep", "deep": "deep-asleep"}
    for _ in range(3):  # The server's way back to sleep is our clock.
        until(lambda: states(daemon) == expected | {"starved": "awake"})
        server.wake()


def test_a_removed_volume_comes_back_from_the_latest_checkpoint(daemon, box):
    box.files.write("kept", "x")
    box.checkpoints.take()
    container = daemon.container(box)
    container.remove(force=True)
    daemon.docker.volumes.get(container.name).remove()
    until(lambda: box.info().state == "deep-asleep")
    result = box.exec("ls")
    assert result.stdout == "kept\n" and "latest checkpoint" in result.notices[0]
