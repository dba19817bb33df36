import hashlib
import json
import random
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import pytest

from sandboxd import errors
from tests.harness import until
from tests.harness.noise import require_process_limit

BOMB = """
import os, time
end = time.time() + 30
while time.time() < end:
    try:
        os.fork()
    except OSError:
        time.sleep(0.1)
"""


def sleepers(box):
    return box.exec(["pgrep", "-cx", "sleep"]).stdout.strip()


def test_output_and_exit_code_come_back_apart(box):
    result = box.exec("printf 'out\\r\\n0'; printf err >&2; exit 3")
    assert (result.exit_code, result.stdout, result.stderr) == (3, "out\r\n0", "err")
    assert not (result.timed_out or result.truncated or result.notices)


def test_a_list_is_argv(box):
    assert box.exec(["printf", "%s|", "$HOME", "a b", "*"]).stdout == "$HOME|a b|*|"


def test_a_program_that_cannot_run_is_a_result(box):
    missing, directory = box.exec(["no-such-program"]), box.exec(["/etc"])
    assert (missing.exit_code, missing.stderr) == (127, "no-such-program: command not found\n")
    assert directory.exit_code == 126


def test_environment_and_directory_hold_for_one_command(box):
    box.files.mkdir("a b")
    line = 'echo "$X $PWD"'
    assert box.exec(line, env={"X": "$y 'é'"}, cwd="a b").stdout == "$y 'é' /home/user/a b\n"
    assert box.exec(line).stdout == " /home/user\n"
    with pytest.raises(FileNotFoundError, match="nowhere"):
        box.exec("true", cwd="nowhere")


def test_bytes_that_are_not_utf8_are_kept(box):
    data = bytes(range(256))
    result = box.exec("cat", stdin=data)
    assert result.stdout_bytes == data
    assert result.stdout == data.decode(errors="replace")


def test_a_character_split_between_chunks_is_whole(box):
    command = box.stream(r"printf 'a\xe2\x82'; read; printf '\xac'", stdin_open=True)
    chunks = iter(command)
    assert next(chunks).text == "a"
    command.send("\n")
    assert [chunk.text for chunk in chunks] == ["€"]


def test_a_background_child_lives_on_and_can_write(box):
    box.exec("mkfifo go done; (read <go; seq 100000 && echo $? >done) &")
    assert box.exec("echo >go; cat done", timeout=30).stdout == "0\n"


def test_a_timeout_ends_all_that_the_command_started(box):
    box.exec("sleep 700 &")
    result = box.exec(
        "trap '' TERM; setsid -f env -i sleep 600; (sleep 600 &); echo so far; sleep 600", timeout=1
    )
    assert (result.timed_out, result.stdout, result.signal) == (True, "so far\n", signal.SIGKILL)
    until(lambda: sleepers(box) == "1")


def test_exit_124_is_no_timeout(box):
    result = box.exec("exit 124", timeout=60)
    assert (result.exit_code, result.timed_out) == (124, False)


def test_kill_ends_all_and_returns_the_output_so_far(box):
    command = box.start("setsid -f sleep 600; echo ready; sleep 600")
    assert next(iter(command)).text == "ready\n"
    command.kill()
    result = command.wait()
    assert (result.exit_code, result.stdout, result.timed_out) == (137, "ready\n", False)
    until(lambda: sleepers(box) == "0")


def test_a_signal_can_be_handled(box):
    command = box.start("trap 'exit 7' INT; echo ready; read", stdin_open=True)
    next(iter(command))
    with pytest.raises(errors.Invalid, match="NOPE"):
        command.signal("NOPE")
    command.signal("int")
    assert command.wait().exit_code == 7


def test_without_input_stdin_is_at_its_end(box):
    assert box.exec("wc -c", timeout=30).stdout == "0\n"


def test_large_input(box):
    data = random.Random(0).randbytes(50_000_000)
    assert box.exec("sha256sum", stdin=data).stdout[:64] == hashlib.sha256(data).hexdigest()
    assert box.exec("head -c 5", stdin=data).stdout_bytes == data[:5]
    assert b"".join(chunk.data for chunk in box.stream("cat", stdin=data)) == data
    assert box.files.list("/tmp") == []


def test_a_command_line_of_one_mebibyte(box):
    assert box.exec(f"printf %s {'x' * (1 << 20)} | wc -c").stdout == f"{1 << 20}\n"


def test_cut_output_says_so_and_keeps_both_ends(box):
    result = box.exec("echo first; yes € | head -n 50000000; echo last", max_output=2000)
    assert result.truncated and result.stdout_size == 200_000_011
    assert result.stdout.startswith("first\n€") and result.stdout.endswith("€\nlast\n")
    assert "bytes cut" in result.stdout and "\ufffd" not in result.stdout
    assert len(result.stdout_bytes) < 2100


def test_streaming_loses_nothing(box):
    command = box.stream("seq 12000000")
    digest = hashlib.sha256()
    for chunk in command:
        digest.update(chunk.data)
    assert command.ended.exit_code == 0
    assert digest.hexdigest() == box.exec("seq 12000000 | sha256sum").stdout[:64]


def test_the_same_id_runs_once(box):
    def run(_):
        return box.exec("echo x >>count; cat count", id="once").stdout

    with ThreadPoolExecutor(10) as threads:
        assert set(threads.map(run, range(10))) == {"x\n"}
    with pytest.raises(errors.Conflict, match="belongs to"):
        box.exec("something else", id="once")


def test_background_commands_are_listed_and_attached_from_an_offset(box):
    command = box.start("printf 0123456789; read", id="job", stdin_open=True)
    assert [(c.id, c.running) for c in box.commands()] == [("job", True)]
    command.send("\n", close=True)
    assert command.wait().exit_code == 0
    assert [(c.text, c.offset) for c in box.command("job").output(6)] == [("6789", 6)]
    with pytest.raises(errors.NotFound):
        box.command("other").wait()


def test_a_late_reader_is_told_what_it_missed(box):
    command = box.start("head -c 100000 /dev/zero", max_output=2000)
    command.wait()
    chunks = list(command)
    assert sum(len(c.data) for c in chunks) == 2000 and sum(c.skipped for c in chunks) == 98000


def test_output_as_json_lines(daemon, box):
    command = box.start(r"printf 'a\xff'; exit 2")
    response = daemon.http.get(f"/v1/sandboxes/{box.thread}/commands/{command.id}/output")
    output, end = map(json.loads, response.iter_lines())
    assert (output["type"], output["text"], output["base64"]) == ("stdout", "a\ufffd", "Yf8=")
    assert (end["type"], end["exit_code"]) == ("exit", 2)


def test_kill_minus_one_leaves_the_sandbox_usable(box):
    victim = box.start("sleep 600")
    box.exec("kill -9 -1; kill -9 1; kill -STOP 1; kill -INT 1")
    assert victim.wait().signal == signal.SIGKILL
    after = box.exec("echo alive")
    assert (after.stdout, after.notices) == ("alive\n", [])


def test_running_out_of_memory_is_explained(box):
    result = box.exec(["python", "-c", "b'x' * (1 << 30)"])
    assert result.exit_code == 137 and "ran out of memory" in result.notices[0]
    assert box.exec("true").notices == []


def test_a_fork_bomb_is_explained_and_leaves_the_sandbox_usable(daemon, box):
    require_process_limit(box, 256)
    box.files.write("bomb.py", BOMB)
    bomb = "python bomb.py"
    result = box.exec(bomb, timeout=2)
    assert result.timed_out and "limit of 256 processes" in result.notices[0]

    box.exec(bomb + " >/dev/null 2>&1 &")
    until(lambda: len(daemon.container(box).top()["Processes"]) > 240)
    after = box.exec("echo alive | cat", timeout=60)
    assert after.stdout == "alive\n" and "were killed" in after.notices[0]


def test_measuring_a_sandbox_at_its_limit_of_processes_kills_nothing(daemon, box):
    require_process_limit(box, 256)
    box.files.write("bomb.py", BOMB)
    with ThreadPoolExecutor() as threads:
        crowd = threads.submit(box.exec, "python bomb.py", timeout=100)
        until(lambda: len(daemon.container(box).top()["Processes"]) > 250)
        with suppress(httpx.ReadTimeout):  # It waits for a place.
            daemon.http.get("/v1/usage", timeout=1)
        assert not crowd.done()
        box.exec("true", timeout=60)
        assert crowd.result().exit_code == 137
