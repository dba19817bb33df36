"""Limits on messages, searches, sources and tools."""

import io

import pytest
from PIL import Image

from sandboxd import errors
from tests.harness import until
from tests.harness.provider import MODELS, Step, call
from tests.harness.watching import finish, texts

from . import MIB

pytestmark = pytest.mark.timeout(60, func_only=True)


@pytest.fixture
def box(capped, thread):
    return capped.client.sandbox(thread.id)


def test_a_message_its_quote_and_the_context_document(thread, model):
    thread.update(model=MODELS[2])  # Its window has room for all of them.
    for most, send in (
        (20_000, thread.write_document),
        (20_000, lambda text: thread.send("Go.", quote=text)),
        (200_000, thread.send),
    ):
        with pytest.raises(errors.Invalid, match=f"at most {most} characters"):
            send("x" * 8_000_000)
        send(text := "@." * (most // 2))
    assert thread.wait().status == "finished" and text in model.heard


def test_mentions_and_the_words_of_a_search(capped, thread, model):
    for count in (20, 10_000):
        finish(thread, " ".join(f"@source:w{n}" for n in range(count)))
        assert "no source w19." in model.heard and "no source w20." not in model.heard
        assert ("first 20 mentions" in model.heard) == (count > 20)
    words = " ".join(f"w{n}" for n in range(31))
    assert [found.id for found in capped.client.threads(words + " w31")] == [thread.id]
    assert capped.client.threads(words + " absent") == []
    with pytest.raises(errors.Invalid, match="32 words"):
        capped.client.threads(" ".join(map(str, range(150))))


def test_what_a_search_looks_at(capped, thread, box, use, model):
    box.files.write("long.txt", " " * 999_990 + "early" + " " * 9_000_000 + "late")
    use("save_output", path="long.txt")
    assert capped.client.library.search("early") and not capped.client.library.search("late")
    capped.client.team.save("memories", "words")
    for n in range(1100):
        capped.client.team.remember("words", f"word{n} noted")
    assert len(capped.client.team.records("words", "noted")) == 1000
    thread.update(memories=["words"])
    finish(thread, " ".join(f"x{n}x" for n in range(49)) + " word7 word8 " + "more " * 30_000)
    assert "word7 noted" in model.heard and "word8 noted" not in model.heard


def test_an_answer_and_a_key(thread, model):
    with pytest.raises(errors.Invalid, match="200 characters"):
        thread.send("Go.", key="k" * 50_000)
    model.will(call("ask_user", question="Which?"))
    thread.send("Go.", key="k" * 200)
    assert thread.wait().status == "waiting"
    with pytest.raises(errors.Invalid, match="200000 characters"):
        thread.answer(thread.requests()[0], text="x" * 8_000_000)
    thread.answer(thread.requests()[0], text="x" * 200_000)
    assert thread.wait().status == "finished"


def test_waiting_messages(thread, model):
    model.will(Step("Thinking.", fault="hang"))
    thread.send("Go.")
    until(lambda: model.requests)
    sent = [thread.send(str(n), delivery="next_run").id for n in range(100)]
    for _ in range(100):
        with pytest.raises(errors.TooMany, match="100 messages"):
            thread.send("More.")
    assert [message.id for message in thread.inbox()] == sent


def test_the_name_of_a_source(thread):
    assert thread.add_source("é" * 100, b"x").name == "é" * 100
    with pytest.raises(errors.Invalid, match="200 bytes"):
        thread.add_source("é" * 5000, b"x")


@pytest.mark.long
@pytest.mark.timeout(240)
def test_the_number_of_sources(thread, box, model):
    for n in range(1000):
        thread.add_source(f"{n}.txt", b"x")
    with pytest.raises(errors.TooMany, match="1000 sources"):
        thread.add_source("more", b"x")
    finish(thread)
    assert len(box.files.list("sources")) == 1000 and "999.txt" in model.heard


def png(side):
    Image.new("RGB", (side, side)).save(saved := io.BytesIO(), "png", compress_level=1)
    return saved.getvalue()


def test_images(capped, thread, box, use, model):
    capped.allowance = 400 * MIB
    for n in range(25):
        thread.add_source(f"{n:02}.png", png(1))
    finish(thread)
    assert model.heard.count("data:image/png") == 20 and model.heard.count("not shown") == 5
    box.files.write("most.png", png(8000))
    Image.new("1", (13_000, 13_000)).save(bomb := io.BytesIO(), "png")
    box.files.write("more.png", bomb.getvalue())
    assert use("read_file", path="most.png") == "[most.png]"
    assert "64,000,000 pixels" in use("read_file", path="more.png")
    show = "from IPython.display import Image\nfor _ in range({}): display(Image('sources/00.png'))"
    assert "first 10 images" not in use("run_python", code=show.format(10))
    assert "first 10 images" in use("run_python", code=show.format(90))


@pytest.mark.parametrize(
    ("tool", "name", "most", "answer"),
    [
        ("read_file", "a.txt", 8 * MIB, "more lines"),
        ("read_file", "a.png", 30 * MIB, "broken image"),
        ("save_output", "a.bin", 100_000_000, "Saved"),
    ],
)
def test_a_file_that_a_tool_reads(box, use, tool, name, most, answer):
    start = r"\x89PNG" if name == "a.png" else ""
    box.exec(f"(printf '{start}'; yes word) | head -c {most} >{name}")
    assert answer in use(tool, path=name)
    box.exec(f"cp {name} /tmp; echo more >>/tmp/{name}; truncate -s 1G /tmp/{name}")
    assert f"larger than {most:,} bytes" in use(tool, path=f"/tmp/{name}")


def test_a_file_that_is_edited(box, use):
    box.exec("(echo old; yes) | head -c 9M >/tmp/b; head -c 8M /tmp/b >a; truncate -s 1G /tmp/b")
    use("edit_file", path="a", old="old", new="new")
    assert box.files.read("a", length=3) == b"new"
    assert "larger than 8,388,608 bytes" in use("edit_file", path="/tmp/b", old="old", new="new")


def test_what_the_model_finds_and_suggests(capped, thread, use, model):
    capped.client.team.save("memories", "many")
    for _ in range(100):
        capped.client.team.remember("many", "plenty")
        capped.client.create_thread(title="Plenty")
    thread.update(memories=["many"])
    assert use("search_memory", words="plenty").count("plenty") == 20
    assert use("search_threads", words="plenty").count("Plenty") == 8
    assert "10000 characters" in use("suggest", kind="instructions", text="x" * 1_000_000)
    use("suggest", kind="instructions", text="x" * 10_000)
    [suggestion] = capped.client.team.suggestions()
    capped.client.team.settle(suggestion.id, accept=False)


def test_deep_arguments(thread, model):
    model.will(Step(calls=[("run_command", '{"command":' + "[" * 100_000)]))
    finish(thread)
    assert "recursion limit" in texts(thread, "result")[0]


def test_a_web_page(box, use, web):
    box.network.allow(host := f"origin.test:{web.port}")
    words = b"<p>" + b"word " * 1_000_000 + b"<b>end</b>"
    web.files = {"/most": words, "/more": words * 20, "/deep": b"<div>" * 20_000}
    assert use("read_web_page", url=f"http://{host}/most").endswith("**end**")
    assert "file size exceeded" in use("read_web_page", url=f"http://{host}/more")
    assert "too intricate" in use("read_web_page", url=f"http://{host}/deep")


@pytest.mark.long
def test_a_web_page_that_would_take_hours_to_convert(box, use, web):
    box.network.allow(host := f"origin.test:{web.port}")
    web.files = {"/slow": b"<ol>" + b"<li>a</li>" * 200_000}
    assert "too intricate" in use("read_web_page", url=f"http://{host}/slow")
