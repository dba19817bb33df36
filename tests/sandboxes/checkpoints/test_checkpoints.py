import random

import pytest

from sandboxd import errors
from tests.harness.trees import TREE, survey


def changes(box, *numbers, **options):
    return [(c.change, c.path) for c in box.checkpoints.changes(*numbers, **options)]


def test_take_compare_and_restore(box):
    box.exec(TREE)
    original, first = survey(box), box.checkpoints.take("first")
    box.exec(
        "echo two >d/a; rm big link; mkdir big; rmdir d/empty; ln -s /tmp d/empty; touch nothing;"
        " chmod 755 closed; mv closed/x closed/y; chmod 555 closed"
    )
    edited = survey(box)
    before = box.checkpoints.restore(first.id)
    assert survey(box) == original
    assert changes(box, before.id) == [
        *(("modified", "big"), ("removed", "closed/x"), ("added", "closed/y")),
        *(("modified", "d/a"), ("modified", "d/empty"), ("removed", "link")),
    ]
    undone = box.checkpoints.restore(before.id)
    assert survey(box) == edited and changes(box, undone.id, since=first.id) == []
    labels = [checkpoint.label for checkpoint in box.checkpoints.list()]
    assert labels == ["first", "before restoring 1", "before restoring 2"]
    with pytest.raises(errors.NotFound):
        box.checkpoints.restore(9)


def test_any_series_of_edits_restores(box):
    choose, paths = random.Random(1).choice, ["a", "b", "a/a", "a/b", "b/a", "a/a/a"]
    edits = [
        "mkdir -p {}",
        "echo $RANDOM >{}",
        "rm -rf {}",
        "ln -sT b {}",
        "mv -T {} {}",
        "chmod 700 {}",
    ]
    states = {}
    for round in range(40):
        box.exec(";".join(choose(edits).format(choose(paths), choose(paths)) for _ in range(4)))
        states[box.checkpoints.take().id] = survey(box)
        number = choose(list(states))
        if round % 3:
            box.checkpoints.restore(number)
            assert survey(box) == states[number]
        else:
            number = choose([number, max(states)])
            box.checkpoints.delete(number)
            del states[number]


def test_a_change_that_keeps_size_and_time_is_seen(box):
    for text in ("a", "b", "c"):
        box.exec(f"echo {text} >f; touch -d @0 f")
        assert "f" in [path for _, path in changes(box, box.checkpoints.take().id)]
    box.sleep(deep=True)
    assert box.checkpoints.take(if_changed=True).id == 3


def test_closed_files_are_kept_and_special_ones_are_named(daemon, box, new_box, tmp_path):
    box.exec("mkdir shut; echo old | tee secret shut/a; chmod 0 secret shut")
    first = box.checkpoints.take()
    look = "stat -c %a secret shut; chmod 700 secret shut; cat secret shut/a; ls fifo"
    box.exec(f"{look}; mkfifo fifo; echo new | tee secret shut/a; chmod 0 secret shut")
    result = box.fork(new_box().thread).exec(look)
    assert result.stdout == "0\n0\nnew\nnew\n" and result.notices[0].endswith("gone: fifo.")
    assert (
        "cannot hold these, such as sockets and FIFOs: fifo"
        in daemon.cli("export", box.thread, tmp_path / "t.tar").stderr
    )
    assert box.checkpoints.restore(first.id).skipped == ["fifo"]
    assert box.exec(look).stdout == "0\n0\nold\nold\nfifo\n"


def test_a_fork_is_a_copy_without_grants(box, new_box):
    box.exec(TREE + "rm .bashrc")
    box.run_python("x = [42]")
    box.network.allow("a.test")
    box.use_policy("offline")
    fork = box.fork(new_box().thread)
    assert survey(fork) == survey(box)
    assert (fork.network.grants(), fork.info().policy) == ([], "offline")
    assert (
        fork.run_python("x.append(1); x").text == "[42, 1]" and box.run_python("x").text == "[42]"
    )
    fork.files.remove("big")
    assert box.files.exists("big")
    with pytest.raises(errors.Conflict):
        box.fork(fork.thread)
    with pytest.raises(errors.NotFound):
        box.fork("never-made", checkpoint=7)


def test_what_root_installed_goes_along(start_daemon, tmp_path):
    box = start_daemon(allow_root=True).client.sandbox("t")
    box.exec("echo 42 >/usr/share/tiny; rm /usr/bin/tree", user="root")
    number = box.checkpoints.take().id
    box.exec("echo 43 >/usr/share/tiny", user="root")
    look = "cat /usr/share/tiny; stat -c %U /usr/share/tiny; type -t tree"
    assert box.fork("then", checkpoint=number).exec(look).stdout == "42\nroot\n"
    assert box.fork("now").fork("again").exec(look).stdout == "43\nroot\n"
    box.export(tmp_path / "t.tar")
    strict = start_daemon().client.sandbox("t")
    strict.load(tmp_path / "t.tar")
    assert "forbids root" in strict.exec(look).notices[0]


def test_export_and_import(daemon, box, start_daemon, tmp_path):
    box.exec(TREE)
    original, first = survey(box), box.checkpoints.take("first")
    box.run_python("x = 42; open('later', 'w').close()")
    archive = tmp_path / "t.tar"
    assert daemon.cli("export", box.thread, archive).returncode == 0
    other = start_daemon()
    moved, whole = other.client.sandbox("moved"), archive.read_bytes()

    middle = len(whole) // 2
    for damaged in (whole[:middle], whole[:middle] + b"!!!!" + whole[middle + 4 :], b"text" * 999):
        (tmp_path / "bad").write_bytes(damaged)
        with pytest.raises(errors.Invalid, match="not a whole archive"):
            moved.load(tmp_path / "bad")
    assert other.client.sandboxes() == []

    assert other.cli("import", "moved", archive).returncode == 0
    assert survey(moved) == survey(box) and moved.run_python("x").text == "42"
    moved.checkpoints.restore(first.id)
    assert survey(moved) == original


def test_from_the_command_line(daemon, box, new_box):
    box.files.write("a", "1")
    daemon.cli("checkpoint", "take", box.thread, "one")
    box.files.write("b", "2")
    assert "restore 2" in daemon.cli("checkpoint", "restore", box.thread, 1).stdout
    assert daemon.cli("checkpoint", "diff", box.thread, 2).stdout.split()[2:] == ["added", "b"]
    assert "one" in daemon.cli("checkpoint", "ls", box.thread).stdout
    daemon.cli("fork", box.thread, (fork := new_box()).thread, "--checkpoint", 2)
    assert fork.files.read("b") == b"2"
