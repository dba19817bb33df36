import re

import httpx
import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from sandboxd import Client, errors
from tests.harness import until
from tests.harness.provider import call, run, with_model
from tests.harness.watching import finish

ROLES = ["viewer", "runner", "builder", "admin"]
# Written out here, so that a route which forgets its role fails. Otherwise GET takes a viewer.
BUILDER = r"(PUT|POST|DELETE) /v1/(agents|connections|memories|skills|projects|suggestions|outputs)"
ADMIN = r"\w+ /(v1/(tokens|workspaces|strays|backup$)|metrics)"
ADMIN += r"|(PUT|POST|DELETE) /v1/(policies|bundles|grants)"


def needed(route):
    if re.match(ADMIN, route):
        return "admin"
    if re.match(BUILDER, route):
        return "builder"
    return "viewer" if route.startswith("GET") and "previews" not in route else "runner"


def member(daemon, role, workspace=None, **options):
    first = Client(daemon.url, daemon.token, workspace=workspace)
    return Client(daemon.url, first.tokens.create(role, **options).secret, reconnect=1)


def request(daemon, token, method, path):
    """The status and the start of the body, as a stream has no end."""
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    body = {"json": {}} if method != "GET" else {}
    with httpx.stream(
        method, daemon.url + path, headers=headers, trust_env=False, **body
    ) as response:
        return response.status_code, next(response.iter_text(), "")


def test_every_route_with_no_token_each_role_and_another_workspace(start_daemon, provider, model):
    daemon = start_daemon(hold_seconds=0, **with_model(provider))
    ours = daemon.client
    for kind in ("agents", "memories", "projects"):
        ours.team.save(kind, "private")
    ours.team.remember("private", "private")
    ours.network.allow("private.test")
    ours.tokens.create("viewer", "private")
    thread = ours.create_thread(title="private")
    thread.add_source("private", b"private")
    model.will(run("echo private >private"), call("save_output", path="private"))
    model.will(call("suggest", kind="memory", text="private"))
    finish(thread, "private")
    box = ours.sandbox(thread.id)
    box.exec("curl asked-private.test", id="private")
    ours.tokens.create_workspace("other")
    tokens = {role: member(daemon, role).token for role in ROLES}
    stranger = member(daemon, "admin", "other").token

    paths = daemon.http.get("/openapi.json").json()["paths"]
    del paths["/healthz"]
    assert len(paths) > 70
    real = {"thread": thread.id, "output": ours.library.search()[0].id, "name": "private"}
    real["suggestion"] = ours.team.suggestions()[0].id
    ids = {"threads": thread.id, "commands": "private", "questions": box.network.pending()[0].id}
    before = thread.transcript(), ours.team.resources("agents"), ours.library.search()
    routes = [(method.upper(), path) for path, methods in paths.items() for method in methods]
    for method, path in sorted(routes, key=lambda route: route[0] != "GET"):
        named = re.sub(r"(\w+)/{id}", lambda m: f"{m[1]}/{ids.get(m[1], 1)}", path)
        named = re.sub("{(.*?)}", lambda m: real.get(m[1], "1"), named)
        status, text = request(daemon, stranger, method, named + "?path=private")
        assert status != 500 and (status >= 400 or method != "GET" or "private" not in text), path
    assert before == (thread.transcript(), ours.team.resources("agents"), ours.library.search())
    assert (
        box.files.read("private") == b"private\n"
        and box.network.pending()
        and ours.team.suggestions()
    )

    for method, path in routes:
        absent, least = re.sub("{.*?}", "404", path), ROLES.index(needed(f"{method} {path}"))
        assert request(daemon, None, method, absent)[0] == 401
        for rank, token in enumerate(tokens.values()):
            refused = "takes the role" in request(daemon, token, method, absent)[1]
            assert refused == (rank < least), (method, path, rank)

    for route in ("terminals/main", "ports/1"):
        for token, status in (("", "401"), (tokens["viewer"], "403")):
            with pytest.raises(InvalidStatus, match=status):
                open_socket(daemon, token, f"{thread.id}/{route}")
    with open_socket(daemon, stranger, f"{thread.id}/terminals/main") as terminal:
        assert (
            isinstance(terminal.recv(), bytes) and box.terminals() == []
        )  # A sandbox of their own.


def open_socket(daemon, token, route):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    return connect(
        f"ws{daemon.url[4:]}/v1/sandboxes/{route}", additional_headers=headers, proxy=None
    )


def test_a_workspace_is_bounded(daemon, web):
    assert daemon.cli("workspace", "create", "bounded").returncode == 0
    admin = member(daemon, "admin", "bounded")
    daemon.client.network.allow(f"ours.test:{web.port}")
    assert admin.sandbox("t").exec(f"curl ours.test:{web.port}").network
    for attempt in (
        lambda: admin.policies.save("mine", ""),
        lambda: admin.team.save("connections", "c", {"command": ["true"]}),
        lambda: admin.tokens.create_workspace("more"),
        Client(daemon.url, admin.token, workspace="default").sandboxes,
    ):
        with pytest.raises(errors.Forbidden):
            attempt()
    daemon.client.network.revoke("ours.test")


def test_revoking_or_expiry_ends_streams_and_terminals(daemon, box):
    runner, brief = member(daemon, "runner", member="leaver"), member(daemon, "viewer", seconds=1.5)
    assert runner.token.encode() not in b"".join(p.read_bytes() for p in daemon.state.glob("*.db*"))
    output = iter(runner.sandbox(box.thread).stream("echo ready; sleep 600"))
    next(output)
    with open_socket(daemon, runner.token, f"{box.thread}/terminals/main") as terminal:
        until(box.terminals)
        assert daemon.cli("token", "revoke", "leaver").returncode == 0
        with pytest.raises(Exception, match="close"):
            list(iter(terminal.recv, None))
    for stream in (output, brief.sandbox(box.thread).network.watch()):
        with pytest.raises(errors.Unauthorized):
            next(stream)
