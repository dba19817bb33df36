"""What `sandboxd` does before any one command runs: help, version, imports and completion."""

import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

from sandboxd.cli import COMMANDS
from tests.harness.daemon import SANDBOXD


def run(*words, **options):
    return subprocess.run(words, capture_output=True, text=True, **options)


def commands_by_heading(help):
    sections = re.findall(r"^(\w.*):\n((?:  .*\n)+)", help, re.MULTILINE)
    return {heading: re.findall(r"^  (\w+)", rows, re.MULTILINE) for heading, rows in sections}


def test_help_lists_every_command_under_a_heading():
    alone = commands_by_heading(run(sys.executable, "-m", "sandboxd", "--help").stdout)
    for heading, _, names in COMMANDS:
        assert set(names) <= set(alone[heading])
    with_agent = commands_by_heading(run(SANDBOXD, "--help").stdout)
    assert with_agent.pop("Talking to the agent") == ["chat", "console", "thread"]
    assert len(with_agent.pop("What a team shares")) == 7
    assert with_agent == alone


def test_version():
    assert run(SANDBOXD, "--version").stdout == f"sandboxd {version('sandboxd')}\n"


def test_a_double_dash_alone_is_an_error():
    done = run(SANDBOXD, "--")
    assert done.returncode == 2 and "Missing command" in done.stderr


def test_a_mistyped_command_gets_a_suggestion():
    done = run(SANDBOXD, "exce")
    assert done.returncode == 2 and "Did you mean 'exec'?" in done.stderr


@pytest.mark.parametrize("line", ["exec {box} -e A=1 true", "ls --json", "policy ls", "token ls"])
def test_a_command_imports_nothing_slow(daemon, box, line):
    env = daemon.env | {"PYTHONPROFILEIMPORTTIME": "1"}
    done = daemon.cli(*line.format(box=box.thread).split(), env=env)
    imported = set(re.findall(r"\| +([\w.]+)$", done.stderr, re.MULTILINE))
    assert done.returncode == 0 and "click" in imported
    assert not imported & {"asyncio", "pydantic", "rich", "websockets", "sandboxd_agent.client"}
    assert not imported & {"shutil", "tarfile", "tempfile", "urllib.request"}


def test_a_users_own_agent_module_is_left_alone(daemon, box, tmp_path):
    (tmp_path / "agent.py").write_text("raise SystemExit('The user agent.py was imported.')")
    paths = [str(tmp_path), *filter(None, [daemon.env.get("PYTHONPATH")])]
    options = {"env": daemon.env | {"PYTHONPATH": ":".join(paths)}, "cwd": tmp_path}
    assert "was imported" in run(sys.executable, "-c", "import agent", **options).stderr
    assert "Talking to the agent" in daemon.cli("--help", **options).stdout
    assert daemon.cli("exec", box.thread, "echo", "hi", **options).stdout == "hi\n"
    assert daemon.cli("thread", "ls", **options).returncode == 0


def test_bash_completes_once_that_is_installed(daemon, box, tmp_path):
    box.wake()
    path = f"{Path(SANDBOXD).parent}:{daemon.env['PATH']}"
    env = daemon.env | {"HOME": str(tmp_path), "SHELL": "/bin/bash", "PATH": path}
    (tmp_path / ".bashrc").write_text("mine=1")
    for _ in range(2):
        assert daemon.cli("--install-completion", env=env).returncode == 0
    assert (tmp_path / ".bashrc").read_text().count("\nsource ") == 1

    def complete(line):
        script = """. ~/.bashrc; COMP_WORDS=(sandboxd "$@") COMP_CWORD=$#
            _sandboxd_completion sandboxd; echo "${COMPREPLY[@]}" """
        done = run("bash", "-c", script, "bash", *line.split(), env=env)
        assert not done.stderr
        return done.stdout.split()

    assert complete("ch") == ["checkpoint", "chat"]
    assert complete("checkpoint t") == ["take"]
    assert complete("exec --ti") == ["--timeout"]
    assert complete("exec dev job -d x") == []
    assert box.thread in complete(f"exec {box.thread[:-1]}")
    assert box.thread in complete(f"log --thread {box.thread[:-1]}")


def test_completion_for_other_shells(daemon, tmp_path):
    def as_user_of(shell, option):
        return daemon.cli(option, env=daemon.env | {"HOME": str(tmp_path), "SHELL": shell})

    for shell, file in {"zsh": "_sandboxd", "fish": "sandboxd.fish"}.items():
        as_user_of(shell, "--install-completion")
        [script] = tmp_path.rglob(file)
        assert as_user_of(shell, "--show-completion").stdout == script.read_text() + "\n"
    assert "fpath+=~/.zfunc" in (tmp_path / ".zshrc").read_text()
    assert "bash, zsh or fish" in as_user_of("/bin/csh", "--install-completion").stderr
