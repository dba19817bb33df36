"""Which route serves which use case. Routes that need more than a line have modules beside this."""

from fastapi.responses import PlainTextResponse

from sandboxd.api.routes import Routes
from sandboxd.services import Services

from . import files, output, websockets
from .paths import COMMAND, FILES, SANDBOX

_TAR = "application/x-tar"


def add_routes(routes: Routes, services: Services) -> None:
    """Requests are matched against the routes in order, so the busiest come first."""
    add = routes.add

    commands = services.commands
    add(f"POST {SANDBOX}/exec", commands.run_command, waits=True)
    add(f"POST {SANDBOX}/python", commands.run_python, waits=True)
    add(f"POST {SANDBOX}/python/start", commands.start_python)
    add(f"GET {SANDBOX}/python/{{id}}", commands.wait_for_cell, waits=True)
    add(f"POST {SANDBOX}/commands", commands.start_command)
    add(f"GET {SANDBOX}/commands", commands.list_commands)
    add(f"GET {COMMAND}", commands.inspect_command)
    add(f"GET {COMMAND}/result", commands.wait_for_command, waits=True)
    output.add_routes(routes, commands)
    add(f"PUT {COMMAND}/stdin", commands.put_input)
    add(f"POST {COMMAND}/stdin", commands.feed_command)
    add(f"POST {COMMAND}/signal", commands.signal_command)

    files.add_routes(routes, services.files)
    add(f"GET {FILES}/content", services.files.read_file, streams="application/octet-stream")
    add(f"GET {FILES}/stat", services.files.stat_file)
    add(f"DELETE {FILES}", services.files.remove_file)
    add(f"PUT {FILES}/directory", services.files.make_directory)
    add(f"POST {FILES}/move", services.files.move_file)
    add(f"POST {FILES}/copy", services.files.copy_file)
    add(f"PUT {FILES}/archive", services.files.unpack_archive)
    add(f"GET {FILES}/archive", services.files.pack_archive, streams=_TAR)

    sandboxes = services.sandboxes
    add("GET /v1/sandboxes", sandboxes.list_sandboxes)
    add(f"GET {SANDBOX}", sandboxes.inspect_sandbox)
    add(f"PUT {SANDBOX}", sandboxes.wake_sandbox)
    add(f"POST {SANDBOX}/sleep", sandboxes.sleep_sandbox)
    add(f"DELETE {SANDBOX}", sandboxes.delete_sandbox)
    add("GET /v1/usage", sandboxes.list_usage)
    add("GET /v1/templates", sandboxes.list_templates)

    network = services.network
    add(f"GET {SANDBOX}/grants", network.list_grants)
    add(f"POST {SANDBOX}/grants", network.grant)
    add(f"DELETE {SANDBOX}/grants", network.revoke)
    add("GET /v1/grants", network.list_grants_for_everyone)
    add("POST /v1/grants", network.grant_everyone)
    add("DELETE /v1/grants", network.revoke_for_everyone)
    add("GET /v1/questions", network.list_questions)
    routes.add_events("GET /v1/questions/events", network.watch_questions)
    add("POST /v1/questions/{id}/answer", network.answer)
    add("GET /v1/log", network.read_log)
    routes.add_events("GET /v1/log/events", network.follow_log)

    checkpoints = services.checkpoints
    add(f"POST {SANDBOX}/checkpoints", checkpoints.take_checkpoint)
    add(f"GET {SANDBOX}/checkpoints", checkpoints.list_checkpoints)
    add(f"GET {SANDBOX}/checkpoints/{{id}}/changes", checkpoints.compare_checkpoints)
    add(f"POST {SANDBOX}/checkpoints/{{id}}/restore", checkpoints.restore_checkpoint)
    add(f"DELETE {SANDBOX}/checkpoints/{{id}}", checkpoints.delete_checkpoint)
    add(f"POST {SANDBOX}/fork", checkpoints.fork_sandbox)
    add(f"POST {SANDBOX}/export", checkpoints.export_sandbox, streams=_TAR)
    add(f"POST {SANDBOX}/import", checkpoints.import_sandbox)

    websockets.add_routes(routes, commands, services.ports)
    add(f"GET {SANDBOX}/terminals", commands.list_terminals)
    add(f"POST {SANDBOX}/previews", services.ports.make_preview)
    add(f"GET {SANDBOX}/previews", services.ports.list_previews)
    add(f"DELETE {SANDBOX}/previews/{{port}}", services.ports.revoke_previews)

    policies = services.policies
    add(f"PUT {SANDBOX}/policy", policies.choose_policy)
    add("GET /v1/explanation", policies.explain_host)
    for kind in ("policies", "bundles"):
        fixed = {"kind": kind}
        add(f"GET /v1/{kind}", policies.list_files, fixed=fixed, name=f"list_{kind}")
        add(f"GET /v1/{kind}/{{name}}", policies.read_file, fixed=fixed, name=f"read_{kind}")
        add(f"PUT /v1/{kind}/{{name}}", policies.save_file, fixed=fixed, name=f"save_{kind}")

    tokens = services.tokens
    add("GET /v1/tokens", tokens.list_tokens)
    add("POST /v1/tokens", tokens.create_token)
    add("DELETE /v1/tokens/{id}", tokens.revoke_token)
    add("POST /v1/tokens/sign-in", tokens.sign_in)
    add("GET /v1/me", tokens.inspect_own_token)
    add("GET /v1/workspaces", tokens.list_workspaces)
    add("POST /v1/workspaces", tokens.create_workspace)

    host = services.host
    routes.add_events("POST /v1/backup/checkpoints", host.save_everything)
    add("GET /v1/backup", host.check_backup)
    add("POST /v1/backup", host.send_state, streams=_TAR)
    add("GET /v1/strays", host.list_strays)
    add("POST /v1/strays/{id}/adopt", host.adopt_stray)
    add("DELETE /v1/strays/{id}", host.remove_stray)
    add("GET /metrics", host.read_metrics, response_class=PlainTextResponse)
