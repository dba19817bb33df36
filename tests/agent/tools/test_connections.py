"""What real MCP servers list and return."""

import base64
import io
import json
from http.server import BaseHTTPRequestHandler

import pytest
from PIL import Image

from sandboxd import errors
from tests.harness import until
from tests.harness.origin import serving
from tests.harness.provider import MODELS, Step, call, with_model
from tests.harness.watching import finish, texts

TEXT = {"type": "string"}


class Server(BaseHTTPRequestHandler):
    """Lists `tools`. A call goes to `on_call`, or returns `result`, or else its tool's name."""

    def do_POST(self):
        request, server = (
            json.loads(self.rfile.read(int(self.headers["Content-Length"]))),
            self.server,
        )
        name = request.get("params", {}).get("name")
        if name and server.on_call:
            server.on_call()
            return
        results = {
            "initialize": {
                "protocolVersion": "2025-06-18",
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "any", "version": "1"},
            },
            "tools/list": {
                "tools": [{"name": n, "inputSchema": s} for n, s in server.tools.items()]
            },
            "tools/call": server.result or {"content": [{"type": "text", "text": name}]},
        }
        answer = {"error": {"code": -32601, "message": "No such method"}}
        if request["method"] in results:
            answer = {"result": results[request["method"]]}
        self.send_response(server.status if "id" in request else 202)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        if server.status == 200 and "id" in request:
            self.wfile.write(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with serving(Server) as made:
        made.tools, made.result, made.status = {"get": {"type": "object"}}, None, 200
        made.on_call = None
        yield made


@pytest.fixture
def connect(agent, server, model):
    """Gives a thread whose agent has the server's tools."""

    def connect(**settings):
        url, team = f"http://127.0.0.1:{server.port}/", agent.client.team
        team.save("connections", "s", {"url": url, "internal": True})
        team.save("agents", "linked", {"connections": ["s"], "tools": {"s": "on"}})
        return agent.client.create_thread(agent="linked", **settings)

    return connect


@pytest.mark.parametrize("name", MODELS)
def test_schemas_are_rewritten_to_what_providers_take(connect, server, model, name):
    by_id = {"properties": {"kind": {"const": "id"}, "id": TEXT}, "required": ["kind", "id"]}
    by_mail = {
        "properties": {"kind": {"const": "mail"}, "mail": TEXT},
        "required": ["kind", "mail"],
    }
    odd = {"pattern": TEXT | {"pattern": r"\d+"}, "tags": {"type": "array"}}
    server.tools = {
        "find": {
            "type": "object",
            "anyOf": [{"$ref": "#/$defs/a"}, by_mail],
            "$defs": {"a": by_id},
        },
        "both": {"type": "object", "allOf": [by_id, {"properties": odd}]},
    }
    finish(connect(model=name))
    find, both = model.offered["s__find"], model.offered["s__both"]
    assert (set(find["properties"]), find["required"]) == ({"kind", "id", "mail"}, ["kind"])
    assert (
        both["required"] == ["kind", "id"] and "d+" in both["properties"]["pattern"]["description"]
    )


def test_a_malformed_or_circular_schema_does_no_harm(connect, server, model):
    circle = {"anyOf": [{"$ref": "#/$defs/a"}] * 500}
    server.tools = {
        "circle": {"type": "object", "$defs": {"a": circle}} | circle,
        "odd": {"type": "object", "anyOf": [{"properties": [1], "required": True}], "allOf": 1},
    }
    finish(connect())
    assert model.offered["s__circle"]["properties"] == model.offered["s__odd"]["properties"] == {}


def test_a_tool_that_the_provider_still_refuses_is_left_out(connect, server, model):
    server.tools = {"odata": {"type": "object", "properties": {"$filter": TEXT}}} | server.tools

    def objection(request):
        for index, tool in enumerate(request.get("tools", [])):
            if "$filter" in str(tool):
                return Step(f"tools.{index}.custom.input_schema: Property keys", status=400)
        return None

    model.objection = objection
    finish(thread := connect(model=MODELS[2]))
    assert "s__get" in model.offered and "s__odata" not in model.offered
    assert "Property keys" in texts(thread, "tool_left_out")[0]


def test_tools_whose_names_collide_all_stay(connect, server, model):
    names = ["get.user", "get/user", "get_user", "x" * 70 + "1", "x" * 70 + "2"]
    server.tools = {name: {"type": "object"} for name in names}
    finish(thread := connect())
    model.will(*(call(name) for name in model.offered if name.startswith("s__")))
    finish(thread)
    assert texts(thread, "result") == names and "s__get_user" in model.offered


def test_all_that_a_tool_returns_reaches_the_model_or_is_named(connect, server, model):
    def resource(kind, content):
        blob = base64.b64encode(content).decode()
        return {
            "type": "resource",
            "resource": {"uri": "file:///a", "mimeType": kind, "blob": blob},
        }

    Image.new("RGB", (9, 9)).save(png := io.BytesIO(), "png")
    blocks = [resource("image/png", png.getvalue()), resource("application/pdf", b"\xff" * 900)]
    blocks += [resource("text/csv", b"a,b"), {"type": "audio", "data": "", "mimeType": "audio/wav"}]
    thread = connect()
    for server.result in (
        {"content": blocks},
        {
            "content": [{"type": "text", "text": "Found 1."}],
            "structuredContent": {"city": "Tromsø"},
        },
        {"content": [{"type": "text", "text": '{"n": 1}'}], "structuredContent": {"n": 1}},
        {"content": []},
    ):
        model.will(call("s__get"))
        finish(thread)
    mixed, *others = texts(thread, "result")
    assert all(text in mixed for text in ("application/pdf", "a,b", "audio/wav"))
    assert len(mixed) < 300 and model.heard.count("data:image/png") == 1
    assert others == ['Found 1.\n{"city": "Tromsø"}', '{"n": 1}', "[No output.]"]


def test_refused_credentials_are_named(connect, server, model):
    thread = connect()
    server.status = 401
    model.will(call("s__get"))
    finish(thread)
    [result] = texts(thread, "result")
    assert "credentials (HTTP 401)" in result and "was not made" in result
    with pytest.raises(errors.Conflict, match="HTTP 401"):
        connect()


def test_a_call_whose_effect_is_unknown_is_not_repeated(start_daemon, provider, model, server):
    daemon, calls = start_daemon(**with_model(provider)), []
    team, url = daemon.client.team, f"http://127.0.0.1:{server.port}/"
    team.save("connections", "s", {"url": url, "internal": True})
    team.save("agents", "linked", {"connections": ["s"], "tools": {"s": "on"}})
    server.on_call = lambda: calls.append(daemon.kill())
    thread = daemon.client.create_thread(agent="linked")
    model.will(call("s__get"))
    thread.send("Go.")
    until(lambda: calls)
    daemon.start()
    assert thread.wait().status == "finished" and "not known whether" in texts(thread, "result")[0]
    assert len(calls) == 1
