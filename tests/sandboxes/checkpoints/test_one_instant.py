"""A checkpoint is the sandbox at one instant, and a restore is whole."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from sandboxd import Client, errors
from tests.harness import until
from tests.harness.trees import script_beside

SQLITE_WRITER = """
import os, sqlite3
db = sqlite3.connect("d.db")
db.executescript("pragma journal_mode = {}; pragma synchronous = off")
db.execute("create table t(k primary key, v)")
for count in [{}] + [20] * 10**6:
    rows = ((os.urandom(8), os.urandom(400)) for _ in range(count))
    db.executemany("insert into t values (?, ?)", rows)
    db.commit()
    if count > 20:
        print("ready", flush=True)
"""


@pytest.mark.parametrize(("mode", "rows"), [("delete", 1000), ("wal", 50_000)])
def test_a_database_that_is_being_written(box, mode, rows):
    writer = box.start(["python", "-c", SQLITE_WRITER.format(mode, rows)])
    next(iter(writer))
    numbers = [box.checkpoints.take().id for _ in range(4)]
    assert writer.info().running
    for number in numbers:
        box.checkpoints.restore(number)
        check = "sqlite3 d.db 'pragma integrity_check; select count(*) % 20 from t'"
        assert box.exec(check).stdout == "ok\n0\n"


def test_a_shell_does_not_see_its_job_held(daemon, box):
    shell = daemon.terminal("shell", box.thread)
    shell.expect_exact("$ ")
    shell.sendline("cat | tr a-z A-Z; echo ended $?")
    stopped = box.exec("sleep 600 & kill -STOP $!; echo $!").stdout.strip()
    for word in ("one", "two", "three"):
        shell.sendline(word)
        until(lambda: box.exec("pgrep -x tr").exit_code == 0)
        box.checkpoints.take()
    shell.sendeof()
    shell.expect_exact("ended 0")
    assert "THREE" in shell.before and "Stopped" not in shell.before
    assert box.exec(["ps", "-o", "state=", stopped]).stdout == "T\n"
    shell.close()


@pytest.mark.parametrize("user", ["user", "root"])
def test_writes_through_a_memory_map(start_daemon, user):
    box = start_daemon(allow_root=True).client.sandbox("t")
    code = (
        "import mmap, sys; f = open('m', 'w+b'); f.truncate(1); m = mmap.mmap(f.fileno(), 1)\n"
        "for line in sys.stdin: m[0] = ord(line[0]); print(end=line, flush=True)"
    )
    writer = box.start(["python", "-c", code], stdin_open=True, user=user)
    echoes = iter(writer)
    for letter in "abc":
        writer.send(f"{letter}\n")
        next(echoes)
        box.exec("sleep 0.03")  # The file is then too old to be read again for being new.
        assert box.fork(letter).files.read_text("m") == letter


def test_links_and_holes_take_no_more_room_in_a_copy(start_daemon, tmp_path):
    daemon = start_daemon(disk="64MiB")
    box = daemon.client.sandbox("t")
    box.exec(
        "mkdir store; for n in $(seq 20); do head -c 2M /dev/urandom >store/$n; done\n"
        "for copy in a b c; do cp -al store $copy; truncate -s 60M $copy.img; done\n"
        "echo data | dd of=a.img bs=1 seek=30000001 conv=notrunc"
    )
    look = "du -sm .; stat -c %h a/1; cat a.img c/7 | sha1sum"
    original, first = box.exec(look).stdout, box.checkpoints.take()
    box.export(tmp_path / "t.tar")
    (imported := daemon.client.sandbox("imported")).load(tmp_path / "t.tar")
    box.exec("rm -r a *.img")
    box.checkpoints.restore(first.id)
    assert original.startswith("41\t.\n4\n")
    for copy in (box, imported, box.fork("fork")):
        assert copy.exec(look).stdout == original


def test_a_sandbox_over_its_limit_can_be_restored_and_copied(start_daemon):
    box = start_daemon(disk="20MiB").client.sandbox("t")
    box.exec("head -c 15M /dev/urandom >a")
    within = box.checkpoints.take()
    assert "disk limit" in box.exec("rm a; head -c 15M /dev/zero | tee b >c; false").notices[0]
    assert box.fork("fork").exec("rm b c").exit_code == 0
    box.checkpoints.restore(within.id)
    assert box.exec("ls; stat -c %s a").stdout == f"a\n{15 << 20}\n"


def test_files_outside_the_home(start_daemon, tmp_path):
    daemon = start_daemon(allow_root=True)
    box = daemon.client.sandbox("t")
    box.exec("install -d -o user /workspace; echo 1 >/etc/mine", user="root")
    box.exec("echo 1 >/workspace/a; echo 1 >/tmp/a")
    box.run_python("x = 42")
    look = "cat /workspace/* /tmp/a /etc/mine; stat -c %U /workspace/a /etc/mine; type -t tree"
    look += "; wc -l </etc/issue"
    then, first = box.exec(look).stdout, box.checkpoints.take()
    box.exec("echo 2 | tee /workspace/{a,b} /tmp/a")
    box.exec("rm /usr/bin/tree /etc/mine; echo more >>/etc/issue", user="root")
    now = box.exec(look).stdout

    box.export(tmp_path / "t.tar")
    (imported := daemon.client.sandbox("imported")).load(tmp_path / "t.tar")
    assert imported.exec(look).stdout == box.fork("fork").exec(look).stdout == now != then
    undo = box.checkpoints.restore(first.id)
    assert box.exec(look).stdout == then and box.run_python("x").text == "42"
    assert "/workspace/b" in [c.path for c in box.checkpoints.changes(undo.id, since=first.id)]
    box.checkpoints.restore(undo.id)
    assert box.exec(look).stdout == now


def test_an_install_that_was_under_way_at_a_checkpoint(start_daemon):
    box = start_daemon(allow_root=True).client.sandbox("t")
    install = box.start("read; echo late >/usr/share/late", user="root", stdin_open=True)
    box.checkpoints.take()
    install.send("\n")
    install.wait()
    assert box.fork("f", checkpoint=box.checkpoints.take().id).files.exists("/usr/share/late")


def test_changing_allow_root_spoils_no_checkpoint(start_daemon):
    daemon = start_daemon()
    daemon.client.sandbox("t").files.write("f", "kept")
    daemon.settings["allow_root"] = True
    daemon.restart()
    fork = daemon.client.sandbox("t").fork("fork")
    assert fork.exec("cat f", user="root").stdout == "kept"
    assert daemon.cli("checkpoint", "all").returncode == 0


def test_a_restore_ends_what_runs_and_says_so(box):
    box.run_python("number = 42; log = open('log', 'a', buffering=1); log.write('one\\n')")
    first = box.checkpoints.take()
    job = box.start("exec sleep 600")
    box.run_python("log.write('two\\n')")
    variables, processes = box.checkpoints.restore(first.id).notices
    assert "log (a file)" in variables and "`sleep 600`" in processes
    assert "Starting to restore checkpoint 1 ended this command." in job.wait().notices
    result = box.run_python("number, open('log').read()")
    assert (result.text, result.notices) == ("(42, 'one\\n')", [variables, processes])


def fill(box, word):
    box.exec(f"mkdir -p t; for n in $(seq 4000); do echo {word} >t/$n; done")
    return box.checkpoints.take().id


def test_a_write_during_a_restore_is_not_dropped(daemon, box):
    old, _ = fill(box, "old"), fill(box, "new")
    with ThreadPoolExecutor() as threads:
        restore, count = threads.submit(box.checkpoints.restore, old), 0
        while not restore.done():
            box.files.write(f"written/{count}", "")
            count += 1
    undo = restore.result().id
    kept = {c.path for c in box.checkpoints.changes(undo)}
    kept |= set(box.exec("ls -d written/*").stdout.split())
    assert kept >= {f"written/{n}" for n in range(count)}


def test_a_restore_that_is_cut_off_is_finished(start_daemon):
    daemon = start_daemon()
    box = daemon.client.sandbox("t")
    old, _ = fill(box, "old"), fill(box, "new")
    watch = "echo watching; until grep -sqx old t/1; do :; done; echo restoring"
    with ThreadPoolExecutor() as threads, script_beside(box, watch) as output:
        assert next(output) == b"watching\n"
        call = threads.submit(
            Client(daemon.url, daemon.token).sandbox("t").checkpoints.restore, old
        )
        assert next(output) == b"restoring\n"
        daemon.restart()
        with pytest.raises(errors.ConnectionLost):
            call.result()
    result = box.exec("cat t/* | uniq -c")
    assert result.stdout.split() == ["4000", "old"] and "was cut off" in result.notices[0]


def test_a_restore_that_is_cut_off_before_it_changes_a_file_says_so(start_daemon):
    daemon = start_daemon()
    box = daemon.client.sandbox("t")
    first = box.checkpoints.take()
    box.exec("mkfifo gate; touch later")
    box.run_python("class Stuck:\n    def __reduce__(self): open('gate').read()\nx = Stuck()")
    with ThreadPoolExecutor() as threads:
        threads.submit(Client(daemon.url, daemon.token).sandbox("t").checkpoints.restore, first.id)
        with script_beside(box, "exec 3>gate; echo opened; sleep infinity") as output:
            assert next(output) == b"opened\n"  # The gate opens while the variables are saved.
            daemon.restart()
            result = box.exec("ls later")
            box.files.remove("gate")
    assert result.exit_code == 0 and "was not restored" in result.notices[0]
