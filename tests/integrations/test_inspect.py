"""Inspect's own conformance suite."""

import pytest
from inspect_ai.util._sandbox.self_check import *  # noqa: F403

from sandboxd.integrations.inspect import Sandboxd
from tests.harness.daemon import Daemon

pytestmark = pytest.mark.anyio


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    with Daemon(
        tmp_path_factory.mktemp("daemon"), templates={"default": "allow_root = true"}
    ) as made:
        yield made


@pytest.fixture
async def sandbox_env(daemon, monkeypatch):
    monkeypatch.setenv("SANDBOXD_URL", daemon.url)
    monkeypatch.setenv("SANDBOXD_TOKEN", daemon.token)
    made = await Sandboxd.sample_init("task", None, {})
    yield made["default"]
    await Sandboxd.sample_cleanup("task", None, made, False)
