"""No reply locks a thread, and no failure passes for success, at any provider."""

import hashlib
import io
import json
import random
import re
import sys

import pytest
from PIL import Image
from pydantic_ai.models import known_model_names
from pydantic_ai.providers import infer_provider_class

from sandboxd import errors
from tests.conftest import POLICY
from tests.harness import ROOT
from tests.harness.daemon import Daemon
from tests.harness.provider import MODELS, Step, call, run, with_model
from tests.harness.strictness import history_of
from tests.harness.watching import failure, finish, texts

MISTRAL = "mistral:mistral-large-latest"
REASONER = "openai:gpt-5"
ALL = [*MODELS, "google:gemini-3-flash-preview", "bedrock:us.anthropic.claude-sonnet-4-6", MISTRAL]
each_provider = pytest.mark.parametrize("name", ALL)
PLOT = call("run_python", code="import matplotlib.pyplot as plt; plt.plot([1]); 6 * 7")
# Mistral's SDK has no variable for its address.
_SERVE = """
import os, mistralai.client.sdkconfiguration as mistral, sandboxd_agent.cli
mistral.SERVERS.update(dict.fromkeys(mistral.SERVERS, os.environ["ANTHROPIC_BASE_URL"]))
sandboxd_agent.cli.main()
"""


@pytest.fixture(scope="module")
def agent(tmp_path_factory, provider):
    daemon = Daemon(tmp_path_factory.mktemp("providers"), POLICY, **with_model(provider))
    daemon.program = sys.executable, "-c", _SERVE
    with daemon:
        yield daemon


def images_in(request):
    return len(re.findall(r"image/(png|jpeg)", json.dumps(request)))


@each_provider
def test_a_run_works_and_only_the_agent_retries(thread, model, name):
    thread.update(model=name)
    half = Step("Half", run("true").calls, fault="cut")
    model.will(half, Step("Let me see.", run("echo $((6 * 7))").calls + PLOT.calls), "It is 42.")
    assert finish(thread).steps == 2 and texts(thread, "result") == ["42", "42"]
    model.otherwise = lambda _: Step("Overloaded", status=503)
    assert "After 8 tries" in failure(thread) and len(model.requests) == 3 + 8


@each_provider
def test_a_call_that_is_cut_off_is_not_run_and_the_model_goes_on(thread, model, name):
    thread.update(model=name)
    half = '{"path": "page", "content": "<ht'
    calls = [*run("echo whole").calls, ("write_file", half + '"}' * name.startswith("google"))]
    model.will(Step("I will write the page.", calls, ending="cut"), Step("It is", ending="cut"))
    finish(thread)
    assert texts(thread, "result") == ["whole"] and texts(thread, "reply")[-1] == "Done."
    assert model.heard.count("cut off at the limit") == 2


@pytest.mark.parametrize("name", [REASONER, MODELS[2]])
def test_reasoning_that_led_to_nothing_is_not_sent_again(thread, model, name):
    thread.update(model=name)
    half = [("write_file", '{"path')]
    model.will(Step("I will.", half, ending="cut", thinks=True), Step(ending="cut", thinks=True))
    model.will(Step(calls=run("true").calls, thinks=True))
    finish(thread)
    assert "call, to write_file, was not made" in model.heard
    assert re.search("sealed|signed", model.heard)


@pytest.mark.parametrize("name", ALL[:-1])
def test_a_refusal_ends_the_run_runs_nothing_and_is_not_met_again(thread, model, name):
    thread.update(model=name)
    model.will(run("echo unspeak''able"), Step("Well,", run("touch a").calls, ending="refusal"))
    assert re.search("content_filter|refusal|SAFETY", failure(thread))
    assert texts(thread, "result") == ["unspeakable"] and thread.runs()[0].output_tokens == 20
    finish(thread)
    assert "unspeakable" not in model.heard and "touch a" not in model.heard


@each_provider
def test_an_empty_reply_is_asked_for_again_but_not_for_ever(thread, model, name):
    thread.update(model=name)
    model.will(Step(), Step(" \n"), "Here.")
    finish(thread)
    assert texts(thread, "reply")[-1] == "Here." and "was empty" in model.heard
    model.will(*[Step()] * 4)
    assert "last 4 replies were empty" in failure(thread)
    finish(thread)


@pytest.mark.parametrize("name", MODELS)
def test_a_malformed_call_does_not_spoil_later_requests(thread, model, name):
    thread.update(model=name)
    model.will(Step(calls=[("multi_tool_use.parallel", "[1]"), ("run_command", '{"comm')]))
    model.will(call("write_file", path="blank", content=" \n"), call("read_file", path="blank"))
    finish(thread)
    assert "No such tool" in model.heard and "Bad arguments" in model.heard


@pytest.mark.parametrize(
    "objection",
    [
        Step("image input is not supported - hint: you may need the mmproj", status=500),
        Step("messages[3].content must be a string", status=400),
    ],
)
def test_a_model_that_takes_no_images_gets_a_note(thread, model, objection):
    model.objection = lambda request: images_in(request) and objection
    model.will(PLOT, run("true"))
    finish(thread), finish(thread)
    assert "could not take it" in model.heard and model.objections == 1
    assert next(e for e in thread.transcript() if e.type == "result").data["images"]


def test_a_rejection_for_another_cause_costs_no_images(thread, model):
    model.objection = lambda request: len(history_of(request)) > 2 and Step("No.", status=400)
    model.will(PLOT)
    assert "No." in failure(thread)
    model.objection = lambda _: None
    finish(thread)
    assert images_in(model.requests[-1]) == 1


def test_old_images_make_room_for_new_ones(agent, thread, model):
    thread.update(model=MODELS[2])
    noise = Image.frombytes("RGB", (1100, 1100), random.Random(0).randbytes(3 * 1100**2))
    noise.save(saved := io.BytesIO(), "jpeg")
    agent.client.sandbox(thread.id).files.write("a.jpg", saved.getvalue())
    model.will(*[Step(calls=call("read_file", path="a.jpg").calls * 10)] * 4)
    finish(thread)
    assert 10 <= images_in(model.requests[-1]) < 30 and "older image" in model.heard

    model.objection = lambda request: images_in(request) > 8 and Step("Too many", status=400)
    finish(thread)
    assert 0 < images_in(model.requests[-1]) <= 8


def test_openai_keeps_nothing_and_a_server_that_has_no_such_field_still_works(thread, model):
    for name in MODELS[:2]:
        thread.update(model=name)
        finish(thread)
    assert [request["store"] for request in model.requests] == [False] * 2
    thread.update(model="openai-chat:plain")
    model.objection = lambda request: "store" in request and Step('No field "store"', status=400)
    finish(thread)


def test_after_a_change_of_instructions_anthropic_gets_each_step_once(agent, model):
    """It binds reasoning to the instructions, and drops what is stale only when asked to."""

    def signature(request):
        return hashlib.sha256(json.dumps(request["system"]).encode()).hexdigest()

    def is_stale(request):
        return set(re.findall(r'"signature": "(\w+)"', json.dumps(request))) - {signature(request)}

    def answer(request):
        dropped = {"type": "thinking_dropped", "reason": "prefix_binding_mismatch", "path": "x"}
        details = {"input_transformations": [dropped]} if is_stale(request) else {}
        return Step("Done.", thinks=True, signature=signature(request), details=details)

    refusal = Step("The block is bound to a different conversation", status=400)
    model.objection = lambda r: is_stale(r) and "drop_block" not in json.dumps(r) and refusal
    model.otherwise = answer
    for instructions in ("First way.", "Second way."):
        spec = {"model": "anthropic:claude-sonnet-5-5", "instructions": instructions}
        agent.client.team.save("agents", "changing", spec)
        if instructions == "First way.":
            thread = agent.client.create_thread(agent="changing")
        finish(thread), finish(thread)
    agent.restart()
    finish(thread)
    assert model.objections == 1


def test_a_server_whose_roles_must_alternate(thread, model):
    def objection(request):
        spoken = [m for m in request["messages"][1:] if m["role"] != "tool"]
        roles = [m["role"] for m in spoken if not m.get("tool_calls")]
        wrong = roles != (["user", "assistant"] * len(roles))[: len(roles)]
        return wrong and Step("Conversation roles must alternate user/assistant/...", status=500)

    thread.update(model="openai-chat:alternating")
    model.objection = objection
    finish(thread), thread.compact(), finish(thread, "After the summary.")
    assert model.objections == 0 and "Notes." in model.heard
    model.will(PLOT, *[run("false")] * 3)
    finish(thread)
    assert model.objections == 1 and images_in(model.requests[-1]) and "3 times" in model.heard


def llama_cpp(window):
    props = {"default_generation_settings": {"n_ctx": window}, "modalities": {"vision": False}}
    return {"/v1/models": {"data": [{"id": "a.gguf", "owned_by": "llamacpp"}]}, "/props": props}


def ollama(window):
    return {
        "/v1/models": {"data": [{"id": "local:latest", "owned_by": "library"}]},
        "/api/show": {"capabilities": ["completion", "tools"]},
        "/api/generate": {"done": True},
        "/api/ps": {"models": [{"name": "local:latest", "context_length": window}]},
    }


def vllm(window):
    return {"/v1/models": {"data": [{"id": "local", "max_model_len": window}]}}


@pytest.mark.parametrize("server", [llama_cpp, ollama, vllm])
def test_a_self_hosted_server_tells_its_window(thread, model, server):
    thread.update(model="ollama:local" if server is ollama else "openai-chat:local")
    model.pages = server(6000)
    model.will(PLOT)
    finish(thread)
    assert thread.context().window == 6000 and images_in(model.requests[-1]) == (server is vllm)
    model.pages = server(512)
    assert "window is 512 tokens" in failure(thread)


def test_llama_cpps_overflow_starts_a_compaction(thread, model):
    thread.update(model="openai-chat:silent")
    words = "request (9000 tokens) exceeds the available context size (4096 tokens), try increasing"
    model.objection = lambda request: len(json.dumps(request)) > 16_000 and Step(words, status=400)
    finish(thread, "word " * 2000), finish(thread, "more " * 1000)
    assert texts(thread, "compacted") and thread.context().window == 4096


def test_a_reply_to_a_request_that_ollama_has_cut_is_not_used(thread, model):
    thread.update(model="ollama:local")
    model.pages = ollama(4096)
    finish(thread)
    model.will(Step(calls=run("echo misled").calls, tokens=4096))
    finish(thread)
    assert texts(thread, "compacted") and texts(thread, "result") == []
    assert model.requests[-1]["max_tokens"] < 4096


def test_a_server_that_was_starting_is_asked_again(thread, model):
    def start(_):
        was_up, model.pages = bool(model.pages), ollama(4096)
        return not was_up and Step("Loading model", status=503)

    thread.update(model="ollama:local")
    model.objection = start
    finish(thread)
    assert thread.context().window == 4096


def test_a_summary_that_is_cut_off_replaces_nothing(thread, model):
    finish(thread, "Remember the otter.")
    model.summary = lambda _: Step("The user", ending="cut")
    with pytest.raises(errors.Conflict, match="no whole summary"):
        thread.compact()
    assert texts(thread, "compacted") == []
    limited = "max_completion_tokens"
    model.summary = lambda r: Step("The user", ending="cut") if limited in r else Step("Whole.")
    thread.compact()
    assert texts(thread, "compacted")[0].endswith("Whole.")


def test_a_thread_that_overflows_goes_on_even_without_a_summary(thread, model):
    model.summary = lambda _: Step("The user", ending="cut")
    finish(thread, "Remember the otter."), finish(thread, "word " * 8000)
    model.window = 8000
    finish(thread, "The last word.")
    assert all(text in model.heard for text in ("No summary", "the otter", "The last word."))


def test_the_docs_name_no_model_that_is_being_retired():
    pages = [
        ROOT / "README.md",
        ROOT / "agent/sandboxd_agent/loop/runs.py",
        *ROOT.glob("docs/*.md"),
        *ROOT.glob("deploy/*"),
    ]
    text = "".join(page.read_text() for page in pages)
    named = set(re.findall(r"\b(anthropic|openai|google):([a-z][\w.-]*\w)", text))
    assert named
    for provider, name in named:
        assert f"{provider}:{name}" in known_model_names()
        assert not infer_provider_class(provider).model_profile(name).get("deprecation")
