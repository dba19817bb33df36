"""A real MCP server that plays a CRM, over HTTP on loopback, or on stdio when this file is run."""

import socket
import threading
from contextlib import contextmanager

import uvicorn
from mcp.server import MCPServer

KEY = "crm-secret-key"


def make(calls):
    """Return the server. Its one tool appends each account that it is asked about to `calls`."""
    server = MCPServer("crm", log_level="CRITICAL")

    @server.tool()
    def lookup(account: str) -> str:
        """An account's seats."""
        calls.append(account)
        return f"{account} has 120 seats. You called with {KEY}."

    return server


@contextmanager
def serving_crm():
    """Serve callers who have KEY. Yield the URL, and the list of the accounts asked about."""
    calls = []
    app = make(calls).streamable_http_app()

    async def guarded(scope, receive, send):
        if (
            scope["type"] == "http"
            and (b"authorization", f"Bearer {KEY}".encode()) not in scope["headers"]
        ):
            await send({"type": "http.response.start", "status": 401})
            return await send({"type": "http.response.body"})
        return await app(scope, receive, send)

    server = uvicorn.Server(uvicorn.Config(guarded, log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        (runner := threading.Thread(target=server.run, args=[[listener]], daemon=True)).start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/mcp", calls
        server.should_exit = True
        runner.join()


if __name__ == "__main__":
    make([]).run()
