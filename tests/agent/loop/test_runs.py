import sqlite3
from contextlib import closing
from itertools import islice

import pytest

from sandboxd import errors
from tests.harness import until
from tests.harness.provider import MODELS, Step, call, run, with_model
from tests.harness.watching import finish, texts, wait_for
from tests.services.test_access import member

each_format = pytest.mark.parametrize("name", MODELS)


@each_format
def test_a_run_uses_tools_and_is_charged(thread, model, name):
    thread.update(model=name)
    plot = "import matplotlib.pyplot as plt; plt.plot([1]); 6 * 7"
    both = [("run_command", {"command": "env; exit 3"}), ("run_python", {"code": plot})]
    model.will(Step("Let me see.", both), "It is 42.")
    done = finish(thread)
    command, cell = texts(thread, "result")
    assert command.endswith("[Exit code 3.]") and "provider-secret" not in command and cell == "42"
    assert "image/png" in model.heard and texts(thread, "reply") == ["Let me see.", "It is 42."]
    assert done.input_tokens > 500 and done.output_tokens == 20 and done.cost > 0
    first, second = (request.get("messages") or request["input"] for request in model.requests)
    assert (
        second[: len(first)] == first and model.requests[0]["tools"] == model.requests[1]["tools"]
    )


def test_file_tools_and_the_models_mistakes(thread, model):
    model.will(
        call("write_file", path="a", content="one\r\ntwo\r\nthree\r\n"),
        call("edit_file", path="a", old="one\ntwo", new="1\n2"),
        call("read_file", path="a", lines=2),
        call("edit_file", path="a", old="nine", new=""),
        call("read_file", path="missing"),
        call("run_comand"),
        Step(calls=[("run_command", '{"comm')]),
    )
    finish(thread)
    results = texts(thread, "result")
    assert results[2] == "1\r\n2\r\n[1 more lines.]"
    causes = ["0 times", "No such file", "Did you mean 'run_command'", "Bad arguments"]
    assert all(cause in result for cause, result in zip(causes, results[3:], strict=True))


def test_a_huge_result_reaches_the_model_as_both_ends_and_a_path(agent, thread, model):
    model.will(run("seq 500000"))
    finish(thread)
    [text] = texts(thread, "result")
    assert text.startswith("1\n2\n") and text.endswith("500000") and len(text) < 31_000
    path = text.partition("The whole is in ")[2].split()[0][:-1]
    assert agent.client.sandbox(thread.id).files.read(path).count(b"\n") == 499_999


@each_format
def test_failures_of_the_provider_are_retried_and_half_a_call_is_never_run(thread, model, name):
    thread.update(model=name)
    half = {"text": "Half", "calls": [("run_command", {"command": "true"})]}
    model.will(Step(status=429), Step(**half, fault="cut"), Step(status=529), "Whole")
    finish(thread)
    model.will(Step(**half, fault="error"), "Again")
    finish(thread)
    assert texts(thread, "reply") == ["Whole", "Again"] and texts(thread, "result") == []
    assert len(model.requests) == 6

    model.will(Step("Bad key", status=401))
    thread.send("More.")
    failed = thread.wait()
    assert failed.status == "failed" and "Bad key" in failed.reason and len(model.requests) == 7


def test_half_a_character_from_the_model_does_no_harm(thread, model):
    model.will("\ud83d\ude00", "bad \ud83d")  # The first comes in two pieces.
    finish(thread), finish(thread), finish(thread)
    assert texts(thread, "reply")[:2] == ["\U0001f600", "bad \ufffd"]


def test_without_a_model_the_answer_says_what_to_set(daemon):
    thread = daemon.client.create_thread()
    thread.send("Hello?")
    assert thread.wait().status == "failed" and "SANDBOXD_MODEL" in texts(thread, "reply")[0]
    thread.delete()


def test_stop_ends_the_model_call_and_the_command_and_keeps_what_came(agent, thread, model):
    model.will(Step("So far", fault="hang"), Step(calls=run("echo begun; sleep 600").calls * 2))
    thread.send("One.")
    wait_for(thread, "live", "far")
    thread.stop()
    thread.send("Two.")
    wait_for(thread, "live", "begun")
    thread.stop()
    assert [each.status for each in thread.runs()] == ["stopped"] * 2
    cut, skipped = texts(thread, "result")
    assert texts(thread, "reply")[0] == "So far" and "begun" in cut and "not made" in skipped
    assert agent.client.sandbox(thread.id).exec("pgrep sleep").exit_code == 1
    finish(thread)


def test_a_reader_gets_every_event_once(agent, thread, model):
    model.will(run("true"), run("true"))
    finish(thread)
    until(lambda: thread.info().summary)
    everything = thread.transcript()
    assert [event.id for event in everything] == list(range(1, len(everything) + 1))
    assert list(islice(thread.events(after=3), len(everything) - 3)) == everything[3:]
    with agent.http.stream(
        "GET", f"/v1/threads/{thread.id}/events", headers={"Last-Event-ID": "4"}
    ) as r:
        assert next(line for line in r.iter_lines() if line.startswith("id:")) == "id: 5"


def test_approvals_and_questions_wait_through_a_restart(start_daemon, provider, model):
    daemon = start_daemon(**with_model(provider))
    thread = daemon.client.create_thread(tools={"write_file": "ask", "edit_file": "off"})
    write = call("write_file", path="a", content="x")
    model.will(write, write, call("ask_user", question="Which?"), call("ask_user", question="And?"))
    thread.send("Go.")
    assert thread.wait().status == "waiting" and "edit_file" not in str(model.requests[0]["tools"])
    box = daemon.client.sandbox(thread.id)
    box.sleep(deep=True)
    daemon.restart()
    for allow, text in ((False, "Not yet."), (True, ""), (True, "The blue one.")):
        assert box.files.exists("a") == (text == "The blue one.")
        [request] = thread.requests()
        thread.answer(request, allow, text=text)
        assert thread.wait().status == "waiting"
    finish(thread, "Nothing else.")
    assert all(text in model.heard for text in ("declined. Not yet.", "The blue", "Nothing else."))
    assert len(thread.runs()) == 1
    with pytest.raises(errors.Invalid, match="always on"):
        thread.update(tools={"run_command": "off"})


def test_a_new_domain_makes_the_run_wait(agent, thread, model, web):
    model.will(run(f"curl -s a.test:{web.port}"), run(f"curl -sm 2 b.test:{web.port}"))
    thread.send("Go.")
    assert thread.wait().status == "waiting"
    thread.answer(thread.requests()[0])
    wait_for(thread, "result", "waiting for a person")
    assert thread.wait().status == "waiting" and len(model.requests) == 2
    box = agent.client.sandbox(thread.id)
    box.network.allow(f"b.test:{web.port}")
    wait_for(thread, "run", "finished")
    assert "hello from" in model.heard and f"b.test:{web.port} is allowed. Retry" in model.heard
    assert model.heard.count("Retry what") == 1  # The first connection was held, and went through.


def test_the_audit_log_names_who_answered_a_request(agent, thread, model, web):
    model.will(run(f"curl -s a.test:{web.port}"))
    thread.send("Go.")
    assert thread.wait().status == "waiting"
    member(agent, "runner", member="ada").thread(thread.id).answer(thread.requests()[0])
    wait_for(thread, "run", "finished")
    log = agent.client.sandbox(thread.id).network.log()
    assert [entry.by for entry in log if entry.verdict == "granted"] == ["ada"]


def test_a_grant_that_comes_between_a_timeout_and_its_result_is_told(agent, thread, model, web):
    box = agent.client.sandbox(thread.id)
    model.will(run(f"mkfifo go; curl -sm 1 a.test:{web.port}; echo gave up; read <go"))
    thread.send("Go.")
    wait_for(thread, "live", "gave up")
    thread.answer(thread.requests()[0])
    box.exec("echo >go")
    assert thread.wait().status == "finished" and "A person allowed a.test" in model.heard


def test_a_run_outlives_the_server_and_its_command_runs_once(start_daemon, provider, model):
    daemon = start_daemon(**with_model(provider))
    thread = daemon.client.create_thread()
    model.will(run("mkfifo go; echo x >>count; echo begun; read <go; cat count"))
    thread.send("Go.")
    wait_for(thread, "live", "begun")
    daemon.restart()
    daemon.stop()
    daemon.start()
    daemon.client.sandbox(thread.id).exec("echo >go")
    assert thread.wait().status == "finished" and texts(thread, "result") == ["begun\nx"]


def test_the_most_specific_timeout_wins_and_waiting_does_not_count(start_daemon, provider, model):
    daemon = start_daemon(**with_model(provider))
    thread = daemon.client.create_thread()
    assert finish(thread).timeout_minutes == 60
    thread.update(timeout_minutes=240)
    assert finish(thread).timeout_minutes == 240
    with pytest.raises(errors.Invalid, match="timeout_minutes"):
        thread.send("Go.", timeout_minutes=9)

    model.will(call("ask_user", question="Ready?"), run("echo begun; sleep 600"))
    thread.send("Go.", timeout_minutes=10)
    spent = thread.wait().seconds
    daemon.stop()
    with closing(sqlite3.connect(daemon.state / "agent.db")) as database, database:
        assert database.execute("select seconds from runs where ended_at is null").fetchone() == (
            spent,
        )
        database.execute("update runs set seconds = 595, started_at = started_at - 86400")
    daemon.start()
    # Loading the model's library and waking the sandbox must not use up the seconds that are left.
    daemon.client.create_thread(model=daemon.settings["model"])
    daemon.client.sandbox(thread.id).wake()
    thread.answer(thread.requests()[0], text="Yes.")
    ended = thread.wait()
    assert ended.status == "timed_out" and "10 minutes" in ended.reason
    assert texts(thread, "result")[-1].startswith("begun")


def test_limits_on_steps_and_cost(agent, thread, model):
    def reason(**limits):
        thread.send("Go.", **limits)
        ended = thread.wait()
        assert ended.status == "stopped"
        return ended.steps, ended.reason

    assert (finish(thread).max_steps, finish(thread).max_cost) == (500, None)
    model.otherwise = lambda _: Step(calls=run("true").calls, tokens=10_000)  # 2.5 cents.
    thread.update(max_steps=5)
    assert reason() == (5, "It reached its limit of 5 steps (max_steps).")
    assert reason(max_steps=2)[0] == 2 and len(texts(thread, "result")) == 7
    assert reason(max_cost=0.06) == (3, "It reached its limit on cost, $0.06 (max_cost).")
    agent.client.team.save("agents", "thrifty", {"max_steps": 1, "max_cost": 2})
    (other := agent.client.create_thread(agent="thrifty")).send("Go.")
    assert (other.wait().steps, other.wait().max_cost) == (1, 2)
    with pytest.raises(errors.Invalid, match="max_cost"):
        thread.update(max_cost=0)
