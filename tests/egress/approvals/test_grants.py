import pytest

from sandboxd import errors


def fetch(box, web, *options, host="origin.test"):
    return box.exec(["curl", "-sS", *options, f"http://{host}:{web.port}/"]).stdout


@pytest.mark.parametrize("options", [[], ["--proxytunnel"]], ids=["http", "connect"])
def test_a_grant_opens_one_host_for_one_thread(new_box, web, options):
    box, other = new_box(), new_box()
    assert "hello" not in fetch(box, web, *options)
    box.network.allow(f"origin.test:{web.port}")
    assert fetch(box, web, *options) == "hello from the origin"
    assert "hello" not in fetch(other, web, *options)
    assert "hello" not in fetch(box, web, *options, host="other.test")
    box.network.revoke(f"origin.test:{web.port}")
    assert "hello" not in fetch(box, web, *options)
    assert len(web.seen) == 1


def test_a_grant_survives_a_restart_but_not_its_sandbox(start_daemon, web):
    daemon = start_daemon(hold_seconds=0)
    box = daemon.client.sandbox("t")
    box.network.allow(f"origin.test:{web.port}")
    daemon.restart()
    assert "hello" in fetch(box, web)
    box.delete()
    assert "hello" not in fetch(box, web)


def test_what_cannot_be_granted(box):
    with pytest.raises(errors.Forbidden, match="policy forbids"):
        box.network.allow("forbidden.test")
    for host in ("*", "*.com", "*.github.io", "127.0.0.1", "example.com/path"):
        with pytest.raises(errors.Invalid):
            box.network.allow(host)
    assert box.network.grants() == []


def test_revoking_what_a_wider_grant_covers_names_that_grant(box):
    box.network.allow("*.wide.test")
    with pytest.raises(
        errors.NotFound, match=r"remain: allow \*\.wide\.test \(for this thread\)\.$"
    ):
        box.network.revoke("a.wide.test")


def test_a_grant_for_everyone(daemon, new_box, web):
    host = f"shared.test:{web.port}"
    assert daemon.cli("allow", "--everyone", host).returncode == 0
    assert "hello" in fetch(new_box(), web, host="shared.test")
    assert [grant.host for grant in daemon.client.network.grants()] == [host]
    assert daemon.cli("revoke", "--everyone", "shared.test").returncode == 0
    assert "hello" not in fetch(new_box(), web, host="shared.test")
