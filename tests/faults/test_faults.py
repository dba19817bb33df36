"""Nothing acknowledged is lost in a fault. `SEED=N pytest -m long -s tests/faults` tries more."""

import os
import sys

import pytest

from sandboxd import Client, errors
from tests.harness import until
from tests.harness.daemon import Daemon
from tests.harness.disk import full, small_disk
from tests.harness.engine import IMAGE, PrivateEngine
from tests.harness.provider import run, with_model
from tests.harness.watching import texts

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
    def attempt(count, kinds, flaw=None):
        settings = with_model(provider, image=IMAGE, pool_size=1, reconcile_seconds=0.5)
        settings["env"] |= engine.env
        daemon = Daemon(tmp_path, POLICY, state=disk / tmp_path.name, **settings)
        if flaw:
            daemon.program = (sys.executable, "-m", broken.__name__, flaw.__name__)
        with daemon:
            print(Trial(daemon, engine, model, web, SEED).run(count, kinds))

    disk, engine = site
    return attempt


@pytest.mark.timeout(3000)
@pytest.mark.parametrize(
    ("count", "more"), [(12, ()), pytest.param(210, [Trial.kill_engine], marks=long)]
)
def test_nothing_acknowledged_is_lost(try_faults, count, more):
    try_faults(count, [*Trial.FAULTS, *more])


def test_a_full_disk_is_named_and_a_run_goes_on_after_it(site, provider, model, tmp_path):
    with Daemon(tmp_path, state=site[0] / "full", **with_model(provider, pool_size=0)) as daemon:
        thread = daemon.client.create_thread()
        model.will(run("mkfifo gate; echo ran >>ran; cat gate"), "It is done.")
        thread.send("Go.")
        box = daemon.client.sandbox(thread.id)
        until(lambda: box.files.exists("ran"))
        with full(daemon.state):
            for refused in (lambda: thread.send("More."), lambda: thread.add_source("a", b"a")):
                with pytest.raises(errors.Full, match="disk that holds the daemon's state"):
                    refused()
            box.exec("echo opened >gate")
            until(lambda: "waits for room" in daemon.log.read_text())
        assert thread.wait().status == "finished" and "opened" in model.heard
        assert box.files.read("ran") == b"ran\n" and texts(thread, "message") == ["Go."]


def test_a_revocation_takes_effect_on_a_full_disk_and_outlasts_a_crash(site, tmp_path):
    with Daemon(tmp_path, state=site[0] / "revoking", pool_size=0) as daemon:
        box, token = daemon.client.sandbox("t"), daemon.client.tokens.create("runner")
        box.network.allow("a.test")
        link = box.preview(8000).url

        def check():
            assert box.network.grants() == [] and box.info().policy == "offline"
            assert daemon.http.get("/", headers={"Host": link.split("/")[2]}).status_code == 404
            with pytest.raises(errors.Unauthorized):
                Client(daemon.url, token.secret).sandboxes()

        with full(daemon.state):
            box.network.revoke("a.test")
            box.use_policy("offline")
            box.revoke_previews(8000)
            daemon.client.tokens.revoke(token.id)
            check()
            daemon.kill()
        daemon.start()
        check()
        box.use_policy("default")
        daemon.restart()
        assert box.info().policy == "default"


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
