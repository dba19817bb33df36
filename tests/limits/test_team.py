"""Limits on tables, skills, suggestions and connections."""

import base64
import json
import socket
from http.server import BaseHTTPRequestHandler

import pytest

from sandboxd import errors
from tests.harness.origin import serving
from tests.harness.provider import call
from tests.harness.watching import finish, texts

from . import MIB

pytestmark = pytest.mark.timeout(60, func_only=True)


@pytest.fixture
def box(capped, thread):
    return capped.client.sandbox(thread.id)


# The text of a table at its limit, and of one far past it.
TABLES = {
    "bytes": lambda n: "a\r\n" + ("x" * 1022 + "\r\n") * (10_239 * n),
    "rows": lambda n: "a\n" + "1\n" * (1_000_000 * n),
    "columns": lambda n: ",".join(map(str, range(2000 * n**4))),
    "cell": lambda n: "a\n-" + "1" * (131_070 * n) + "x",
}


@pytest.mark.parametrize("text", TABLES.values(), ids=TABLES)
def test_a_table(capped, thread, box, use, text):
    box.files.write("most.csv", text(1))
    box.files.write("more.csv", text(5))
    assert use("save_output", path="most.csv").endswith("this table.")
    assert use("save_output", path="more.csv").endswith("this file.")
    more, most = capped.client.library.search(thread=thread.id)
    assert capped.client.library.read(more.id) == text(5).encode()
    assert capped.client.library.read(most.id).count(b"\n") == len(text(1).splitlines())


def test_changes_to_a_table(capped, thread, box, use):
    library = capped.client.library
    box.files.write("a.csv", TABLES["columns"](1))
    use("save_output", path="a.csv")
    [table] = library.search(thread=thread.id)
    library.write_rows(table.id, [{"values": {"0": "x"}}] * 1000)
    for kind, cause, changes in (
        (errors.Invalid, "1000 items", [{"values": {}}] * 20_000),
        (errors.TooLarge, "10 MiB", [{"values": {"0": "x" * 8000}}] * 1000),
        (errors.Invalid, "131072", [{"values": {"0": "x" * 1_000_000}}]),
    ):
        with pytest.raises(kind, match=cause):
            library.write_rows(table.id, changes)
    assert library.rows(table.id, 1000, limit=10_000).total == 1000
    with pytest.raises(errors.Invalid, match="10000"):
        library.rows(table.id, limit=10**9)


def skill(head="", body="", others=()):
    files = {"SKILL.md": f"---\ndescription: d\n{head}\n---\n{body}"} | dict.fromkeys(others, "")
    return {"files": {path: base64.b64encode(t.encode()).decode() for path, t in files.items()}}


LAUGHS = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(100))
SKILLS = {
    "500 items": (skill(others=map(str, range(499))), skill(others=map(str, range(50_000)))),
    "255 bytes": (skill(others=["a" * 255]), skill(others=["a" * MIB])),
    "200,000 bytes": (skill(body="x" * 199_000), skill(body="x" * 5 * MIB)),
    "8,000 characters": (skill("#" * 7900), skill("#" * 100_000)),
    "nested too deeply": (skill(LAUGHS), skill("a: " + "[" * 3900 + "]" * 3900)),
}


@pytest.mark.parametrize("cause", SKILLS)
def test_a_skill(capped, cause):
    saved = capped.client.team.save("skills", "s", SKILLS[cause][0])
    with pytest.raises(errors.Invalid, match=cause):
        capped.client.team.save("skills", "s", SKILLS[cause][1])
    assert capped.client.team.get("skills", "s") == saved


def test_a_suggestion_cannot_take_an_agent_past_its_limits(capped, model):
    team, names = capped.client.team, [f"m{n}" for n in range(100)]
    for name in names:
        team.save("memories", name)
    with pytest.raises(errors.Invalid, match="100 items"):
        team.save("agents", "full", {"memories": names * 100})
    team.save("agents", "full", {"instructions": "x" * 50_000, "memories": names})
    thread = capped.client.create_thread(agent="full")
    model.will(
        call("suggest", kind="memory", text="x" * 10_000),
        call("suggest", kind="memory", text="x" * 2000),
        call("suggest", kind="instructions", text="More."),
    )
    finish(thread)
    assert "2,000 characters" in texts(thread, "result")[0] and len(team.suggestions()) == 2
    for suggestion in team.suggestions():
        with pytest.raises(errors.Conflict, match="no room"):
            team.settle(suggestion.id, accept=True)
    assert finish(thread).revision == 1


class Tools(BaseHTTPRequestHandler):
    """An MCP server at /COUNT/SIZE, with so many tools that have descriptions of that size."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        count, size = map(int, self.path.split("/")[1:])
        tool = {"description": "x" * size, "inputSchema": {"type": "object"}}
        hello = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}}
        answer = {
            "initialize": {"result": hello | {"serverInfo": {"name": "t", "version": "1"}}},
            "tools/list": {
                "result": {"tools": [tool | {"name": f"t{n}_{'n' * 100}"} for n in range(count)]}
            },
        }.get(request["method"], {"error": {"code": -32601, "message": "No such method."}})
        self.send_response(200 if "id" in request else 202)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        reply = {"jsonrpc": "2.0", "id": request.get("id"), **answer}
        for piece in json.JSONEncoder().iterencode(reply):
            self.wfile.write(piece.encode())

    def log_message(self, *_):
        pass


def test_a_connection(capped, model):
    with serving(Tools) as server:

        def save(count, size):
            spec = {"url": f"http://127.0.0.1:{server.port}/{count}/{size}", "internal": True}
            return capped.client.team.save("connections", "c", spec)

        assert len(save(200, 10).spec["tools"]) == 200 and save(30, MIB)
        with pytest.raises(errors.Conflict, match="200 tools"):
            save(5000, 10)
        with pytest.raises(errors.Conflict, match="32 MiB"):
            save(2000, MIB)
    capped.client.team.save("agents", "connected", {"connections": ["c"]})
    finish(thread := capped.client.create_thread(agent="connected"))
    offer = model.requests[-1]["tools"][-1]["function"]
    assert (len(offer["name"]), len(offer["description"])) == (64, 2000)
    thread.delete()
    capped.client.team.delete("agents", "connected")
    capped.client.team.delete("connections", "c")


@pytest.mark.long
def test_a_connection_that_never_answers(capped):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        spec = {"url": f"http://127.0.0.1:{silent.getsockname()[1]}/", "internal": True}
        with pytest.raises(errors.Conflict, match="Timeout"):
            capped.client.team.save("connections", "silent", spec)
