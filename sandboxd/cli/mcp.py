"""`sandboxd mcp`."""

from contextlib import nullcontext

import click

from sandboxd.client import AsyncClient


@click.command()
@click.argument("sandbox", default="mcp", help="The sandbox to serve. [default: mcp]")
def mcp(sandbox: str) -> None:
    """Serve a sandbox to an MCP client, on standard input and output."""
    import asyncio

    from sandboxd.integrations.mcp import make_server

    async def serve() -> None:
        async with AsyncClient() as client:
            box = client.sandbox(sandbox)
            await make_server(lambda _: nullcontext(box)).run_stdio_async()

    asyncio.run(serve())
