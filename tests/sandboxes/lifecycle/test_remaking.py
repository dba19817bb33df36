"""A deleted sandbox never comes back looser than it was, unless an admin asks for that."""

import pytest

from sandboxd import Client, errors
from tests.harness.provider import run, with_model
from tests.harness.watching import finish

TEMPLATES = {"locked": 'policy = "offline"'}


def test_however_it_is_remade_it_keeps_its_policy(start_daemon, tmp_path):
    daemon = start_daemon(templates=TEMPLATES)
    runner = Client(daemon.url, daemon.client.tokens.create("runner").secret)
    box, open_box = runner.sandbox("t"), runner.sandbox("open")
    open_box.wake()
    open_box.export(tmp_path / "open.tar")
    box.use_policy("offline")
    for remake in (
        lambda: box.files.exists("f"),
        lambda: box.wake(template="default"),
        lambda: open_box.fork("t"),
        lambda: box.load(tmp_path / "open.tar"),
        lambda: (daemon.restart(), box.exec("true")),
    ):
        box.delete()
        remake()
        assert box.info().policy == "offline"
    assert daemon.client.sandbox("t").use_policy("default").policy == "default"


def test_leaving_a_template_or_a_project_takes_an_admin(start_daemon):
    daemon = start_daemon(templates=TEMPLATES)
    box = Client(daemon.url, daemon.client.tokens.create("builder").secret).sandbox("t")
    daemon.client.sandbox("other").wake(project="p")
    box.wake(template="locked", project="p")
    box.files.write("/project/f", "shared")
    box.delete()
    for asked, cause in (({"template": "default"}, "stricter"), ({"project": "q"}, "project")):
        with pytest.raises(errors.Forbidden, match=cause):
            box.wake(**asked)
    assert box.files.read("/project/f") == b"shared" and box.info().template == "locked"
    box.delete()
    assert daemon.client.sandbox("t").wake(template="default", project="q").policy == "default"


def test_a_refusal_outlasts_the_sandbox(daemon, box):
    box.exec("curl -s http://refused.test/")
    daemon.client.network.answer(box.network.pending()[0].id, allow=False)
    box.delete()
    box.wake()
    assert [(grant.host, grant.allowed) for grant in box.network.grants()] == [
        ("refused.test:80", False)
    ]


def test_a_threads_runs_go_on_after_its_sandbox_is_deleted(start_daemon, provider, model):
    daemon = start_daemon(templates=TEMPLATES, **with_model(provider))
    daemon.client.team.save("agents", "locked", {"template": "locked"})
    thread = daemon.client.create_thread(agent="locked")
    box = daemon.client.sandbox(thread.id)
    box.delete()
    box.files.write("f", "")
    model.will(run("true"))
    finish(thread)
    assert box.info().policy == "offline"
