"""Serves `/mcp?thread=NAME`. Each tool call goes back through the API with its caller's token."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib import import_module
from typing import Any

from starlette.types import ASGIApp, Receive, Scope, Send

from sandboxd.client import AsyncClient, AsyncSandbox
from sandboxd.tasks import Tasks


class Mcp:
    """Starts the MCP server at the first request, as its library takes half a second to import."""

    def __init__(self, url: str, tasks: Tasks) -> None:
        self._url, self._tasks = url, tasks
        self._app: asyncio.Future[ASGIApp] | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not self._app:
            self._app = asyncio.get_running_loop().create_future()
            self._tasks.start("serve MCP", self._serve(self._app))
        await (await asyncio.shield(self._app))(scope, receive, send)

    async def _serve(self, ready: asyncio.Future[ASGIApp]) -> None:
        module = await asyncio.to_thread(import_module, "sandboxd.integrations.mcp")
        from mcp.server.transport_security import TransportSecuritySettings

        server = module.make_server(self._sandbox)
        # The API's guard has checked Host and Origin.
        security = TransportSecuritySettings(enable_dns_rebinding_protection=False)
        app = server.streamable_http_app(transport_security=security)
        async with server.session_manager.run():
            ready.set_result(app)
            await asyncio.Event().wait()

    @asynccontextmanager
    async def _sandbox(self, call: Any) -> AsyncIterator[AsyncSandbox]:
        request = call.request_context.request
        token = request.headers["authorization"].split()[-1]
        workspace = request.headers.get("sandboxd-workspace")
        async with AsyncClient(self._url, token, workspace=workspace) as client:
            yield client.sandbox(request.query_params.get("thread", "mcp"))
