import json

from tests.harness import until


def test_every_decision_is_recorded_without_urls(daemon, box, web):
    follower = daemon.terminal("log", "--follow", "--thread", box.thread)
    url = f"http://origin.test:{web.port}/secret?token=secret"
    box.exec(["curl", url])
    box.network.answer(box.network.pending()[0].id, True)
    box.exec(["curl", "-p", url])
    box.exec(
        "curl forbidden.test;"
        " echo $'GET http://me:secret@a.test/ HTTP/1.0\\n' >/dev/tcp/localhost/3128"
    )
    follower.expect("ask .* granted .* allow .* deny .* malformed")
    follower.close()
    shown = daemon.cli("log", "--thread", box.thread, "--json").stdout
    assert "secret" not in shown
    allowed, denied = map(json.loads, shown.splitlines()[2:4])
    assert (allowed["host"], allowed["port"], allowed["by"]) == (
        "origin.test",
        web.port,
        "operator",
    )
    assert allowed["sent"] > 50 and allowed["received"] > 50 and allowed["duration"] > 0
    assert "default.toml:2" in denied["rule"]


def test_retention(start_daemon):
    daemon = start_daemon(audit_entries=3)
    daemon.client.sandbox("t").exec("curl forbidden.test:[1-10]")
    daemon.stop()
    daemon.start()
    assert until(daemon.client.network.log)[0].port == 8
