"""What a released version stored opens in this one."""

import json
import random
import shutil
import subprocess
import sys

import alembic.command
import pytest
from alembic.config import Config
from sqlalchemy import column, create_engine, table

from sandboxd import Client
from tests.harness import ROOT, until
from tests.harness.daemon import Daemon
from tests.harness.provider import call, run, with_model
from tests.harness.trees import TREE, survey
from tests.harness.watching import finish, texts, wait_for

# Rows that the first release wrote: a compaction, a reply that ends in reasoning, a run that waits
# for an approval, and a queued message.
ROWS = ROOT / "tests/data/format_1_thread.jsonl"


def test_a_thread_of_format_1_goes_on(start_daemon, provider, model, tmp_path):
    engine = create_engine(f"sqlite:///{tmp_path}/agent.db")
    with engine.begin() as db:
        config = Config(attributes={"connection": db})
        config.set_main_option("script_location", "sandboxd_agent.storage:migrations")
        alembic.command.upgrade(config, "0001")
        for line in ROWS.read_text().splitlines():
            [(name, row)] = json.loads(line).items()
            db.execute(table(name, *map(column, row)).insert(), row)
    engine.dispose()

    client = start_daemon(**with_model(provider, state=tmp_path), policy=None).client
    thread = client.thread(client.threads()[0].id)
    assert [(run.status, run.steps) for run in thread.runs()] == [
        ("finished", 2),
        ("finished", 1),
        ("waiting", 1),
    ]
    thread.answer(thread.requests()[0])
    wait_for(thread, "message", "Fourth.")
    assert thread.wait().status == "finished" and texts(thread, "result")[-1] == "Written."
    assert all(text in model.heard for text in ("Notes.", "I will write the page.", "Fourth."))


RELEASE = "f68d5d4"
LARGE = random.Random(1).randbytes(3_000_000)


@pytest.fixture
def released(tmp_path):
    """The `sandboxd` command of the first release, from the repository's history."""
    source = subprocess.check_output(["git", "archive", RELEASE], cwd=ROOT)
    (code := tmp_path / "release").mkdir()
    subprocess.run(["tar", "-x", "-C", code], input=source, check=True)
    boot = f"import sys; sys.path.insert(0, {str(code)!r}); from agent.cli import main; main()"
    return sys.executable, "-c", boot


def send(daemon, thread, text):
    """Over plain HTTP, as today's client sends fields that the first release does not know."""
    message = daemon.http.post(f"/v1/threads/{thread.id}/messages", json={"text": text}).json()
    until(lambda: daemon.http.get(f"/v1/threads/{thread.id}").json()["status"] == "finished")
    return message["id"]


def store_one_of_everything(daemon, model, archive):
    client = daemon.client
    client.tokens.create_workspace("sales")
    Client(daemon.url, daemon.token, workspace="sales").sandbox("t").files.write("f", "of sales")
    client.team.save("projects", "p")
    helper = {"instructions": "Be brief.", "template": "rooted", "learning": "off"}
    # The scripted server refuses the schema that this tool had then.
    client.team.save("agents", "helper", helper | {"tools": {"read_web_page": "off"}})
    client.team.save("memories", "facts", {"description": "What is known."})
    client.team.remember("facts", "Oslo is in Norway.")
    client.network.allow("everyone.test")

    thread = client.create_thread(agent="helper", project="p")
    thread.add_source("t.csv", b"a,b\n1,2\n")
    thread.add_source("large.bin", LARGE)
    saves = [call("save_output", path=f"sources/{name}") for name in ("t.csv", "large.bin")]
    model.will(run("echo one >step; echo shared >/project/f"), *saves)
    send(daemon, thread, "First.")
    model.will(run("echo two >step"))
    second = send(daemon, thread, "Second.")
    table = client.library.search("csv")[0]
    client.library.write_rows(table.id, [{"row": 1, "values": {"b": "3"}}])

    box = client.sandbox(thread.id)
    box.exec(TREE)
    box.exec("echo 42 >/usr/share/tiny; rm /usr/bin/tree", user="root")
    box.run_python("import numpy; rate = 2; a = numpy.ones(3)\ndef scale(v): return v * rate")
    box.network.allow("a.test")
    box.preview(8000)
    assert daemon.cli("export", thread.id, archive).returncode == 0
    files = survey(box)
    box.sleep(deep=True)
    return thread, second, table, files, client.tokens.create("viewer").secret


def test_all_that_the_first_release_stored_opens_whole(released, provider, model, tmp_path):
    templates, archive = {"rooted": "allow_root = true"}, tmp_path / "export.tar"
    daemon = Daemon(tmp_path / "home", templates=templates, **with_model(provider, pool_size=0))
    daemon.program = released
    with daemon:
        thread, second, table, files, viewer = store_one_of_everything(daemon, model, archive)
        daemon.stop()
        shutil.copytree(
            daemon.state, tmp_path / "copy/sandboxd", ignore=shutil.ignore_patterns("links")
        )
        daemon.program = Daemon.program
        client = daemon.start().client

        def check_sandbox(box):
            assert survey(box) == files
            assert box.exec("cat /usr/share/tiny; type -t tree").stdout == "42\n"
            assert box.run_python("rate = 3; scale(a.sum().item())").text == "9.0"

        box = client.sandbox(thread.id)
        (imported := client.sandbox("imported")).load(archive)
        for each in (box, imported, box.fork("exported", checkpoint=box.checkpoints.list()[-1].id)):
            check_sandbox(each)
        with Daemon(tmp_path / "copy", pool_size=0) as copy:  # It has only the stored content.
            check_sandbox(copy.client.sandbox(thread.id))

        assert not [
            name for name in ("blobs", "sources", "outputs") if (daemon.state / name).exists()
        ]
        sales = Client(daemon.url, daemon.token, workspace="sales")
        assert sales.sandbox("t").files.read("f") == b"of sales"
        assert box.files.read("/project/f") == b"shared\n" and client.host.strays() == []
        assert [g.host for g in box.network.grants() + client.network.grants()] == [
            "a.test",
            "everyone.test",
        ]
        assert Client(daemon.url, viewer).team.records("facts")[0].text == "Oslo is in Norway."
        assert daemon.http.get(f"/v1/threads/{thread.id}/sources/large.bin").content == LARGE
        assert client.library.read(client.library.search("large")[0].id) == LARGE
        assert client.library.rows(table.id).rows == [["1", "3"]]
        assert b'"2"' in client.library.read(table.id, version=1)
        box.revoke_previews(8000)

        fork = thread.fork(second)
        assert client.sandbox(fork.id).files.read("step") == b"one\n" and len(fork.sources()) == 2
        undo = box.checkpoints.restore(1)
        assert box.exec("ls step /usr/share/tiny; type -t tree").stdout == "file\n"
        box.checkpoints.restore(undo.id)
        check_sandbox(box)
        finish(thread, "Third.")
        assert all(text in model.heard for text in ("Be brief.", "First.", "Third."))
