import pytest

from sandboxd import Client, errors
from sandboxd.guest.commands.timer import MAX_PAUSE, Timer
from tests.conftest import POLICY
from tests.harness import until
from tests.harness.daemon import Daemon


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    """With the default hold."""
    with Daemon(tmp_path_factory.mktemp("daemon"), POLICY) as made:
        yield made


def curl(web, *options, host="origin.test"):
    return " ".join(["curl -sS", *options, f"http://{host}:{web.port}/"])


def question(box):
    return until(box.network.pending)[0]


@pytest.mark.parametrize("route", ["", "-p", "--noproxy '*'"], ids=["http", "connect", "direct"])
def test_a_held_connection_goes_on_when_allowed(box, web, route):
    events = box.network.watch()
    command = box.start(curl(web, route))
    asked = next(events)
    assert (asked.type, asked.question.thread) == ("asked", box.thread)
    assert (asked.question.host, asked.question.port) == ("origin.test", web.port)
    assert asked.question.command == curl(web, route)
    assert [entry.status for entry in command.info().network] == ["waiting"] and not web.seen
    box.network.answer(asked.question.id, True)
    result = command.wait()
    assert (result.stdout, result.network) == ("hello from the origin", [])
    assert next(events).type == "allowed" and box.network.pending() == []


def test_many_connections_raise_one_question_and_another_thread_asks_again(new_box, web):
    box, other = new_box(), new_box()
    commands = [box.start(curl(web)) for _ in range(8)]
    until(lambda: all(command.info().network for command in commands))
    [asked] = box.network.pending()
    box.network.answer(asked.id, True)
    assert {command.wait().stdout for command in commands} == {"hello from the origin"}
    with pytest.raises(errors.NotFound):
        box.network.answer(asked.id, False)
    other.start(curl(web))
    assert question(other).id != asked.id


def test_a_denial_is_told_and_remembered(box, web):
    command, bystander = box.start(curl(web, "-p")), box.start("sleep 600")
    box.network.answer(question(box).id, False)
    for result in (command.wait(), box.exec(curl(web, "-p"))):
        [entry] = result.network
        assert (entry.host, entry.status) == ("origin.test", "refused") and "deny" in entry.reason
    assert box.network.pending() == bystander.info().network == []
    box.network.allow(f"origin.test:{web.port}")
    assert box.exec(curl(web)).stdout == "hello from the origin"


def test_the_question_outlives_the_hold_and_a_restart(start_daemon, web):
    daemon = start_daemon(hold_seconds=0.2)
    box = daemon.client.sandbox("t")
    result = box.exec(["python", "-c", "import requests; requests.get('https://origin.test')"])
    assert "403 sandboxd: origin.test:443 is waiting for a person" in result.stderr
    assert box.exec(curl(web)).network[0].status == "waiting"
    before = box.network.pending()
    daemon.restart()
    assert box.network.pending() == before and len(before) == 2
    box.network.answer(before[1].id, True)
    assert box.exec(curl(web)).stdout == "hello from the origin"
    daemon.restart()
    assert box.network.pending() == before[:1]
    box.delete()
    assert daemon.client.network.pending() == []


def test_what_a_client_sent_before_giving_up_is_not_delivered(box, web):
    command = box.start(curl(web, "-d order"))
    asked = question(box)
    command.kill()
    assert command.wait().network[0].status == "waiting"
    box.network.answer(asked.id, True)
    assert box.exec(curl(web, "-d retry")).stdout == "retry" and len(web.seen) == 1


def test_a_half_closed_client_is_still_held(box, echo):
    command = box.start(
        [
            *("python", "-c"),
            f"import socket; s = socket.create_connection(('origin.test', {echo.port}))\n"
            "s.sendall(b'hi '); s.shutdown(1); print(flush=True); print(s.makefile().read())",
        ]
    )
    next(iter(command))
    box.network.answer(question(box).id, True)
    assert command.wait().stdout.split() == ["welcome", "hi", "goodbye"]


def test_the_timeout_stands_still_while_held(box, web):
    command = box.start(curl(web) + "; sleep 600", timeout=1)
    asked = question(box)
    assert box.exec("sleep 600", timeout=1.5).timed_out  # This one is the clock.
    assert command.info().running
    box.network.answer(asked.id, True)
    result = command.wait()
    assert (result.stdout, result.timed_out) == ("hello from the origin", True)


def test_the_pause_of_a_timeout_is_bounded():
    now = [0]
    timer = Timer(lambda: now[0])
    timer.start(10)
    for held in (100, 400, 50, 5000):
        timer.pause(), timer.pause()
        assert timer.deadline == 10 + MAX_PAUSE
        now[0] += held
        timer.resume(), timer.resume()
        assert timer.deadline == 10 + min(now[0], MAX_PAUSE)


def test_a_grant_for_a_time_ends_with_its_connections(box, echo):
    command = box.start(f"cat </dev/tcp/origin.test/{echo.port}")
    box.network.answer(question(box).id, True, seconds=1)
    result = command.wait()
    assert result.stdout == "welcome\n" and box.network.grants() == []


def test_a_loop_over_names_raises_a_bounded_number_of_questions(start_daemon):
    box = start_daemon(hold_seconds=0).client.sandbox("t")
    result = box.exec("curl -s 'http://n[1-700].test/'")
    assert len(box.network.pending()) == 32 and len(result.network) == 20
    assert "32 unanswered questions" in result.stdout
    log = box.network.log(1000)
    assert len(log) == 601 and sum(entry.count for entry in log) == 700


def test_who_may_answer(daemon, new_box, web):
    viewer, runner = (
        Client(daemon.url, daemon.cli("token", "create", "--role", role).stdout)
        for role in ("viewer", "runner")
    )
    box = new_box()
    command = box.start(curl(web, host="all.test"))
    id = question(box).id
    assert id in [asked.id for asked in viewer.network.pending()]
    for client, everyone in ((viewer, False), (runner, True)):
        with pytest.raises(errors.Forbidden, match="takes the role"):
            client.network.answer(id, True, everyone=everyone)
    daemon.client.network.answer(id, True, everyone=True)
    assert command.wait().stdout == new_box().exec(curl(web, host="all.test")).stdout != ""


def test_a_sandbox_cannot_reach_the_api(daemon, box):
    box.network.allow(f"origin.test:{daemon.settings['port']}")
    result = box.exec(f"curl -s http://origin.test:{daemon.settings['port']}/healthz")
    assert "own API" in result.stdout
    assert box.exec(f"curl -s {daemon.url}/healthz").exit_code == 7  # Its own loopback.


def test_approve_and_the_shell(daemon, box, web):
    approver = daemon.terminal("approve", "--thread", box.thread)
    shell = daemon.terminal("shell", box.thread)
    shell.sendline(curl(web))
    shell.expect_exact(f"origin.test:{web.port} is waiting for a person")
    approver.expect_exact("runs: curl -sS")
    approver.expect_exact("[s]kip: ")
    approver.sendline("15M")
    shell.expect_exact("hello from the origin")
    assert box.network.grants()[0].expires_at

    box.start("curl http://\u0430pple.test/ # \x1b[2J")
    approver.expect_exact("# \\x1b[2J")
    approver.expect_exact("xn--pple-43d.test:80")
    approver.expect_exact("CYRILLIC SMALL LETTER A")
    approver.expect_exact("[s]kip: ")
    approver.sendline("n")
    approver.expect_exact("Denied")
    for terminal in (approver, shell):
        terminal.close()


def test_exec_says_that_it_waits(daemon, box, web):
    terminal = daemon.terminal("exec", box.thread, "--", curl(web))
    terminal.expect_exact("Waiting for a person to allow origin.test")
    assert daemon.cli("answer", question(box).id, "allow").returncode == 0
    terminal.expect_exact("hello from the origin")
