"""Nothing deletes work that it does not know."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from sandboxd import Client, errors
from tests.harness import until
from tests.harness.daemon import Daemon

IGNORE_LINKS = shutil.ignore_patterns("links")


@pytest.mark.parametrize("command", ["serve", "purge"])
def test_a_copy_of_the_state_leaves_the_original_alone(start_daemon, tmp_path, command):
    live = start_daemon(pool_size=1)
    old, new = map(live.client.sandbox, ["old", "new"])
    old.exec("echo saved >f")
    live.cli("checkpoint", "all")
    live.stop()
    shutil.copytree(live.state, tmp_path / "sandboxd", ignore=IGNORE_LINKS)
    live.start()
    for box in (old, new):
        box.exec("echo precious >f; sleep 600 &")
    if command == "purge":
        assert live.cli("purge", "--state", tmp_path / "sandboxd", "--yes").returncode == 0
    else:
        with Daemon(tmp_path, pool_size=0) as copy:
            assert copy.client.sandbox("old").files.read("f") == b"saved\n"
            assert copy.client.sandbox("old").delete() and copy.client.host.strays() == []
            assert f"a copy of the one in {live.state}" in copy.log.read_text()
    for box in (old, new):
        result = box.exec("cat f; pgrep -c sleep")
        assert (result.stdout, result.notices) == ("precious\n1\n", [])


def test_a_state_that_has_moved_keeps_its_sandboxes(start_daemon, tmp_path):
    daemon = start_daemon()
    box = daemon.client.sandbox("t")
    box.files.write("f", "in no checkpoint")
    box.sleep(deep=True)
    daemon.stop()
    daemon.state = daemon.settings["state"] = daemon.state.rename(tmp_path / "moved")
    daemon.start()
    assert box.files.read("f") == b"in no checkpoint"


def test_what_an_older_database_does_not_know_is_kept_for_the_operator(start_daemon, tmp_path):
    # No pool yet: the kill below could cut short the removal of its container, and leave a stray.
    daemon = start_daemon(templates={"small": 'memory = "128MiB"'})
    daemon.stop()
    shutil.copytree(daemon.state, tmp_path / "older")
    daemon.settings["pool_size"] = 1
    daemon.start()
    until(daemon.pool)
    first, second = map(daemon.client.sandbox, ["first", "second"])
    first.files.write("f", "precious")
    second.wake(template="small", project="p")
    second.exec("echo shared >/project/f")
    second.sleep(deep=True)
    until(daemon.pool)
    daemon.kill()
    shutil.rmtree(daemon.state)
    shutil.copytree(tmp_path / "older", daemon.state)
    daemon.start()

    strays = json.loads(daemon.cli("strays", "ls", "--json").stdout)
    by_template = {stray["template"]: stray["id"] for stray in strays}
    assert len(strays) == 3 and by_template.keys() == {"default", "small", None}
    assert "default/second" in [stray["owner"] for stray in strays]
    runner = Client(daemon.url, daemon.client.tokens.create("runner").secret)
    with pytest.raises(errors.Forbidden):
        runner.host.remove_stray(by_template["default"])
    assert daemon.cli("strays", "adopt", by_template["small"], "second").returncode == 0
    assert second.files.read("/project/f") == b"shared\n"
    assert (second.info().template, second.info().policy) == ("small", "offline")
    with pytest.raises(errors.NotFound):
        daemon.client.host.remove_stray(by_template["small"])
    assert daemon.cli("strays", "rm", by_template["default"]).returncode == 0
    assert daemon.client.host.strays() == []
    until(lambda: len(daemon.volumes()) == 3)  # With the project's and the pool's.
    log = daemon.log.read_text()
    assert f"{by_template['default']} with its files, as operator asked" in log
    assert "as it was never used" in log and "has no record, and is kept" in log


def test_an_older_database_alone_costs_the_newer_one_no_checkpoint(start_daemon, tmp_path):
    daemon = start_daemon()
    database, box = daemon.state / "sandboxd.db", daemon.client.sandbox("t")

    def swap_in(name, keep_as):
        daemon.stop()
        shutil.copyfile(database, tmp_path / keep_as)
        shutil.copyfile(tmp_path / name, database)
        daemon.start()

    box.checkpoints.take()
    swap_in("older", keep_as="older")
    box.exec("head -c 2M /dev/urandom >f")
    newer = box.checkpoints.take()
    swap_in("older", keep_as="newer")
    (passing := daemon.client.sandbox("passing")).exec("head -c 9M /dev/urandom >f")
    passing.checkpoints.take()
    passing.delete()
    until(lambda: daemon.stored_bytes() >> 20 < 9)  # So the collector has run.
    swap_in("newer", keep_as="older")
    assert box.fork("fork", checkpoint=newer.id).files.read("f") == box.files.read("f")


def test_of_two_deletes_at_once_one_keeps_the_project(start_daemon):
    daemon = start_daemon()
    boxes = [daemon.client.sandbox(thread) for thread in "ab"]
    for box in boxes:
        box.wake(project="p")
    boxes[0].files.write("/project/f", "shared")
    with ThreadPoolExecutor() as threads:
        deletes = [threads.submit(box.delete) for box in boxes]
    [left] = [box for box, delete in zip(boxes, deletes, strict=True) if delete.exception()]
    assert left.files.read("/project/f") == b"shared"
    assert "with its files, as operator deleted it" in daemon.log.read_text()
