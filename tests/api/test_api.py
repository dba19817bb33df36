import json
import stat

import pytest

EXEC = "/v1/sandboxes/never-made/exec"


def detail(response, status):
    assert response.status_code == response.json()["status"] == status, response.text
    assert response.headers["content-type"] == "application/problem+json"
    return response.json()["detail"]


def test_the_token_is_for_its_owner_alone(daemon):
    assert stat.S_IMODE((daemon.state / "token").stat().st_mode) == 0o600
    assert stat.S_IMODE(daemon.state.stat().st_mode) == 0o700


@pytest.mark.parametrize(
    "headers", [{"Origin": "https://page.example"}, {"Origin": "null"}, {"Host": "page.example"}]
)
def test_a_web_page_cannot_drive_it(daemon, headers):
    assert detail(daemon.http.get("/v1/sandboxes", headers=headers), 403)


@pytest.mark.parametrize("thread", ["a b", "-a", "é", "a" * 129, "a%2Fb", "a%0A", "%2E%2E"])
def test_a_bad_thread_id(daemon, thread):
    response = daemon.http.post(f"/v1/sandboxes/{thread}/exec", json={"command": "true"})
    assert "thread id" in detail(response, 400)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("{", "not JSON"),
        ("[" * 100_000, "body"),
        ({}, "command: Field required"),
        ({"command": []}, "command"),
        ({"command": "a\0"}, "NUL"),
        ({"command": "\ud800"}, "command"),
        ({"command": "a", "timeout": -1}, "timeout"),
        ({"command": "a", "timout": 1}, "timout"),
        ({"command": "a", "env": {"A=B": ""}}, "env"),
        ({"command": "a", "stdin_base64": "!"}, "base64"),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_a_bad_body_makes_no_sandbox(daemon, body, cause):
    content = body if isinstance(body, str) else json.dumps(body)
    response = daemon.http.post(EXEC, content=content, headers={"Content-Type": "application/json"})
    assert cause in detail(response, 400)
    assert daemon.http.get("/v1/sandboxes/never-made").status_code == 404


def test_other_mistakes(daemon):
    http, huge = daemon.http, json.dumps({"command": "x" * 9_000_000}).encode()
    json_type = {"Content-Type": "application/json"}
    assert "Content-Type" in detail(http.post(EXEC, data={"command": "true"}), 400)
    assert "8 MiB" in detail(http.post(EXEC, content=huge, headers=json_type), 413)
    assert "8 MiB" in detail(http.post(EXEC, content=iter([huge]), headers=json_type), 413)
    assert "NUL" in detail(http.get("/v1/sandboxes/x/files/content?path=a%00"), 400)
    assert "/nowhere" in detail(http.get("/nowhere"), 404)
    assert "GET" in detail(http.get(EXEC), 405)
