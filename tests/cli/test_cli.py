import json
import random
import shlex
import signal
import subprocess

import pexpect
import pytest

from tests.harness import until
from tests.harness.daemon import SANDBOXD


def test_exec_is_like_a_local_command(daemon, box):
    data = random.Random(0).randbytes(40_000_000)
    line = "cat; echo oops >&2; exit 3"
    run = daemon.cli("exec", box.thread, "--", "sh", "-c", line, input=data, text=False)
    assert (run.returncode, run.stderr) == (3, b"oops\n") and run.stdout == data


def test_exec_options(daemon, box):
    run = daemon.cli("exec", box.thread, "-e", "A=b=c", "--cwd", "/tmp", "--", "echo $A $PWD")
    assert run.stdout == "b=c /tmp\n"
    run = daemon.cli("exec", box.thread, "--timeout", 0.2, "--", "sleep", 600)
    assert run.returncode == 124 and "timed out" in run.stderr
    run = daemon.cli("exec", "no good", "--", "true")
    assert run.returncode == 125 and "thread id" in run.stderr


def test_root_is_used_only_when_asked_for(start_daemon):
    daemon = start_daemon(allow_root=True)
    assert daemon.cli("exec", "t", "whoami").stdout == "user\n"
    assert daemon.cli("exec", "t", "--root", "whoami").stdout == "root\n"
    assert daemon.cli("policy", "learn", "x", "--root", "whoami").stdout == "root\n"
    for options, user in ([[], "user"], [["--root"], "root"]):
        shell = daemon.terminal("shell", "t", *options)
        shell.sendline("echo is:$(whoami); exit")
        shell.expect_exact(f"is:{user}")


@pytest.mark.parametrize(
    ("line", "output"),
    [
        ("{box} ls -1d /tmp", "/tmp\n"),
        ("{box} ls -d /tmp", "/tmp\n"),
        ("{box} grep -n root: /etc/group", "1:root:x:0:\n"),
        ("{box} echo -h", "-h\n"),
        ("{box} echo install -e .", "install -e .\n"),
        ("{box} echo a -x -- --timeout 5", "a -x -- --timeout 5\n"),
        ("{box} -- echo a --timeout 5 -- -d", "a --timeout 5 -- -d\n"),
        ("--cwd /tmp {box} -neA=1 sh -c 'echo $A $PWD'", "1 /tmp\n"),
        ("{box} -e A=1 'echo $A'", "1\n"),
        ("{box} 'echo $A $PWD' -e A=1 --cwd /tmp", "1 /tmp\n"),
    ],
)
def test_exec_needs_no_double_dash(daemon, box, line, output):
    run = daemon.cli("exec", *shlex.split(line.format(box=box.thread)))
    assert (run.returncode, run.stdout, run.stderr) == (0, output, "")


@pytest.mark.parametrize(
    "words",
    ["job -d", "job -e A=1", "sleep 5 --timeout 5", "make --cwd /tmp all", "ls -- -la"],
)
def test_exec_refuses_options_that_could_be_the_programs_or_its_own(daemon, words):
    run = daemon.cli("exec", "unclear", *words.split())
    assert run.returncode == 125 and f"sandboxd exec unclear -- {words}\n" in run.stderr
    assert daemon.cli("ls", "unclear").returncode == 1


def test_exec_blames_the_option_that_is_wrong(daemon):
    assert "'--timeout'" in daemon.cli("exec", "t", "--timeout", "soon", "ls", "-la").stderr
    assert "--env UNSET" in daemon.cli("exec", "t", "-e", "UNSET", "ls", "-la").stderr
    assert "--tiemout" in daemon.cli("exec", "t", "--tiemout", 5, "ls", "-la").stderr
    assert daemon.cli("exec", "t", "-h").stdout.startswith("Usage: sandboxd exec")


def test_policy_learn_reads_its_command_as_exec_does(daemon):
    assert daemon.cli("policy", "learn", "x", "ls", "-d", "/tmp").stdout == "/tmp\n"
    run = daemon.cli("policy", "learn", "x", "job", "--replace")
    assert "sandboxd policy learn x <sandboxd's options> -- job\n" in run.stderr


def test_exec_passes_signals_on_and_ends_with_its_reader(daemon, box):
    def start(line):
        command = [SANDBOXD, "exec", "-n", box.thread, "--", line]
        process = subprocess.Popen(command, env=daemon.env, stdout=subprocess.PIPE)
        process.stdout.readline()
        return process

    with start("trap 'exit 9' TERM; echo ready; sleep 600 & wait") as process:
        process.send_signal(signal.SIGTERM)
        assert process.wait() == 9
    with start("yes") as process:
        process.stdout.close()
        assert process.wait() == 128 + signal.SIGPIPE
    until(lambda: not any(command.running for command in box.commands()))


def test_background_commands(daemon, box):
    id = daemon.cli("exec", "-d", box.thread, "--", "echo hi; sleep 600 #\x1b[2J").stdout.strip()
    listing = daemon.cli("ps", box.thread).stdout
    assert "running" in listing and "\x1b" not in listing
    daemon.cli("kill", box.thread, id)
    run = daemon.cli("attach", box.thread, id)
    assert (run.returncode, run.stdout) == (137, "hi\n")


def test_cp(daemon, box, tmp_path):
    (tmp_path / "d").mkdir()
    (tmp_path / "d/[b]a.csv").write_text("x")
    assert daemon.cli("cp", tmp_path / "d", f"{box.thread}:").returncode == 0
    bar = daemon.terminal("cp", f"{box.thread}:d/[b]a.csv", tmp_path)
    assert "[b]a.csv" in (shown := bar.read()) and "1/1" in shown
    assert (tmp_path / "[b]a.csv").read_text() == "x"
    assert "No such file" in daemon.cli("cp", f"{box.thread}:missing", tmp_path).stderr
    assert "no sandbox" in daemon.cli("cp", "mistyped:a", tmp_path).stderr


def test_cp_with_stdin_and_stdout(daemon, box, tmp_path):
    daemon.cli("cp", "-", f"{box.thread}:a", input="new\n")
    (log := tmp_path / "log").write_text("old\n")
    with log.open("a") as out:
        for name in ("-", "/dev/stdout", "/dev/fd/1"):
            daemon.cli("cp", f"{box.thread}:a", name, stdout=out, capture_output=False)
    assert log.read_text() == "old\nnew\nnew\n"


def test_records(daemon, box):
    assert (
        json.loads(daemon.cli("allow", box.thread, "A.test", "--json").stdout)[0]["host"]
        == "a.test"
    )
    assert daemon.cli("revoke", box.thread, "a.test").returncode == 0
    assert json.loads(daemon.cli("grants", box.thread, "--json").stdout) == []
    assert "asleep" in daemon.cli("sleep", box.thread).stdout
    listed = {s["thread"]: s["state"] for s in json.loads(daemon.cli("ls", "--json").stdout)}
    assert listed[box.thread] == "asleep"
    assert [daemon.cli("rm", box.thread).returncode for _ in range(2)] == [0, 1]


def open_shell(daemon, box, **options):
    shell = daemon.terminal("shell", box.thread, **options)
    shell.expect_exact("$ ")
    return shell


def test_the_shell_is_a_real_terminal(daemon, box):
    shell = open_shell(daemon, box, dimensions=(30, 100))
    shell.sendline("stty size; sleep 600")
    shell.expect_exact("30 100")
    until(lambda: box.exec("pgrep sleep").stdout)
    shell.sendintr()
    shell.expect_exact("$ ")
    shell.setwinsize(40, 120)
    shell.sendline("until stty size | grep 40; do :; done; vim note")
    shell.expect_exact("40 120")
    shell.expect_exact("[New]")
    shell.send("ihéllo\x1b:wq\r")
    shell.expect_exact("$ ")
    assert box.files.read_text("note") == "héllo\n"
    shell.sendline("seq 50000; exit 5")
    assert "".join(f"{n}\r\n" for n in range(2, 50001)) in shell.read()
    assert shell.wait() == 5


def test_detach_attach_and_share(daemon, box):
    first = open_shell(daemon, box)
    first.sendline("kept=yes; echo $((6 * 7))")
    first.expect_exact("42")
    first.sendcontrol("]")
    first.expect_exact("Detached")
    daemon.cli("sleep", box.thread)
    pair = [daemon.terminal("shell", box.thread) for _ in range(2)]
    for shell in pair:
        shell.expect_exact("42")
    pair[0].sendline("echo kept:$kept; exit")
    for shell in pair:
        shell.expect_exact("kept:yes")
        shell.expect(pexpect.EOF)
        assert shell.wait() == 0
