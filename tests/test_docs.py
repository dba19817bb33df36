"""The docs' examples that are marked `tested`, run as a reader would."""

import re
import subprocess
import sys
from pathlib import Path

import pexpect
import pytest

from tests.harness import ROOT
from tests.harness.provider import with_model

POLICY = '[hosts]\n"example.com" = "127.0.0.1"'


def examples(page):
    found = re.findall(r"^```(\w+) tested\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    return [(language, text) for language, text in found]


def environment(daemon):
    path = f"{Path(sys.executable).parent}:{daemon.env['PATH']}"
    return daemon.env | {"PATH": path, "SANDBOXD_URL": daemon.url, "SANDBOXD_TOKEN": daemon.token}


def local(text, web):
    return text.replace("https://", "http://").replace("example.com", f"example.com:{web.port}")


def test_the_first_screen(start_daemon, web, tmp_path):
    env = environment(start_daemon(POLICY))
    script = local(examples(ROOT / "README.md")[0][1], web)
    terminal = pexpect.spawn("bash", ["-c", script], env=env, cwd=tmp_path, encoding="utf-8")
    terminal.expect(r"Oslo +7")
    terminal.expect(r"sandboxd: .*example\.com")
    terminal.expect_exact("hello from the origin")
    terminal.expect_exact("asleep")
    terminal.expect_exact("$ ")
    terminal.sendline("ls; exit")
    assert "sales.csv" in terminal.read() and terminal.wait() == 0
    assert len(web.seen) == 1


PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if examples(page)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples(page, start_daemon, web, tmp_path, provider, model):
    talks_to_a_model = any("thread" in text for _, text in examples(page))
    env = environment(start_daemon(POLICY, **with_model(provider) if talks_to_a_model else {}))
    for language, text in examples(page)[page.name == "README.md" :]:
        command = [*{"python": ["python", "-c"], "sh": ["bash", "-ec"]}[language], local(text, web)]
        run = subprocess.run(
            command, env=env, cwd=tmp_path, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )
        assert run.returncode == 0, text + run.stderr


def test_the_architecture_names_files_that_exist():
    text = (ROOT / "docs/architecture.md").read_text()
    sections = re.findall(r"^## The files in (\S+)\n(.*?)(?=^## )", text, re.DOTALL | re.MULTILINE)
    named = [
        ROOT / name if name.startswith("sandboxd/") else ROOT / directory / name
        for directory, section in sections
        for name in re.findall(r"`([\w/]+(?:/|\.py|\.tsx?|\.css))`", section)
    ]
    assert len(sections) == 3 and len(named) > 100
    assert [path for path in named if not path.exists()] == []
