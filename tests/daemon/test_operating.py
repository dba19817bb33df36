import json
import os
import subprocess
import sys

import pytest

from tests.harness import ROOT
from tests.harness.daemon import Daemon
from tests.harness.provider import with_model
from tests.harness.watching import finish


@pytest.mark.parametrize("kind", ["wheel", pytest.param("git URL", marks=pytest.mark.long)])
def test_it_works_when_installed_from(kind, tmp_path):
    def sh(*command):
        subprocess.run(command, cwd=tmp_path, check=True)

    sh("git", "clone", "-q", ROOT, "clone")
    sh(sys.executable, "-m", "venv", "env")
    source = f"git+file://{tmp_path}/clone"
    if kind == "wheel":
        sh("env/bin/pip", "wheel", "-q", "--no-deps", "./clone")
        (tmp_path / "clone/agent/console/dist").rename(tmp_path / "built")
        source = next(tmp_path.glob("*.whl"))
    sh("env/bin/pip", "install", "-q", "--no-compile", "-c", ROOT / "constraints.txt", source)
    daemon = Daemon(tmp_path / "home", pool_size=0)
    daemon.program = (tmp_path / "env/bin/sandboxd",)
    with daemon:
        assert daemon.cli("exec", "t", "--", "echo hi", cwd=tmp_path).stdout == "hi\n"
        assert daemon.client.sandbox("t").run_python("6 * 7").text == "42"
        assert "/assets/" in daemon.http.get("/").text


def test_importing_the_client_loads_no_server_code():
    code = (
        "import sys; from sandboxd import Client;"
        " print({'fastapi', 'docker', 'pydantic', 'sqlalchemy'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_metrics_and_logs(start_daemon, provider, model):
    daemon = start_daemon(log_format="json", **with_model(provider))
    run = finish(daemon.client.create_thread())
    metrics = daemon.http.get("/metrics").text
    assert 'sandboxes{state="awake"} 1.0' in metrics and '{status="finished"} 1.0' in metrics
    log = daemon.log.read_text()
    last = json.loads(log.splitlines()[-1])
    assert (last["message"], last["thread_id"], last["run_id"]) == (
        "A run is finished",
        run.thread,
        run.id,
    )
    assert daemon.token not in log and "provider-secret" not in log
    assert "ticket" not in daemon.console


def test_behind_a_reverse_proxy(start_daemon):
    daemon = start_daemon(public_url="https://box.test")
    for origin, status in (("https://box.test", 200), ("https://other.test", 403)):
        headers = {"Host": "box.test", "Origin": origin}
        assert daemon.http.get("/v1/me", headers=headers).status_code == status
    assert daemon.console.startswith("https://box.test/#")


def test_purge_asks_and_leaves_others_alone(tmp_path, box):
    box.wake()
    daemon = Daemon(tmp_path).start()
    daemon.client.sandbox("t").wake(project="p")
    ours = {"label": f"sandboxd.daemon={daemon.id}"}
    assert "already serving" in daemon.cli("purge", "--yes").stderr
    daemon.kill()
    assert daemon.cli("purge", input="n\n").returncode and daemon.containers()
    assert daemon.cli("purge", input="y\n").returncode == 0
    assert (
        daemon.docker.api.containers(all=True, filters=ours)
        == daemon.docker.volumes.list(filters=ours)
        == []
    )
    assert os.listdir(daemon.state) == ["policies"] and box.exec("true").notices == []


def test_purge_counts_the_sandboxes_that_have_no_container(tmp_path):
    daemon = Daemon(tmp_path).start()
    containers = [daemon.client.sandbox(name).wake(project="p").container for name in "ab"]
    daemon.stop()
    daemon.docker.api.remove_container(containers[0], force=True)
    daemon.docker.api.remove_volume(containers[0])
    assert "Delete 2 sandboxes" in daemon.cli("purge", input="y\n").stdout


def test_purge_keeps_a_directory_named_content_that_is_no_store(tmp_path):
    daemon = Daemon(tmp_path).start()
    daemon.kill()
    (daemon.state / "content/index.db").rename(daemon.state / "content/the operator's")
    assert daemon.cli("purge", "--yes").returncode == 0
    assert (daemon.state / "content/the operator's").exists()


def test_the_shell_completes_thread_ids(daemon, box):
    box.wake()
    words = {"COMP_WORDS": f"sandboxd shell {box.thread[:-1]}", "COMP_CWORD": "2"}
    assert (
        f"plain,{box.thread}"
        in daemon.cli(
            env=daemon.env | words | {"_SANDBOXD_COMPLETE": "bash_complete"}
        ).stdout.split()
    )
