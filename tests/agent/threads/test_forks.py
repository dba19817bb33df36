"""A thread's fork has the files and the sources of its moment."""

from tests.harness.provider import run
from tests.harness.watching import finish


def files(agent, thread):
    return agent.client.sandbox(thread.id).exec("grep -r . *.txt sources").stdout.split()


def test_from_the_end_it_has_a_persons_edits(agent, thread, model):
    box = agent.client.sandbox(thread.id)
    box.use_policy("offline")
    box.files.write("a.txt", "before-any-run")
    fork = thread.fork()
    assert files(agent, fork) == ["a.txt:before-any-run"]
    assert agent.client.sandbox(fork.id).info().policy == "offline"
    model.will(run("echo by-the-agent >a.txt"))
    finish(thread)
    box.files.write("a.txt", "edited")
    for checkpoint in box.checkpoints.list():
        box.checkpoints.delete(checkpoint.id)
    assert files(agent, thread.fork()) == ["a.txt:edited"]


def test_from_a_message_it_has_what_was_there_then(agent, thread, model):
    thread.add_source("s", b"first")
    agent.client.sandbox(thread.id).files.write("a.txt", "by-a-person")
    message = thread.send("Go.", attachments=["s"])
    thread.wait()
    thread.add_source("s", b"second")
    thread.add_source("later", b"later")
    model.will(run("echo later >a.txt"))
    finish(thread)

    fork = thread.fork(message.id)
    then = ["a.txt:by-a-person", "sources/s:first"]
    assert files(agent, fork) == then and [source.name for source in fork.sources()] == ["s"]
    thread.add_source("s", b"third")
    finish(fork)
    assert files(agent, fork) == files(agent, again := fork.fork(message.id)) == then
    fork.remove_source("s")
    assert again.sources() == [] and len(thread.sources()) == 2
    early = thread.fork(message.id)
    thread.remove_source("s")
    for each in (early, thread.fork(message.id)):
        assert each.sources() == [] and files(agent, each) == then[:1]


def test_after_its_sandbox_was_deleted_it_gets_no_files_from_the_future(agent, thread, model):
    model.will(run("echo old >a.txt"))
    finish(thread)
    message = thread.send("Hello.")
    thread.wait()
    agent.client.sandbox(thread.id).delete()
    model.will(run("echo future >b.txt"))
    finish(thread)
    fork = thread.fork(message.id)
    assert files(agent, fork) == [] and "were deleted" in fork.transcript()[-1].data["notice"]
    last_reply = [event for event in thread.transcript() if event.type == "reply"][-1]
    assert files(agent, thread.fork(last_reply.id)) == ["b.txt:future"]
