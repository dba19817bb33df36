import io
import random
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from PIL import Image

from sandboxd import errors
from tests.agent.loop.test_inbox import busy
from tests.harness import until
from tests.harness.watching import finish


def picture():
    Image.new("RGB", (4000, 100)).save(saved := io.BytesIO(), "jpeg")
    return saved.getvalue()


def test_sources_are_files_and_images_go_to_the_model(agent, thread, model, tmp_path):
    (tmp_path / "é #1.csv").write_text("a,b")
    source = thread.upload(tmp_path / "é #1.csv")
    thread.add_source("photo.JPG", picture())
    thread.add_source("broken.png", b"no image")
    box = agent.client.sandbox(thread.id)
    assert box.files.read(source.path) == b"a,b"
    finish(thread)
    assert source.path in model.heard and model.heard.count(";base64,") == 1
    assert "which holds:]\\n```\\na,b\\n```" in model.heard
    thread.remove_source(source.name)
    assert not box.files.exists(source.path) and len(thread.sources()) == 2
    for name in ("a\n b", "a/b", "x" * 300):
        with pytest.raises(errors.Invalid):
            thread.add_source(name, b"")


def test_a_run_finds_the_present_sources_whatever_became_of_the_sandbox(agent, thread):
    box = agent.client.sandbox(thread.id)
    thread.add_source("a", b"old"), thread.add_source("gone", b"")
    old = box.checkpoints.take()
    thread.add_source("a", b"new"), thread.remove_source("gone")
    for upset in (lambda: box.checkpoints.restore(old.id), box.delete):
        upset()
        finish(thread)
        assert box.exec("ls sources; cat sources/a").stdout == "a\nnew"


def test_names_as_people_have_them(thread, use):
    for name in (
        "Screenshot at 9.41\u202fAM.txt",
        "a\u00a0b",
        "\u0645\u06cc\u200c\u0631\u0648\u0645",
    ):
        assert thread.add_source(name, b"seen").name == name
    assert use("read_file", path="sources/Screenshot at 9.41 AM.txt") == "seen"
    use("write_file", path="sources/Screenshot at 9.41 AM.txt", content="new")
    assert use("run_command", command="cat sources/Screen*") == "new"
    with pytest.raises(errors.Invalid, match=r"control character U\+202E"):
        thread.add_source("a\u202etxt.exe", b"")


def test_attaching_a_file_again_restores_its_copy_and_nothing_else_does(agent, thread):
    box = agent.client.sandbox(thread.id)
    thread.add_source("a", b"original")
    for upset in ("echo edited >sources/a", "rm sources/a"):
        box.exec(upset)
        thread.add_source("a", b"original")
        assert box.files.read("sources/a") == b"original"
        box.exec(upset)
        finish(thread), finish(thread, "Look at @a.")
        assert "original" not in box.exec("cat sources/a").stdout
        thread.send("Again.", attachments=["a"])
        assert thread.wait() and box.files.read("sources/a") == b"original"


def test_an_image_may_steer_and_a_document_waits(thread, model):
    busy(thread, model)
    thread.add_source("a.png", picture())
    assert thread.send("Look.").delivery == "steer"
    thread.add_source("a.pdf", b"")
    waiting = thread.send("Read.")
    assert (waiting.delivery, waiting.attachments) == ("next_run", ["a.pdf"])
    with pytest.raises(errors.Conflict):
        thread.edit_message(waiting.id, delivery="steer")


def test_the_limit_is_exact_and_replacing_or_deleting_frees_a_share(thread):
    thread.add_source("a", bytes(99_999_999))
    thread.add_source("b", b"x")
    with pytest.raises(errors.TooLarge, match=r"has 100,000,000 bytes.* Split .* compress .* link"):
        thread.add_source("c", b"x")
    thread.add_source("a", bytes(99_999_998))
    thread.add_source("c", b"y")
    thread.remove_source("a")
    assert thread.add_source("d", bytes(1000)).size == 1000


def test_an_upload_is_refused_before_its_body_and_a_broken_one_leaves_nothing(agent, thread):
    def begin(length):
        sock = socket.create_connection(("127.0.0.1", agent.settings["port"]))
        sock.sendall(
            f"PUT /v1/threads/{thread.id}/sources/a HTTP/1.1\r\nHost: localhost\r\n"
            f"Authorization: Bearer {agent.token}\r\nContent-Length: {length}\r\n\r\n".encode()
        )
        return sock

    with begin(100_000_001) as sock:
        assert b" 413 " in sock.recv(1000)
    before = agent.stored_bytes()
    with begin(60_000_000) as sock:
        sock.sendall(random.Random(1).randbytes(20_000_000))
        until(lambda: agent.stored_bytes() > before + 5_000_000)
        with pytest.raises(errors.TooLarge):
            thread.add_source("b", bytes(50_000_000))
    until(lambda: agent.stored_bytes() <= before)
    assert thread.sources() == []


def test_of_simultaneous_chunked_uploads_one_is_refused(agent, thread):
    halfway = threading.Barrier(2)

    def pieces():
        for n in range(60):
            if n == 30:
                halfway.wait()
            yield bytes(1_000_000)

    def upload(name):
        return agent.http.put(
            f"/v1/threads/{thread.id}/sources/{name}", content=pieces()
        ).status_code

    with ThreadPoolExecutor() as pool:
        assert sorted(pool.map(upload, "ab")) == [200, 413]
    assert [source.size for source in thread.sources()] == [60_000_000]


def test_replacing_or_removing_a_source_frees_its_disk_space(agent, thread):
    for free in (lambda: thread.add_source("a", b"small"), lambda: thread.remove_source("a")):
        before = agent.stored_bytes()
        thread.add_source("a", random.Random(2).randbytes(5_000_000))
        assert agent.stored_bytes() > before + 4_000_000
        free()
        until(lambda before=before: agent.stored_bytes() < before + 1_000_000)
