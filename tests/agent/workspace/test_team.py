import sys

import pytest

from sandboxd import errors
from tests.agent.loop.test_inbox import busy
from tests.harness import crm, until
from tests.harness.provider import Step, call, run, with_model
from tests.harness.watching import finish, texts, wait_for
from tests.services.test_access import member


def test_a_renewal_brief(start_daemon, provider, model, tmp_path):
    daemon = start_daemon(**with_model(provider))
    builder, runner, viewer = (
        member(daemon, role, member=role) for role in ("builder", "runner", "viewer")
    )
    with crm.serving_crm() as (url, calls):
        connection = {"url": url, "headers": {"Authorization": f"Bearer {crm.KEY}"}}
        with pytest.raises(errors.Forbidden, match="loopback"):
            builder.team.save("connections", "crm", connection)
        for reach in ({"command": ["true"]}, connection | {"internal": True}):
            with pytest.raises(errors.Forbidden, match="admin"):
                builder.team.save("connections", "crm", reach)
        daemon.client.team.save("connections", "crm", connection | {"internal": True})
        builder.team.save("memories", "accounts", {"description": "What we agreed."})
        builder.team.remember("accounts", "Acme pays 40 a seat.")
        builder.team.remember("accounts", "Globex has left.")
        file = tmp_path / "Renewals.toml"
        file.write_text(
            'Instructions = "Be brief."\r\nconnections = ["CRM"]\r\nmemories = ["accounts"]'
        )
        assert (
            daemon.cli(
                "agent", "apply", file, env=daemon.env | {"SANDBOXD_TOKEN": builder.token}
            ).returncode
            == 0
        )

        thread = runner.create_thread(agent="renewals")
        with pytest.raises(errors.Invalid, match="cannot loosen"):
            thread.update(tools={"crm__lookup": "on"})
        thread.add_source("notes.txt", b"They renew on 1 March.")
        model.will(
            call("read_file", path="sources/notes.txt"),
            call("crm__lookup", account="Acme"),
            call(
                "run_python", code="open('brief.md', 'w').write(f'Renewal on 1 April: {120 * 40}')"
            ),
            call("save_output", path="brief.md", title="Acme renewal"),
        )
        thread.send("Write a renewal brief for Acme.")
        assert thread.wait().status == "waiting" and calls == []
        assert (
            "40 a seat" in model.heard and "Globex" not in model.heard and "1 March" in model.heard
        )
        thread.send("The date is 1 April.")
        thread.answer(thread.requests()[0])
        done = thread.wait()
    assert (done.status, done.agent, done.revision, calls) == ("finished", "renewals", 1, ["Acme"])
    assert "120 seats" in model.heard and "The date is 1 April." in str(model.requests[2])

    shown = [
        model.heard,
        thread.markdown(),
        daemon.log.read_text(),
        viewer.team.resources("connections"),
    ]
    assert crm.KEY not in str(shown)
    [brief] = viewer.library.search("april renew")
    assert (brief.run, brief.kind) == (done.id, "document") and wait_for(thread, "output", brief.id)
    for change in (
        lambda: viewer.library.delete(brief.id),
        lambda: viewer.thread(thread.id).send("x"),
    ):
        with pytest.raises(errors.Forbidden):
            change()
    daemon.client.tokens.create_workspace("other")
    stranger = member(daemon, "admin", "other")
    assert (
        stranger.library.search() == stranger.threads() == stranger.team.resources("memories") == []
    )
    finish(stranger.create_thread())
    thread.delete()
    assert viewer.library.read(brief.id) == b"Renewal on 1 April: 4800"


def test_revisions(agent, model):
    team = agent.client.team
    team.save("connections", "local", {"command": [sys.executable, crm.__file__]})
    tools = {"connections": ["local"], "tools": {"local": "on"}}
    team.save("agents", "revised", {"instructions": "First way.", "timeout_minutes": 15, **tools})
    team.save("agents", "revised", {"instructions": "Second way."}, current=False)
    thread = agent.client.create_thread(agent="revised")
    model.will(call("local__lookup", account="A"))
    assert finish(thread).timeout_minutes == 15 and "120 seats" in model.heard
    thread.send("Go.", revision=2)
    assert thread.wait().revision == 2 and "Second way." in model.heard
    team.use_revision("revised", 2)
    assert finish(thread).revision == 2 and len(team.revisions("revised")) == 2
    with pytest.raises(errors.NotFound):
        thread.send("Go.", revision=3)
    with pytest.raises(errors.NotFound, match="Did you mean 'local'"):
        team.save("agents", "revised", {"connections": ["locl"]})


def test_skills_and_memories(agent, thread, model, tmp_path):
    (folder := tmp_path / "Charts").mkdir()
    (folder / "SKILL.md").write_text("\ufeff---\r\ndescription: Draws charts.\r\n---\r\nRun draw.")
    (folder / "draw").write_text("#!/bin/sh\necho drawn")
    assert agent.cli("skill", "apply", folder).returncode == 0
    agent.cli("memory", "create", "facts")
    old = agent.cli("memory", "add", "facts", "The otter is blue.").stdout
    thread.update(skills=["charts"], memories=["facts"])
    finish(thread)
    assert "Draws charts." in model.heard and "Run draw." not in model.heard
    model.will(call("load_skill", name="charts"), run("skills/charts/draw"))
    model.will(call("update_memory", memory="facts", text="The otter is red.", replaces=int(old)))
    model.will(call("search_memory", words="otters"))
    finish(fork := thread.fork())
    skill, drawn, _, found = texts(fork, "result")
    assert "Run draw." in skill and drawn == "drawn" and "red" in found and "blue" not in found


@pytest.mark.parametrize("mode", ["ask", "automatic"])
def test_learning(agent, model, mode):
    team = agent.client.team
    team.save("agents", mode, {"learning": mode})
    model.will(call("suggest", kind="instructions", text="Use metres."))
    model.will(call("suggest", kind="skill", name=mode, description="When: ever", text="Do it."))
    model.will(call("suggest", kind="memory", name=mode, text="It is so."))
    finish(agent.client.create_thread(agent=mode))
    pending = team.suggestions()
    assert len(pending) == 3 * (mode == "ask")
    assert (team.get("agents", mode).revision == 1) == (mode == "ask")
    for each in pending:
        team.settle(each.id, True)
    spec = team.get("agents", mode).spec
    assert (spec["instructions"], spec["skills"], spec["memories"]) == (
        "Use metres.",
        [mode],
        [mode],
    )


def test_past_threads_and_web_pages(agent, thread, model, web):
    finish(agent.client.create_thread(), "The narwhal budget is 7.")
    web.files = {"/": b"<html><script>hidden()</script><h1>Title</h1><p>Text</p>"}
    agent.client.sandbox(thread.id).network.allow(f"a.test:{web.port}")
    model.will(
        call("search_threads", words="narwhal"),
        call("read_web_page", url=f"http://a.test:{web.port}/"),
    )
    model.will(call("read_web_page", url="http://forbidden.test/"))
    finish(thread)
    past, page, refused = texts(thread, "result")
    assert (
        "budget is 7" in past and "Title" in page and "hidden" not in page and "refused" in refused
    )


def test_tables_are_shared_with_forks_and_export_as_text(agent, thread, model):
    library = agent.client.library
    model.will(
        run("printf 'name,n\\n=1+1,-5\\nb,2\\n' >stock.csv"), call("save_output", path="stock.csv")
    )
    finish(thread)
    [table] = library.search(thread=thread.id)
    changes = [{"row": 2, "values": None}, {"values": {"name": "@c", "n": 3}}]
    model.will(call("write_rows", table="stock.csv", changes=changes))
    finish(thread.fork())
    library.write_rows(table.id, [{"row": 2, "values": {"n": "007"}}])
    model.will(call("read_rows", table="stock.csv"), run("cat library/stock.csv"))
    thread.send("See @stock.csv, @skill:none and a@b.", quote="Done.")
    thread.wait()
    assert all("@c,007" in text for text in texts(thread, "result")[-2:])
    assert "no skill none" in model.heard and "quotes your earlier reply" in model.heard
    assert library.read(table.id).decode("utf-8-sig").split() == [
        '"name","n"',
        '"\'=1+1","-5"',
        '"\'@c","007"',
    ]
    assert len(library.versions(table.id)) == 3 and library.rows(table.id).rows[0] == ["=1+1", "-5"]


def test_a_csv_is_a_table_or_else_is_kept_as_it_is(agent, thread, model):
    files = {"semi.csv": b"a;b\r\n1,5;2\r\n", "latin.csv": b"a,b\nJos\xe9,1\n"}
    for name, content in files.items():
        thread.add_source(name, content)
        model.will(call("save_output", path=f"sources/{name}"))
    finish(thread)
    latin, semi = agent.client.library.search(thread=thread.id)
    assert agent.client.library.rows(semi.id).rows == [["1,5", "2"]]
    assert (latin.kind, agent.client.library.read(latin.id)) == ("file", files["latin.csv"])


def test_a_project_shares_files_and_has_one_run_at_a_time(agent, model):
    client = agent.client
    client.team.save("projects", "shared")
    first, second = (client.create_thread(project="shared") for _ in range(2))
    client.sandbox(first.id).exec("echo ours >/project/a; touch mine")
    busy(first, model)
    model.will(Step(calls=run("cat /project/a; ls").calls))
    second.send("Go.")
    assert (waiting := second.wait()).status == "waiting" and first.id in waiting.reason
    model.release.set()
    until(lambda: second.info().status == "finished")
    assert texts(second, "result") == ["ours"]
    first.delete()
    for last in (second, client.sandbox(second.id)):
        with pytest.raises(errors.Conflict, match="Delete the project"):
            last.delete()
    assert client.sandbox(second.id).files.read("/project/a") == b"ours\n"
    client.team.delete("projects", "shared")
    assert not [volume for volume in agent.volumes() if "project" in volume.name]


def test_a_skill_is_the_visible_files_of_a_folder_that_can_be_read(agent, tmp_path):
    for name in ("SKILL.md", "deep/er/tool", ".git/config", "deep/.hidden"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("---\ndescription: Digs.\n---\n")
    (tmp_path / "link").symlink_to(tmp_path / "deep")
    saved = agent.client.team.save_skill(tmp_path, "digging")
    assert sorted(saved.spec["files"]) == ["SKILL.md", "deep/er/tool"]
    with pytest.raises(NotADirectoryError, match="tool"):
        agent.client.team.save_skill(tmp_path / "deep/er/tool")
