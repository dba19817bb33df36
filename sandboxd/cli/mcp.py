"""`sandboxd mcp`."""

from contextlib import nullcontext
from typing import Annotated

import typer
from typer import Argument

from sandboxd.client import AsyncClient

app = typer.Typer()


@app.command()
def mcp(thread: Annotated[str, Argument(help="Whose sandbox the client gets.")] = "mcp") -> None:
    """Serve a sandbox to an MCP client, on stdin and stdout."""
    import asyncio

    from sandboxd.integrations.mcp import make_server

    async def serve() -> None:
        async with AsyncClient() as client:
            box = client.sandbox(thread)
            await make_server(lambda _: nullcontext(box)).run_stdio_async()

    asyncio.run(serve())
