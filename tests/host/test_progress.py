"""Set-up prints one line for each step, and a step's own output only when it fails."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path
from unittest.mock import Mock

import pexpect
import pytest

from sandboxd.errors import EngineError, SetupError
from sandboxd.host import engine, image, packages
from tests.harness import ROOT

NOISY = "seq 100; echo warning >&2"
END_OF_NOISE = "".join(f"{number}\n" for number in range(87, 101)) + "warning"
FAKE_PYTHON = """
[ "$1" = -m ] || exit 0
mkdir -p .venv/bin && cp "$(command -v pip)" "$(command -v sandboxd)" .venv/bin
"""


@pytest.fixture
def fake(tmp_path, monkeypatch):
    """Give a function that puts a shell script on the PATH, in place of the program of its name."""
    (directory := tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", f"{directory}:{os.environ['PATH']}")

    def write(name, script):
        (directory / name).write_text(f"#!/bin/sh\n{script}\n")
        (directory / name).chmod(0o755)

    return write


@pytest.fixture
def logs(tmp_path, monkeypatch):
    """Give the directory in which the steps of `sandboxd setup` keep their logs."""
    (directory := tmp_path / "logs").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(directory))
    return directory


@pytest.fixture
def clone(tmp_path, fake, monkeypatch):
    """Give a directory with the Makefile. Its pip and npm write their arguments to `calls`."""
    for name in ("MAKEFLAGS", "MAKELEVEL", "PYTHON"):  # `make test` may have set these.
        monkeypatch.delenv(name, raising=False)
    (tmp_path / "agent/console/src").mkdir(parents=True)
    shutil.copy(ROOT / "Makefile", tmp_path)
    for name in ("pyproject.toml", "constraints.txt"):
        (tmp_path / name).touch()
    for name in ("package-lock.json", "index.html"):
        (tmp_path / "agent/console" / name).touch()
    fake("python3", FAKE_PYTHON)
    fake("sandboxd", "true")
    fake("pip", f'echo "$@" >>calls; {NOISY}')
    fake("npm", f'echo "$@" >>calls; mkdir -p agent/console/node_modules; {NOISY}')
    return tmp_path


def make(clone, target):
    return subprocess.run(["make", target], cwd=clone, capture_output=True, text=True)


def test_make_run_is_quiet_and_installs_no_tools_for_tests(clone):
    result = make(clone, "run")
    assert (result.returncode, result.stdout) == (0, "")
    assert result.stderr.splitlines() == [
        "sandboxd: Installing Python packages into .venv.",
        "sandboxd: Installing the console's packages.",
        "sandboxd: Building the console.",
    ]
    pip, npm, _ = (clone / "calls").read_text().splitlines()
    assert pip.endswith("--editable .") and npm.endswith("--omit=dev")


def test_make_shows_the_end_of_a_failed_step_and_tries_it_again(clone, fake):
    fake("pip", f"{NOISY}; exit 1")
    for _ in range(2):
        result = make(clone, "run")
        assert result.returncode and "console" not in result.stderr
        assert f"The end of .logs/pip.log:\n{END_OF_NOISE}\n" in result.stderr
    assert len((clone / ".logs/pip.log").read_text().splitlines()) == 101


def test_make_shows_a_terminal_that_a_step_is_alive(clone, fake):
    os.mkfifo(clone / "gate")
    fake("pip", "cat gate")
    terminal = pexpect.spawn("make", ["setup"], cwd=clone, encoding="utf-8")
    terminal.expect_exact(".venv..")
    (clone / "gate").write_text("unseen")
    assert terminal.read().strip(".") == "\r\n" and terminal.wait() == 0


def test_apt_get_is_quiet_even_if_its_update_fails(fake, logs, capfd):
    fake("apt-get", f'{NOISY}; [ "$1" = install ]')
    packages.install("one", "two")
    assert capfd.readouterr() == ("", "sandboxd: Installing with apt-get: one, two.\n")
    assert list(logs.iterdir()) == []


def test_a_failure_of_apt_get_shows_the_end_of_its_log(fake, logs):
    fake("apt-get", f"{NOISY}; exit 100")
    with pytest.raises(SetupError, match=r"apt-get.*install.*status 100") as raised:
        packages.install("one")
    [log] = logs.iterdir()
    assert str(raised.value).endswith(f"The end of {log}:\n{END_OF_NOISE}")
    assert len(log.read_text().splitlines()) == 202


def test_a_terminal_sees_the_latest_line_of_a_step(fake, tmp_path):
    os.mkfifo(gate := tmp_path / "gate")
    fake("apt-get", f'[ "$1" = update ] || {{ echo Unpacking; cat {gate}; }}')
    code = "from sandboxd.host.packages import install; install('one')"
    environment = os.environ | {"TERM": "xterm"}
    terminal = pexpect.spawn(sys.executable, ["-c", code], env=environment, encoding="utf-8")
    terminal.expect(r"[1-9]\d* s  Unpacking")
    gate.write_text("")
    terminal.read()
    assert terminal.wait() == 0


def build(recipe, name, command):
    (recipe / "Dockerfile").write_text(f"ARG BASE\nFROM $BASE\nRUN {command} # {name}\n")
    image.build(engine.connect(), recipe, name, image.name_for(image.RECIPE))


def test_an_image_is_built_quietly(tmp_path_factory, logs, capfd):
    name = f"sandboxd-tests:{uuid.uuid4().hex}"
    build(tmp_path_factory.mktemp("recipe"), name, NOISY)
    engine.connect().api.remove_image(name)
    assert re.fullmatch(f"sandboxd: Building the image {name}.*\n", capfd.readouterr().err)
    assert list(logs.iterdir()) == []


def test_a_failed_build_shows_the_end_of_its_log(tmp_path_factory, logs):
    with pytest.raises(SetupError, match=r"(?s)code: 3\n.*\n100\n") as raised:
        build(tmp_path_factory.mktemp("recipe"), "sandboxd-tests:never", "seq 100; exit 3")
    log = Path(re.search(r"The end of (.*):", str(raised.value))[1])
    assert "\n1\n" in log.read_text() and "\n1\n" not in str(raised.value)


def test_without_a_registry_the_base_image_is_made_quietly(fake, logs, capfd, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 1000)  # Root would not try a registry.
    fake("mmdebstrap", "seq 100 >&2; echo archive")
    imported = []
    without_images = Mock(spec=engine.Engine)
    without_images.has_image.return_value = False
    without_images.pull.side_effect = EngineError("No route.")
    without_images.import_image = lambda archive, _: imported.append(Path(archive).read_text())
    without_images.build.return_value = ["Step 1/1"]
    name = image.ensure(without_images)
    assert capfd.readouterr().err.splitlines() == [
        "sandboxd: Pulling debian:bookworm-slim.",
        "sandboxd: No registry answers. No route.",
        "sandboxd: Making a Debian base image.",
        f"sandboxd: Building the image {name}. This takes a few minutes, once.",
    ]
    assert imported == ["archive\n"] and list(logs.iterdir()) == []
