from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule, run_state_machine_as_test

from tests.harness import until
from tests.harness.provider import Step, run, with_model
from tests.harness.watching import finish, texts, wait_for


def busy(thread, model):
    model.will(Step("Thinking", fault="hang"))
    thread.send("First.")
    wait_for(thread, "live", "king")


def test_a_message_steers_or_waits_for_the_next_run(thread, model):
    busy(thread, model)
    later, moved, gone = (thread.send(text, delivery="next_run") for text in ("Later.", "x", "y"))
    assert thread.send("Steer.", key="k").id == thread.send("Steer.", key="k").id
    thread.edit_message(moved.id, text="Moved.", delivery="steer")
    thread.remove_message(gone.id)
    assert [message.text for message in thread.inbox()] == ["Later.", "Moved.", "Steer."]
    model.release.set()
    wait_for(thread, "message", later.id)
    thread.wait()
    assert texts(thread, "message") == ["First.", "Moved.", "Steer.", "Later."]
    assert [each.status for each in thread.runs()] == ["finished"] * 2 and thread.inbox() == []


def test_a_kept_queue_starts_nothing_by_itself(thread, model):
    busy(thread, model)
    kept = thread.send("Kept.")
    thread.stop()
    finish(thread, "New.")
    assert [(message.text, message.state) for message in thread.inbox()] == [("Kept.", "kept")]
    thread.send_now(kept.id)
    thread.wait()
    assert texts(thread, "message") == ["First.", "New.", "Kept."]


def test_send_now_stops_the_run_and_a_queue_can_be_discarded(thread, model):
    busy(thread, model)
    model.will(run("echo begun; sleep 600"))
    _, urgent = (thread.send(text, delivery="next_run") for text in ("Idle.", "Urgent."))
    thread.send_now(urgent.id)
    wait_for(thread, "live", "begun")
    thread.stop(keep_queue=False)
    assert texts(thread, "message") == ["First.", "Urgent."] and thread.inbox() == []


def test_no_mix_of_steps_loses_a_message(start_daemon, provider, model):
    daemon = start_daemon(pool_size=2, **with_model(provider))

    class Conversation(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.thread, self.sent, self.restarts = daemon.client.create_thread(), [], 0
            self.inherited = 0

        @rule(delivery=st.sampled_from(["steer", "next_run"]), calls=st.integers(0, 2))
        def send(self, delivery, calls):
            model.will(Step("Working.", run("echo x >>file; sleep 0.05").calls * calls))
            self.sent.append((self.thread.send("Go.", delivery=delivery).id, delivery))

        @rule()
        def stop(self):
            self.thread.stop()

        @rule()
        def compact(self):
            self.thread.compact()

        @precondition(lambda self: self.sent and not self.restarts)
        @rule()
        def restart(self):
            self.restarts += 1
            daemon.restart()

        @precondition(lambda self: self.sent)
        @rule(place=st.floats(0, 1))
        def fork(self, place):
            events = self.thread.transcript()
            fork = self.thread.fork(events[int(place * (len(events) - 1))].id)
            self.teardown()
            self.thread, self.sent, self.inherited = fork, [], len(texts(fork, "message"))

        def teardown(self):
            if self.sent:
                assert self.thread.wait().status in ("finished", "stopped")
                until(lambda: {message.state for message in self.thread.inbox()} <= {"kept"})
                self.thread.wait()
            events = self.thread.transcript()
            delivered = [e.data["id"] for e in events if e.type == "message"][self.inherited :]
            kept = [message.id for message in self.thread.inbox()]
            assert sorted(delivered + kept) == sorted(id for id, _ in self.sent)
            for delivery in ("steer", "next_run"):
                order = [id for id, kind in self.sent if kind == delivery and id in delivered]
                assert order == [id for id in delivered if id in order]
            finish(self.thread)  # The provider refuses a history that is not whole.
            self.thread.delete()

    limits = {"max_examples": 8, "stateful_step_count": 14, "phases": [Phase.generate]}
    run_state_machine_as_test(
        Conversation, settings=settings(suppress_health_check=list(HealthCheck), **limits)
    )
