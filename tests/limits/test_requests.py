"""Limits on the shape of a request: its head, its body and its fields."""

import json
import socket

import pytest
from websockets.exceptions import ConnectionClosedError
from websockets.sync.client import connect

from sandboxd import errors

from . import MIB

pytestmark = pytest.mark.timeout(30, func_only=True)
JSON = {"Content-Type": "application/json"}
BOX = "/v1/sandboxes/fields"


def raw(daemon, request):
    with socket.create_connection(("127.0.0.1", daemon.settings["port"])) as sock:
        sock.sendall(request)
        sock.shutdown(socket.SHUT_WR)
        return sock.makefile("rb").read()


HEADS = {
    "url": lambda n: b"GET /healthz?" + b"a" * n + b" HTTP/1.1\r\n",
    "header": lambda n: b"GET /healthz HTTP/1.1\r\nA: " + b"a" * n + b"\r\n",
    "headers": lambda n: b"GET /healthz HTTP/1.1\r\n" + b"A: b\r\n" * (n // 6),
}


@pytest.mark.parametrize("head", HEADS.values(), ids=HEADS)
def test_a_head(capped, head):
    capped.allowance = 20 * MIB
    end = b"Host: localhost\r\nConnection: close\r\n\r\n"
    with socket.create_connection(("127.0.0.1", capped.settings["port"])) as sock:
        sock.sendall(head(65_000) + end)
        assert b" 200 " in sock.recv(100)
    for size in (66_000, 50 * MIB):
        answer = raw(capped, head(size) + end)
        assert answer.startswith(b"HTTP/1.1 431 ") and b"64 KiB" in answer


def test_endless_trailers(capped):
    capped.allowance = 20 * MIB
    head = (
        f"POST {BOX}/exec HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {capped.token}\r\n"
    )
    with pytest.raises(ConnectionError):
        raw(capped, f"{head}Transfer-Encoding: chunked\r\n\r\n0\r\n".encode() + b"A: b\r\n" * 10**7)


def test_the_size_of_a_body(capped, box):
    text = "é" * (4 * MIB - 100)
    body = json.dumps({"command": "wc -c", "stdin": text}, ensure_ascii=False)
    path = f"/v1/sandboxes/{box.thread}/exec"
    assert capped.http.post(path, content=body, headers=JSON).json()["stdout"] == "8388408\n"
    answer = capped.http.post(path, content=(bytes(MIB) for _ in range(500)), headers=JSON)
    assert answer.status_code == 413 and "8 MiB" in answer.text


SHAPES = {
    "deep": ("[" * 100_000 + "]" * 100_000, "nested too deeply"),
    "items": ('{"command":[' + "1," * 4_000_000 + "1]}", "100,000 values"),
    "keys": ("{" + ",".join(f'"{n:x}":1' for n in range(700_000)) + "}", "100,000 values"),
}


@pytest.mark.parametrize(("body", "cause"), SHAPES.values(), ids=SHAPES)
def test_the_shape_of_a_body(capped, body, cause):
    answer = capped.http.post(BOX + "/exec", content=body, headers=JSON)
    assert answer.status_code in (400, 413) and cause in answer.text


def test_arguments(box):
    assert box.exec(["sh", "-c", "echo $#", "sh", *["a"] * 99_000]).stdout == "99000\n"
    assert box.exec(["true", "a" * 131_000]).exit_code == 0
    result = box.exec(["true", "a" * 7 * MIB])
    assert result.exit_code == 126 and "too long" in result.stderr
    assert box.exec("echo ${#A}", env={"A": "a" * 131_000}).stdout == "131000\n"
    assert box.exec("true", env={"A": "a" * 7 * MIB}).exit_code == 126


def test_an_error_does_not_quote_a_huge_input_whole(capped):
    capped.allowance = 150 * MIB
    with pytest.raises(errors.Invalid, match=r"no tool 'xx.*The choices") as refusal:
        capped.client.team.save("agents", "a", {"tools": {"x" * 8_000_000: "on"}})
    assert len(str(refusal.value)) < 5000


# A request; the rest of its body, or None for a query; the field; its limit.
LENGTHS = [
    (f"POST {BOX}/checkpoints", {}, "label", 200),
    (f"POST {BOX}/exec", {"command": "true"}, "id", 128),
    (f"POST {BOX}/fork", {}, "thread", 128),
    ("POST /v1/tokens", {"role": "viewer"}, "member", 100),
    ("POST /v1/workspaces", {}, "name", 40),
    ("POST /v1/threads", {}, "title", 200),
    ("PUT /v1/agents/a", {}, "description", 1024),
    ("PUT /v1/agents/a", {}, "instructions", 50_000),
    ("PUT /v1/memories/m", {}, "description", 1024),
    ("POST /v1/memories/m/records", {}, "text", 2000),
    ("GET /v1/memories/m/records", None, "q", 500),
    ("GET /v1/threads", None, "q", 500),
    ("GET /v1/outputs", None, "q", 500),
]
NUMBERS = [
    (f"POST {BOX}/exec", {"command": "true"}, "timeout", 30 * 86400),
    (f"POST {BOX}/exec", {"command": "true"}, "max_output", 64 * MIB),
    (f"POST {BOX}/previews", {"port": 80}, "seconds", 7 * 86400),
    (f"POST {BOX}/grants", {"host": "a.test"}, "seconds", 366 * 86400),
    ("POST /v1/tokens", {"role": "viewer"}, "seconds", 366 * 86400),
    ("POST /v1/threads", {}, "timeout_minutes", 240),
    ("GET /v1/sandboxes", None, "limit", 1000),
    ("GET /v1/threads", None, "limit", 1000),
    ("GET /v1/log", None, "limit", 1000),
]
FIELDS = [(*row, "a" * most, "a" * (most + 1), "a" * 60_000) for *row, most in LENGTHS]
FIELDS += [(*row, most, most + 1, 10**400) for *row, most in NUMBERS]


@pytest.mark.parametrize("row", FIELDS, ids=lambda row: f"{row[0]} {row[2]}")
def test_a_field(capped, row):
    request, rest, field, most, *beyond = row
    capped.client.sandbox("fields").wake()
    capped.client.team.save("memories", "m")

    def send(value):
        given = {"params": {field: value}} if rest is None else {"json": rest | {field: value}}
        return capped.http.request(*request.split(), **given)

    assert send(most).is_success
    for answer in map(send, beyond):
        assert answer.status_code == 400 and field in answer.json()["detail"]


def test_a_terminal(capped, box):
    def terminal(query):
        url = f"ws{capped.url[4:]}/v1/sandboxes/{box.thread}/terminals/t?{query}"
        return connect(url, subprotocols=["bearer", capped.token], proxy=None)

    with terminal("rows=1000000") as socket:
        assert "2000" in socket.recv()
    with terminal("rows=2000&cols=2000") as socket:
        socket.send('{"rows": 1999, "cols": 2000}'.ljust(MIB))
        socket.send(b"stty size\n")
        seen = b""
        while b"1999 2000" not in seen:
            seen += socket.recv()
        socket.send(b"seq 200000; echo done$?\n")
        while b"done0" not in seen:
            seen = seen[-10:] + socket.recv()
    with terminal("") as socket:
        assert 255 << 10 < len(scrollback := socket.recv()) < 257 << 10 and b"done0" in scrollback
        with pytest.raises(ConnectionClosedError, match="1009"):
            socket.send(bytes(MIB + 1))
            list(socket)
    with terminal("") as socket, pytest.raises(ConnectionClosedError):
        socket.send(bytes(100 * MIB))
        list(socket)
    assert box.terminals()


def test_a_deep_agent_file(capped, tmp_path):
    (file := tmp_path / "deep.toml").write_text("skills = " + "[" * 100_000)
    run = capped.cli("agent", "apply", file)
    assert run.returncode and "deep.toml" in run.stderr and "Traceback" not in run.stderr
