"""Nothing acknowledged is lost in a fault. `SEED=N pytest -m long -s tests/faults` tries more."""

import os
import sys

import pytest

from ..harness.daemon import Daemon
from ..harness.disk import small_disk
from ..harness.engine import IMAGE, PrivateEngine
from ..harness.provider import with_model
from . import broken
from .trial import Trial

POLICY = 'unknown = "deny"\n[hosts]\n"origin.test" = "127.0.0.1"'
SEED = os.environ.get("SEED", "0")
long = pytest.mark.long


@pytest.fixture(scope="module")
def site(daemon, tmp_path_factory):
    """The engine sees only what was mounted before it started."""
    with small_disk(tmp_path_factory.mktemp("faults") / "disk") as disk, PrivateEngine() as engine:
        engine.import_tiny_image(box := daemon.client.sandbox("tiny-image"))
        box.delete()
        yield disk, engine


@pytest.fixture
def try_faults(site, provider, model, web, tmp_path):
    def run(count, kinds, flaw=None):
        settings = with_model(provider, image=IMAGE, pool_size=1, reconcile_seconds=0.5)
        settings["env"] |= engine.env
        daemon = Daemon(tmp_path, POLICY, state=disk / tmp_path.name, **settings)
        if flaw:
            daemon.program = (sys.executable, "-m", broken.__name__, flaw.__name__)
        with daemon:
            print(Trial(daemon, engine, model, web, SEED).run(count, kinds))

    disk, engine = site
    return run


@pytest.mark.timeout(3000)
@pytest.mark.parametrize(
    ("count", "more"), [(12, ()), pytest.param(210, [Trial.kill_engine], marks=long)]
)
def test_nothing_acknowledged_is_lost(try_faults, count, more):
    try_faults(count, [*Trial.FAULTS, *more])


@pytest.mark.parametrize(
    ("flaw", "finding"),
    [
        (broken.forgets_revocations, "revocation was lost|had no grant"),
        pytest.param(broken.ignores_grants, "had no grant", marks=long),
        pytest.param(broken.ignores_ids, "ran twice", marks=long),
        pytest.param(broken.writes_files_to_memory, "file was lost", marks=long),
        pytest.param(broken.loses_messages, "message was lost", marks=long),
        pytest.param(broken.leaves_runs, "run is stuck", marks=long),
        pytest.param(broken.leaves_volumes, "orphaned", marks=long),
    ],
)
def test_the_harness_finds_a_flaw(try_faults, flaw, finding):
    with pytest.raises(AssertionError, match=finding):
        try_faults(12, [Trial.kill_daemon], flaw)
