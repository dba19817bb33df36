"""The client's docstrings, and the page that is made from them."""

import inspect
import re
import subprocess
import sys

import pytest

import sandboxd
from docs import make_reference
from sandboxd.client.blocking import Facade
from tests.harness import ROOT


def public_methods(kind):
    return [(n, m) for n, m in inspect.getmembers(kind, inspect.isfunction) if n[0] != "_"]


def blocking_classes():
    """Every blocking class that a user meets. The agent's `Client` stands for its base class."""
    client = sandboxd.Client
    return [client, *(kind for kind in Facade.__subclasses__() if kind is not client.__base__)]


def test_the_page_is_up_to_date():
    fresh = make_reference.PAGE.read_text() == make_reference.page()
    assert fresh, "Run `python docs/make_reference.py`."


@pytest.mark.parametrize("kind", blocking_classes(), ids=lambda kind: kind.__name__)
def test_every_public_method_has_a_docstring_and_is_on_the_page(kind):
    page = make_reference.PAGE.read_text()
    for name, method in public_methods(kind):
        assert method.__doc__, name
        assert f"#### {kind.__name__}.{name}\n" in page


@pytest.mark.parametrize("path", [path for path in make_reference.CLIENT if "Async" in path])
def test_every_parameter_is_described(path):
    module, _, kind = path.rpartition(".")
    for name, method in public_methods(getattr(sys.modules[module], kind)):
        arguments = (inspect.getdoc(method) or "").partition("Args:\n")[2].partition("\n\n")[0]
        described = re.findall(r"^    \**(\w+): ", arguments, re.MULTILINE)
        assert method.__doc__ and described == list(inspect.signature(method).parameters)[1:], name


TYPED = """
from typing import assert_type

from sandboxd import AsyncClient, Chunk, Client, Result, Sandbox, Thread
from sandboxd import Clinet  # type: ignore[attr-defined]

client = Client(read_timeout=None)
box = client.sandbox("t")
assert_type(box.exec("true", timeout=1), Result)
assert_type(box.fork("u"), Sandbox)
assert_type(next(iter(box.stream("true"))), Chunk)
assert_type(client.create_thread(), Thread)
assert_type(client.library.read("id"), bytes)
box.exec("true", timeuot=1)  # type: ignore[call-arg]


async def main() -> None:
    async with AsyncClient() as other:
        assert_type(await other.sandbox("t").exec("true"), Result)
        assert_type(await other.thread("t").markdown(), str)
"""


def test_a_type_checker_sees_the_whole_client():
    """In strict mode, an `ignore` that is not needed is an error too."""
    checked = subprocess.run(
        [sys.executable, "-m", "mypy", "--strict", "--config-file=", "-c", TYPED],
        env={"MYPYPATH": "agent"},
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    assert checked.returncode == 0, checked.stdout + checked.stderr
