"""A daemon under a cap on memory. The cap on time is pytest's timeout."""

import resource
from pathlib import Path

import pytest

from tests.conftest import POLICY
from tests.harness.daemon import Daemon
from tests.harness.provider import with_model

from . import MIB


def memory(daemon, figure):
    lines = Path(f"/proc/{daemon.process.pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) << 10 for line in lines if line.startswith(figure))


@pytest.fixture(scope="package")
def shared(tmp_path_factory, provider):
    settings = with_model(provider, hold_seconds=0, pool_size=1, disk="1GiB")
    with Daemon(tmp_path_factory.mktemp("capped"), POLICY, **settings) as made:
        # This stops a runaway. It counts what is reserved, so the peak is checked apart.
        resource.prlimit(made.process.pid, resource.RLIMIT_DATA, (4 << 30, 4 << 30))
        made.client.create_thread(model=settings["model"]).delete()  # Waits for its imports.
        yield made


@pytest.fixture
def capped(shared):
    """A test may add `allowance` to the daemon's memory, which must answer afterwards."""
    Path(f"/proc/{shared.process.pid}/clear_refs").write_text("5")  # Forgets the peak.
    before, shared.allowance = memory(shared, "VmRSS"), 300 * MIB
    yield shared
    assert shared.http.get("/healthz").status_code == 200
    assert memory(shared, "VmHWM") - before < shared.allowance


@pytest.fixture
def daemon(capped):
    """For the `box` and `new_box` fixtures."""
    return capped


@pytest.fixture
def agent(capped):
    """For the `thread` fixture."""
    return capped
