import json
from pathlib import Path

import pytest

from sandboxd import Client, errors
from sandboxd.egress.approvals.policies import PolicySet
from tests.conftest import POLICY
from tests.harness import until


def read(text, encoding="utf-8"):
    path = Path("/nowhere/default.toml")
    files = PolicySet(path.parent, {path: text.encode(encoding)})
    files.require_good()
    return files.policies["default"]


def test_entries_as_people_type_them():
    policy = read(
        '\ufeffUnknown = " Deny"\r\n'
        'allow = [" Example.COM. ", "https://a.example/", "*.B.example",\r\n'
        '"ssh://c.example", "bücher.example:8080"]\r\n[hosts]\r\ndb.corp = " 10.0.0.1"\r\n'
    )
    assert [str(rule.pattern) for rule in policy.allow] == [
        *("example.com", "a.example", "*.b.example", "c.example:22", "xn--bcher-kva.example:8080")
    ]
    assert (policy.unknown, str(policy.hosts_entry("db.corp"))) == ("deny", "10.0.0.1")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("\n\nalow = []", "toml:3: Unknown key 'alow'. Did you mean 'allow'"),
        ('allow = [\n"a.test",\n"a.test/x"]', "toml:3: .* has a path"),
        ('\nallow = ["a.test"', "toml:2: "),
        ('allow = ["*.co.uk"]', "toml:1: .* suffix"),
        ('allow = ["10.0.0.1"]', "private address"),
        ('deny = ["a.test:22"]', "every port"),
        ('include = ["gihub"]', "Did you mean 'github'"),
        ('unknown = "allow"', '"ask" or "deny"'),
        ('[hosts]\ndeny = ["a.test"]', "toml:2: deny belongs above"),
        ("allow = " + "[" * 100_000, "default.toml"),
        ("#" * 300_000, "larger than"),
    ],
    ids=lambda value: value[:20],
)
def test_a_mistake_is_named_with_its_line(text, cause):
    with pytest.raises(errors.SetupError, match=cause):
        read(text)


def test_a_file_in_another_encoding():
    with pytest.raises(errors.SetupError, match="Save the file as UTF-8"):
        read("allow = []", "utf-16")


def test_the_shipped_bundles():
    policy = read('include = ["GitHub", "huggingface"]')
    assert {"github.com:22", "*.hf.co"} < {str(rule.pattern) for rule in policy.allow}


def test_edits_take_effect_and_a_broken_file_does_not(start_daemon, echo):
    allowing = f'allow = ["origin.test:{echo.port}"]' + POLICY
    daemon = start_daemon(allowing)
    box, file = daemon.client.sandbox("t"), daemon.policies / "default.toml"
    command = box.start(f"cat </dev/tcp/origin.test/{echo.port}")
    next(iter(command))

    for spoil, cause in (
        (lambda: file.write_text("\ndeny = [oops]"), ":2"),
        (file.unlink, ": No such"),
    ):
        spoil()
        until(lambda cause=cause: f"default.toml{cause}" in daemon.log.read_text())
        assert f"default.toml{cause}" in daemon.cli("policy", "check").stderr
        assert f"default.toml{cause}" in daemon.cli("policy", "ls").stdout
        assert command.info().running

    file.write_text(allowing.replace("forbidden.test", "*.test"))
    assert "deny *.test" in command.wait().network[0].reason
    assert daemon.cli("policy", "check", file).returncode == 0


def test_an_edit_settles_questions(start_daemon, web):
    daemon = start_daemon()
    box = daemon.client.sandbox("t")
    command = box.start(f"curl -s origin.test:{web.port}")
    until(box.network.pending)
    policies, bundles = daemon.client.policies, daemon.client.bundles
    bundles.save("mine", f'allow = ["origin.test:{web.port}"]')
    version = policies.list()[0].version
    with pytest.raises(errors.Invalid, match="no bundle 'min'"):
        policies.save("default", 'include = ["min"]', version)
    policies.save("default", 'include = ["mine"]' + POLICY, version)
    assert "hello" in command.wait().stdout and box.network.pending() == []
    with pytest.raises(errors.Conflict, match="changed meanwhile"):
        policies.save("default", "", version)

    shown = daemon.cli("policy", "explain", f"Origin.test:{web.port}", "--thread", "t").stdout
    assert ": allow" in shown and "bundles/mine.toml:1" in shown and "127.0.0.1" in shown
    shown = json.loads(daemon.cli("policy", "explain", "https://forbidden.test/", "--json").stdout)
    assert (shown["verdict"], shown["port"]) == ("deny", 443) and "default.toml:2" in shown["rule"]


def test_a_runner_cannot_pick_a_looser_policy(start_daemon, web):
    daemon = start_daemon()
    daemon.client.policies.save("wide", 'include = ["github"]' + POLICY)
    box = Client(daemon.url, daemon.client.tokens.create("runner").secret).sandbox("t")
    box.network.allow(f"origin.test:{web.port}")
    with pytest.raises(errors.Forbidden, match=r"it allows github\.com"):
        box.use_policy("wide")
    with pytest.raises(errors.Forbidden):
        box.use_policy("default", learning=True)
    box.use_policy("Offline")
    daemon.restart()
    assert "offline.toml" in box.exec(f"curl origin.test:{web.port}").network[0].reason
    with pytest.raises(errors.Forbidden, match="does not deny"):
        box.use_policy("default")
    assert "wide" in daemon.cli("policy", "use", "t", "wide").stdout

    (daemon.policies / "wide.toml").unlink()
    until(lambda: "no policy 'wide'" in box.network.explain(f"origin.test:{web.port}").rule)


def test_learn(start_daemon, web):
    daemon = start_daemon(f'allow = ["known.test:{web.port}"]' + POLICY)
    line = f"curl -s known.test:{web.port} tracker.test skipped.test; curl -s new.test:{web.port}"
    run = daemon.cli("policy", "learn", "tool", "--", line, input="y\nd\nno\nY\n")
    assert run.returncode == 0 and run.stdout.count("hello") == 2
    bundle = PolicySet(daemon.policies).bundles["tool"]
    assert [str(rule.pattern) for rule in bundle.allow + bundle.deny] == [
        *(f"known.test:{web.port}", f"new.test:{web.port}", "tracker.test")
    ]
    assert daemon.client.sandboxes() == []
    assert "--replace" in daemon.cli("policy", "learn", "tool", "--", "true").stderr
