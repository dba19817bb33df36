import asyncio
import errno
import shutil
import signal
import subprocess

import pytest

from sandboxd import Client
from sandboxd.backup.restoring import restore
from tests.harness import until
from tests.harness.daemon import Daemon
from tests.harness.provider import call, run, with_model
from tests.harness.trees import TREE, survey
from tests.harness.watching import finish, texts

IGNORE_LINKS = shutil.ignore_patterns("links")


def in_sales(daemon):
    return Client(daemon.url, daemon.token, workspace="sales")


def populate(daemon):
    """Two workspaces and a project. Returns a function that checks a restored daemon."""
    daemon.client.tokens.create_workspace("sales")
    box, sales = daemon.client.sandbox("t"), in_sales(daemon).sandbox("t")
    box.exec(TREE)
    box.run_python("x = 42")
    box.network.allow("a.test")
    files = survey(box)
    box.sleep(deep=True)
    for thread in "ab":
        in_sales(daemon).sandbox(thread).wake(project="p")
    in_sales(daemon).sandbox("b").exec("echo shared >/project/f; ln /project/f /project/g")
    sales.files.write("f", "of sales")

    def check(new):
        box = new.client.sandbox("t")
        assert survey(box) == files and box.run_python("x").text == "42"
        assert new.token == daemon.token and len(box.network.grants()) == 1
        assert in_sales(new).sandbox("t").files.read("f") == b"of sales"
        for thread in "ab":
            shared = in_sales(new).sandbox(thread).exec("cat /project/g; stat -c %h /project/f")
            assert shared.stdout == "shared\n2\n"

    return check


def restored(daemon, backup, home, **settings):
    done = daemon.cli("restore", backup, "--state", home / "sandboxd")
    assert done.returncode == 0, done.stderr
    return Daemon(home, **{"pool_size": 0} | settings)


def test_a_backup_holds_everything_and_is_rehearsed_beside_the_original(
    start_daemon, provider, model, tmp_path
):
    (templates := tmp_path / "templates").mkdir()
    (templates / "locked.toml").write_text('policy = "strict"')
    (policies := tmp_path / "policies").mkdir()
    for name in ("default", "strict"):
        (policies / f"{name}.toml").write_text('deny = ["forbidden.test"]')
    daemon = start_daemon(policies=policies, **with_model(provider))
    daemon.settings["templates"] = templates
    daemon.restart()
    check = populate(daemon)
    thread = daemon.client.create_thread()
    thread.add_source("notes.txt", b"notes")
    model.will(call("save_output", path="sources/notes.txt"))
    finish(thread)

    assert daemon.cli("backup", tmp_path / "backup").returncode == 0
    assert daemon.client.sandbox("t").info().state == "deep-asleep"
    in_sales(daemon).sandbox("a").exec("echo later >/project/later")
    with restored(daemon, tmp_path / "backup", tmp_path / "new") as new:
        check(new)
        assert new.client.library.read(new.client.library.search()[0].id) == b"notes"
        assert new.http.get(f"/v1/threads/{thread.id}/sources/notes.txt").content == b"notes"
        assert new.client.sandbox("new").wake(template="locked").policy == "strict"
        assert not in_sales(new).sandbox("a").files.exists("/project/later")
        for thread in "tab":
            in_sales(new).sandbox(thread).delete(with_project=True)
    check(daemon)
    assert in_sales(daemon).sandbox("a").exec("cat /project/later").stdout == "later\n"


def test_a_later_backup_adds_what_changed_and_wakes_no_sleeper(start_daemon, tmp_path):
    daemon, backup = start_daemon(), tmp_path / "backup"
    box, sleeper, gone = map(daemon.client.sandbox, ["t", "sleeper", "gone"])
    for each in (gone, box):
        each.exec("head -c 10M /dev/urandom >a")
    sleeper.files.write("f", "1")
    sleeper.sleep(deep=True)
    daemon.cli("backup", backup)
    started = daemon.container(sleeper).attrs["State"]["StartedAt"]
    box.exec("echo line >>a")
    gone.delete()
    until(lambda: daemon.stored_bytes() >> 20 == 10)
    added = daemon.cli("backup", backup).stdout.partition("adding ")[2].split()[0]
    assert float(added) < 2 and daemon.container(sleeper).attrs["State"]["StartedAt"] == started
    assert sum(path.stat().st_size for path in backup.rglob("*")) >> 20 < 13

    sleeper.files.write("f", "2")
    sleeper.sleep(deep=True)
    daemon.cli("backup", backup)
    with restored(daemon, backup, tmp_path / "new") as new:
        assert new.client.sandbox("sleeper").files.read("f") == b"2"
        assert new.client.sandbox("t").files.read("a") == box.files.read("a")


@pytest.mark.parametrize("command", ["backup", "checkpoint"])
def test_a_thread_that_fails_is_named_and_the_rest_go_on(start_daemon, tmp_path, command):
    daemon = start_daemon(disk="16MiB")
    for thread in "abc":
        daemon.client.sandbox(thread).files.write("f", thread)
    too_much = "for n in 1 2 3; do head -c 15M /dev/zero >/home/user/$n; done"
    daemon.container(daemon.client.sandbox("b")).exec_run(["bash", "-c", too_much])
    done = daemon.cli(command, tmp_path if command == "backup" else "all")
    assert done.returncode == 1 and "b: Failed: A checkpoint takes in 32 MiB" in done.stderr
    assert [len(daemon.client.sandbox(thread).checkpoints.list()) for thread in "abc"] == [1, 0, 1]


def test_what_backup_and_restore_refuse_or_find_damaged(start_daemon, tmp_path):
    own, backup = start_daemon(), tmp_path / "backup"
    own.client.sandbox("t").exec("head -c 5000 /dev/urandom >f")
    own.stop()
    shutil.copytree(own.state, tmp_path / "older", ignore=IGNORE_LINKS)
    assert own.start().cli("backup", backup).returncode == 0
    admin = own.env | {"SANDBOXD_TOKEN": own.client.tokens.create("admin").secret}
    for done, cause in (
        (own.cli("backup", tmp_path), "holds other files"),
        (own.cli("backup", backup, env=admin), "first token"),
        (start_daemon().cli("backup", backup), "another daemon"),
        (own.cli("restore", backup, "--state", own.state), "not empty"),
        (own.cli("restore", tmp_path, "--state", tmp_path / "new"), "holds no backup"),
    ):
        assert done.returncode == 1 and cause in done.stderr
    pack = next(backup.glob("packs/*/*"))
    pack.write_bytes(pack.read_bytes()[:-8] + b"bit rot!")
    done = own.cli("restore", backup, "--state", tmp_path / "new")
    assert done.returncode == 1 and "default/t: some of its files are lost" in done.stderr
    assert own.cli("backup", backup).returncode == 0
    assert own.cli("restore", backup, "--state", tmp_path / "mended").returncode == 0

    own.stop()
    shutil.rmtree(own.state)
    shutil.copytree(tmp_path / "older", own.state)
    assert "newer than this daemon's state" in own.start().cli("backup", backup).stderr


def test_a_directory_that_cannot_be_read_fails_a_backup_or_a_restore(start_daemon, tmp_path):
    daemon, backup = start_daemon(), tmp_path / "backup"
    assert daemon.cli("backup", backup).returncode == 0
    manifest = (backup / "backup.json").read_bytes()
    for directory in (daemon.state / "templates", daemon.policies / "bundles"):
        directory.symlink_to(directory)  # Unlike a mode of 0, a loop stops root too.
        done = daemon.cli("backup", backup)
        assert done.returncode == 1 and f"Cannot back up {directory}" in done.stderr
        directory.unlink()
    assert (backup / "backup.json").read_bytes() == manifest

    (state := tmp_path / "new").symlink_to(state)
    with pytest.raises(OSError, match=str(state)) as failure:
        asyncio.run(restore(backup, state))
    assert failure.value.errno == errno.ELOOP


def test_a_backup_that_is_cut_off_leaves_the_one_before(start_daemon, tmp_path):
    daemon, backup = start_daemon(), tmp_path / "backup"
    box = daemon.client.sandbox("t")
    box.files.write("f", "first")
    daemon.cli("backup", backup)
    box.exec("echo second >f; head -c 100M /dev/urandom >big")
    with subprocess.Popen([*daemon.program, "backup", backup], env=daemon.env) as second:
        until(lambda: len(list(backup.glob("records-*"))) == 2)
        second.send_signal(signal.SIGKILL)
    with restored(daemon, backup, tmp_path / "new") as new:
        assert new.client.sandbox("t").files.read("f") == b"first"
    assert daemon.cli("backup", backup).returncode == 0 and len(list(backup.glob("records-*"))) == 1


def test_a_restored_run_is_not_done_a_second_time(start_daemon, provider, model, tmp_path):
    daemon = start_daemon(**with_model(provider))
    thread = daemon.client.create_thread()
    model.will(run("echo x >>ran; mkfifo gate; cat gate"))
    thread.send("Go.")
    until(lambda: daemon.client.sandbox(thread.id).files.exists("gate"))
    thread.send("And then.", delivery="next_run")
    daemon.cli("backup", tmp_path / "backup")
    with restored(daemon, tmp_path / "backup", tmp_path / "new", **with_model(provider)) as new:
        copy = new.client.thread(thread.id)
        assert "restored from a backup" in copy.wait().reason and copy.inbox()[0].state == "kept"
        assert new.client.sandbox(thread.id).files.read("ran") == b"x\n"


def test_a_copy_of_the_state_after_checkpoint_all_is_whole(tmp_path):
    with Daemon(tmp_path / "old", pool_size=0) as old:
        check = populate(old)
        runner = old.env | {"SANDBOXD_TOKEN": old.client.tokens.create("runner").secret}
        partly = old.cli("checkpoint", "all", env=runner)
        assert partly.returncode == 1 and "other workspaces were left out" in partly.stderr
        assert old.cli("checkpoint", "all").returncode == 0
        old.stop()
        shutil.copytree(old.state, tmp_path / "new/sandboxd", ignore=IGNORE_LINKS)
    shutil.rmtree(old.state)
    with Daemon(tmp_path / "new", pool_size=0) as new:  # As on a new host, the engine has nothing.
        check(new)


def test_a_project_is_saved_after_a_copy_of_the_state_was_put_back(start_daemon):
    daemon = start_daemon()
    for thread in "ab":
        daemon.client.sandbox(thread).wake(project="p")
    daemon.stop()
    shutil.rmtree(daemon.state / "links")
    saved = list(daemon.start().client.host.save_all())
    assert [(each.is_project, each.problem) for each in saved] == [
        *[(False, None)] * 2,
        (True, None),
    ]


def test_commands_run_after_an_older_state_is_put_back(start_daemon, provider, model, tmp_path):
    daemon = start_daemon(**with_model(provider))
    thread = daemon.client.create_thread()
    box = daemon.client.sandbox(thread.id)
    box.wake()
    daemon.stop()
    shutil.copytree(daemon.state, tmp_path / "older", ignore=IGNORE_LINKS)
    for word in ("OLD", "NEW"):
        daemon.start()
        box.files.write("f", word)
        model.will(run("cat f"))
        finish(thread)
        assert texts(thread, "result") == [word]
        daemon.stop()
        shutil.copytree(tmp_path / "older", daemon.state, dirs_exist_ok=True)
