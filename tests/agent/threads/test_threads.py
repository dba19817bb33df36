import pytest

from sandboxd import errors
from tests.agent.loop.test_inbox import busy
from tests.harness import until
from tests.harness.provider import MODELS, Step, call, run, with_model
from tests.harness.watching import finish, texts


def test_a_thread_names_itself_twice_and_a_persons_title_is_final(agent, thread, model):
    busy(thread, model)
    assert thread.info().title == "First."
    model.release.set()
    until(lambda: thread.info().title == "A fuller title")
    assert (thread.info().summary, thread.info().tags) == ("In short.", ["demo"])

    model.release.clear()
    model.title.fault, model.asides = "hang", []
    racing = agent.client.create_thread()
    finish(racing)
    until(lambda: model.asides)
    racing.update(title="Mine")
    model.release.set()
    until(lambda: racing.info().summary)
    assert racing.info().title == "Mine"


def test_search_export_and_delete(agent, thread, model):
    model.will(run("echo '```'"), "The walruses agree.")
    finish(thread, "Ask the pelicans.")
    for words in ("WALRUS pelic", '"pelicans" (*'):
        assert [found.id for found in agent.client.threads(words)] == [thread.id]
    assert agent.client.threads("walrus unicorn") == []
    exported = agent.cli("thread", "export", thread.id).stdout
    assert "Ask the pelicans." in exported and "````\n```\n````" in exported
    assert thread.id in agent.cli("thread", "ls", "walrus").stdout

    busy(thread, model)
    with pytest.raises(errors.Conflict, match="Stop it first"):
        thread.delete()
    thread.stop()
    thread.delete()
    assert agent.client.threads("walrus") == []
    assert thread.id not in [info.thread for info in agent.client.sandboxes()]


def test_the_first_run_latches_the_provider_family(thread):
    assert thread.models() == MODELS
    finish(thread)
    assert thread.models() == MODELS[:2] and thread.update(model=MODELS[1]).family == "openai"
    with pytest.raises(errors.Conflict, match="bound to openai"):
        thread.update(model=MODELS[2])
    with pytest.raises(errors.Invalid, match="cannot be used"):
        thread.update(model="openai")


def test_a_fork_has_the_conversation_and_the_files_of_that_message(agent, thread, model):
    thread.update(timeout_minutes=20)
    thread.add_source("notes.txt", b"shared")
    model.will(run("echo one >file"), call("update_context_document", text="Plan A"), "One.")
    finish(thread, "First.")
    agent.client.sandbox(thread.id).network.allow("a.test")
    model.will(run("echo two >file"), call("update_context_document", text="Plan B"), "Two.")
    second = thread.send("Second.")
    thread.wait()

    fork = thread.fork(second.id)
    box = agent.client.sandbox(fork.id)
    assert texts(fork, "message") == ["First.", "Second."] and fork.context().document == "Plan A"
    assert box.files.read("file") == b"one\n" and box.network.grants() == []
    assert fork.info().settings == {"timeout_minutes": 20}
    assert {info.id for info in agent.client.threads(session=thread.id)} == {thread.id, fork.id}
    assert agent.client.sandbox(thread.fork().id).files.read("file") == b"two\n"

    thread.add_source("notes.txt", b"newer")
    assert box.files.read("sources/notes.txt") == b"shared"
    thread.add_source("other.txt", b"")
    later = thread.fork()
    thread.remove_source("notes.txt")
    assert fork.sources() == [] and not box.files.exists("sources/notes.txt")
    thread.delete()
    assert agent.client.sandbox(later.fork().id).files.exists("sources/other.txt")
    call_event = next(event for event in fork.transcript() if event.type == "reply")
    early = fork.fork(call_event.id)
    assert not agent.client.sandbox(early.id).files.exists("file")
    finish(early)


def test_compaction_keeps_the_run_the_transcript_and_the_document(start_daemon, provider, model):
    daemon = start_daemon(**with_model(provider, context_window=8000))
    thread = daemon.client.create_thread(compact_at=0.5)
    thread.write_document("Revenue is 1,234.56.")
    model.will(*[run("seq 1000")] * 16)
    finish(thread, "Count.")
    assert texts(thread, "compacted") and len(texts(thread, "result")) == 16
    assert (
        "Notes." in model.heard and "1,234.56" in model.heard and model.heard.count("Count.") == 1
    )
    assert 0 < model.heard.count("The whole is in") < 16
    assert max(len(str(request)) for request in model.requests) < 4 * 8000
    before = thread.context()
    daemon.restart()
    assert thread.context() == before and before.system_and_tools > 200
    assert thread.compact().conversation < 100


def test_a_run_can_be_stopped_while_it_compacts(thread, model):
    finish(thread, "word " * 8000)
    until(lambda: thread.info().summary)
    model.window, model.asides, model.summary = 8000, [], lambda _: Step("No", fault="hang")
    thread.send("Go.")
    until(lambda: model.asides)
    thread.stop()
    assert thread.wait().status == "stopped" and texts(thread, "compacted") == []


def test_a_run_that_is_stopped_during_a_summary_is_charged_for_its_replies_so_far(thread, model):
    finish(thread, "word " * 8000)
    until(lambda: thread.info().summary)
    replies = iter([Step("The user", ending="cut"), Step("No", fault="hang")])
    model.window, model.asides, model.summary = 8000, [], lambda _: next(replies)
    thread.send("Go.")
    until(lambda: len(model.asides) == 2)
    thread.stop()
    stopped = thread.wait()
    assert stopped.steps == 0 and stopped.input_tokens > 0 and stopped.cost > 0


def test_a_long_message_does_not_crowd_a_short_one_out_of_a_summary(thread, model):
    for text in ("My code is ZX-417.", *[f"Note {n}: {'word ' * 2000} end." for n in range(9)]):
        finish(thread, text)
    thread.compact(), finish(thread), thread.compact()
    assert all(text in texts(thread, "compacted")[-1] for text in ("ZX-417", "Note 8"))


@pytest.mark.parametrize("name", [MODELS[0], MODELS[2]])
def test_a_history_larger_than_the_window_is_compacted(thread, model, name):
    thread.update(model=name)
    for _ in range(3):
        finish(thread, "word " * 8000)
    model.window = 5000  # Far less than the agent believes.
    finish(thread, "The last word.")
    assert "The last word." in model.heard and "Notes." in model.heard


def test_chat(agent, model, tmp_path, web):
    (tmp_path / "a.txt").write_text("attached")
    model.will(run(f"cat sources/a.txt; curl -s chat.test:{web.port}"), "Clear\x1b[2J!")
    chat = agent.terminal("chat", "--attach", tmp_path / "a.txt")

    def type(prompt, line):
        chat.expect_exact(prompt)
        chat.sendline(line)

    type("> ", "Go.")
    type("[y/n] ", "y")
    chat.expect_exact("hello from the origin")
    chat.expect_exact("Clear\\x1b[2J!")
    model.will(run("echo begun $((6 * 7)); sleep 600"))
    type("> ", "Again.")
    chat.expect_exact("begun 42")
    chat.sendintr()
    chat.expect_exact("stopped it")
    for line, answer in {
        "/compact": "tokens",
        "/model": "On offer",
        "/fork": "Again.",
        "/clear": "Thread t",
    }.items():
        type("> ", line)
        chat.expect_exact(answer)
    type("> ", "/quit")
    chat.read()
    assert chat.wait() == 0
