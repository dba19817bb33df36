"""History costs what changed, and stays within its budget."""

import pytest

from sandboxd import errors
from tests.harness import until
from tests.harness.provider import call, run, with_model
from tests.harness.watching import finish

MIB = 1 << 20


def test_content_is_stored_once_and_collected(start_daemon):
    daemon = start_daemon()
    box = daemon.client.sandbox("t")
    box.exec("head -c 3M /dev/urandom | tee a >b; head -c 1M /dev/urandom >c")
    fork = box.fork("fork")
    fork.exec("rm a b")
    fork.checkpoints.take()
    assert daemon.stored_bytes() >> 20 == 4
    box.delete()
    fork.checkpoints.restore(1)
    assert fork.files.stat("a").size == 3 * MIB
    fork.checkpoints.delete(1)
    until(lambda: daemon.stored_bytes() >> 20 == 1)
    assert fork.fork("again", checkpoint=2).files.read("c") == fork.files.read("c")
    for thread in ("fork", "again"):
        daemon.client.sandbox(thread).delete()
    until(lambda: not (daemon.stored_blobs() or daemon.stored_bytes()))


def test_an_edit_of_a_large_file_stores_little(start_daemon, tmp_path):
    daemon = start_daemon()
    box = daemon.client.sandbox("t")
    box.exec("head -c 40M /dev/urandom >a; seq 3000000 >text")
    box.checkpoints.take()
    assert (first := daemon.stored_bytes()) < 50 * MIB  # The text is 22 MB.
    for edit in ("echo line >>a", "(echo line; cat a) >b; mv b a", "sed -i 2000000d text"):
        box.exec(edit)
        box.checkpoints.take()
    assert daemon.stored_bytes() - first < 5 * MIB
    box.export(tmp_path / "t.tar")
    assert (tmp_path / "t.tar").stat().st_size < 70 * MIB


def test_checkpoints_sources_and_outputs_share_their_content(start_daemon, provider, model):
    daemon = start_daemon(**with_model(provider))
    thread = daemon.client.create_thread()
    daemon.client.sandbox("random").exec("head -c 5M /dev/urandom >a")
    thread.add_source("a.bin", data := daemon.client.sandbox("random").files.read("a"))
    model.will(call("save_output", path="sources/a.bin"))
    finish(thread)
    thread.delete()
    [output] = daemon.client.library.search()
    assert daemon.stored_bytes() >> 20 == 5 and daemon.client.library.read(output.id) == data
    daemon.client.library.delete(output.id)
    until(lambda: not daemon.stored_bytes())


def test_past_the_budget_the_oldest_automatic_checkpoints_go(start_daemon):
    daemon = start_daemon(history="10MiB")
    box = daemon.client.sandbox("t")
    for number in range(1, 9):
        box.exec("head -c 2M /dev/urandom >a")
        box.checkpoints.take(automatic=number != 2)
        if number == 3:  # A person now counts on this one too.
            box.checkpoints.take(if_changed=True)
    assert [checkpoint.id for checkpoint in box.checkpoints.list()] == [2, 3, 7, 8]
    [usage] = daemon.client.usage()
    assert (usage.history >> 20, usage.history_limit) == (8, 10 * MIB)
    assert "8.0 MiB / 10.0 MiB" in daemon.cli("top").stdout
    until(lambda: daemon.stored_bytes() >> 20 == 8)


def test_a_fork_from_a_thinned_checkpoint_says_what_it_got(start_daemon, provider, model):
    daemon = start_daemon(**with_model(provider, history="3MiB"))
    thread = daemon.client.create_thread()
    model.will(*(run(f"head -c 2M /dev/urandom >a; echo {n} >n") for n in range(3)))
    first = thread.send("Go.")
    thread.wait()
    fork = thread.fork(first.id)
    assert "has the later files of checkpoint 4" in fork.transcript()[-1].data["notice"]
    assert daemon.client.sandbox(fork.id).files.read("n") == b"2\n"


def test_damaged_content_is_named_and_costs_only_its_file(start_daemon, tmp_path):
    daemon = start_daemon()
    box = daemon.client.sandbox("t")
    box.files.write("whole", "fine")
    box.checkpoints.take()
    earlier = set(daemon.state.glob("content/packs/*/*"))
    box.exec("head -c 5000 /dev/urandom >hurt")
    number = box.checkpoints.take().id
    [pack] = set(daemon.state.glob("content/packs/*/*")) - earlier
    pack.write_bytes(pack.read_bytes()[:-8] + b"bit rot!")
    with pytest.raises(errors.Conflict, match="damaged"):
        box.export(tmp_path / "t.tar")
    result = box.fork("fork", checkpoint=number).exec("cat *")
    assert (
        result.stdout == "fine" and "damaged" in result.notices[0] and "hurt" in result.notices[0]
    )
