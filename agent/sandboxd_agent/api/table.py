"""Which route serves which use case. sandboxd/api/routes.py says how arguments are filled in."""

from sandboxd.api.routes import Routes
from sandboxd_agent.services import Services

from . import with_headers
from .with_headers import OUTPUT, SOURCE, THREAD


def add_routes(routes: Routes, services: Services) -> None:
    add = routes.add
    with_headers.add_routes(routes, services)

    lifecycle, threads = services.lifecycle, services.threads
    add("POST /v1/threads", lifecycle.create_thread)
    add(f"POST {THREAD}/fork", lifecycle.fork_thread)
    add(f"DELETE {THREAD}", lifecycle.delete_thread)
    add("DELETE /v1/projects/{name}", lifecycle.delete_project, name="delete_projects")
    add("GET /v1/threads", threads.list_threads)
    add(f"GET {THREAD}", threads.inspect_thread)
    add(f"PATCH {THREAD}", threads.change_thread)
    add(f"GET {THREAD}/models", threads.list_models)
    add(f"GET {THREAD}/tools", threads.list_tools)
    routes.add_events(f"GET {THREAD}/events", threads.follow_thread)
    add(f"GET {THREAD}/transcript", threads.read_transcript)
    add(f"GET {THREAD}/markdown", threads.export_thread, streams="text/markdown")
    add(f"GET {THREAD}/context", threads.inspect_context)
    add(f"POST {THREAD}/context/compact", threads.compact_context)
    add(f"PUT {THREAD}/context/document", threads.write_document)

    messages = services.messages
    add(f"GET {THREAD}/messages", messages.list_waiting_messages)
    add(f"PATCH {THREAD}/messages/{{message}}", messages.edit_message)
    add(f"POST {THREAD}/messages/{{message}}/send", messages.send_message_now)
    add(f"DELETE {THREAD}/messages/{{message}}", messages.remove_message)
    add(f"DELETE {THREAD}/messages", messages.clear_messages)
    add(f"GET {THREAD}/runs", messages.list_runs)
    add(f"POST {THREAD}/stop", messages.stop_run)
    add(f"GET {THREAD}/requests", messages.list_requests)

    add(f"GET {THREAD}/sources", services.sources.list_sources)
    add(f"DELETE {SOURCE}", services.sources.delete_source)

    resources = services.resources
    for kind in ("agents", "connections", "memories", "skills", "projects"):
        one, fixed = f"/v1/{kind}/{{name}}", {"kind": kind}
        add(f"GET /v1/{kind}", resources.list_resources, fixed=fixed, name=f"list_{kind}")
        add(f"GET {one}", resources.inspect_resource, fixed=fixed, name=f"inspect_{kind}")
        if kind != "projects":
            add(f"DELETE {one}", resources.delete_resource, fixed=fixed, name=f"delete_{kind}")
    add("PUT /v1/agents/{name}", resources.save_agent)
    add("GET /v1/agents/{name}/revisions", resources.list_revisions)
    add("POST /v1/agents/{name}/revisions/{revision}/use", resources.use_revision)
    add("PUT /v1/connections/{name}", resources.save_connection)
    add("PUT /v1/skills/{name}", resources.save_skill)
    add("PUT /v1/projects/{name}", resources.save_project)
    add("PUT /v1/memories/{name}", resources.save_memory)
    add("GET /v1/memories/{name}/records", resources.search_memory)
    add("POST /v1/memories/{name}/records", resources.add_record)
    add("DELETE /v1/memories/{name}/records/{record}", resources.remove_record)
    add("GET /v1/suggestions", resources.list_suggestions)
    add("POST /v1/suggestions/{suggestion}", resources.settle_suggestion)

    outputs = services.outputs
    add("GET /v1/outputs", outputs.search_library)
    add(f"GET {OUTPUT}/versions", outputs.list_versions)
    add(f"GET {OUTPUT}/rows", outputs.read_rows)
    add(f"PATCH {OUTPUT}/rows", outputs.write_rows)
    add(f"DELETE {OUTPUT}", outputs.delete_output)
