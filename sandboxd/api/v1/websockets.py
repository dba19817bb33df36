"""The two WebSockets: a terminal, and plain TCP to a server inside a sandbox."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from fastapi import WebSocket, WebSocketDisconnect
from pydantic import TypeAdapter, ValidationError

from sandboxd.api.routes import Routes
from sandboxd.errors import InputClosed, SandboxdError, to_problem
from sandboxd.sandboxes.calls.terminals import Attach, Size, Terminal
from sandboxd.sandboxes.link.channel import Channel
from sandboxd.services.commands import CommandService
from sandboxd.services.inputs import invalid
from sandboxd.services.ports import Port, PortService
from sandboxd.tasks import first_of

from .paths import SANDBOX

_PORT: TypeAdapter[int] = TypeAdapter(Port)


def add_routes(routes: Routes, commands: CommandService, ports: PortService) -> None:
    @routes.adapt_websocket(SANDBOX + "/terminals/{name}", commands.attach_terminal)
    async def attach_terminal(socket: WebSocket, thread: str, name: str) -> None:
        """Binary messages are keys and output. Text messages are JSON: a new size, or the end."""
        async with _accepted(socket):
            options = Attach.model_validate(dict(socket.query_params))
            attaching = await commands.attach_terminal(socket.user, thread, name, options)
            async with attaching as terminal:
                if scrollback := await terminal.scrollback():
                    await socket.send_bytes(scrollback)
                    await terminal.resize(options, redraw=True)
                await first_of(_from_terminal(socket, terminal), _to_terminal(socket, terminal))

    @routes.adapt_websocket(SANDBOX + "/ports/{port}", ports.forward_port)
    async def forward_port(socket: WebSocket, thread: str, port: str) -> None:
        """Binary messages are the connection's bytes. An empty one ends its direction."""
        async with _accepted(socket):
            connecting = await ports.forward_port(socket.user, thread, _PORT.validate_python(port))
            async with connecting as server:
                await first_of(_to_server(socket, server), _from_server(socket, server))


@asynccontextmanager
async def _accepted(socket: WebSocket) -> AsyncIterator[None]:
    """Accept the WebSocket for the block. A failure in the block is sent as its last message."""
    await socket.accept("bearer" if "bearer" in socket.scope["subprotocols"] else None)
    with suppress(WebSocketDisconnect):
        try:
            yield
        except (SandboxdError, ValidationError) as error:
            known = error if isinstance(error, SandboxdError) else invalid(error.errors())
            await socket.send_json({"type": "error", "problem": to_problem(known)})
        await socket.close()


async def _from_terminal(socket: WebSocket, terminal: Terminal) -> None:
    async for data in terminal.output():
        await socket.send_bytes(data)
    await socket.send_json({"type": "exit", "exit_code": await terminal.exit_code()})


async def _to_terminal(socket: WebSocket, terminal: Terminal) -> None:
    while (message := await socket.receive())["type"] == "websocket.receive":
        if message.get("bytes") is None:
            await terminal.resize(Size.model_validate_json(message["text"]))
        else:
            with suppress(InputClosed):  # The shell has ended, and its last output is on its way.
                await terminal.type(message["bytes"])
    raise WebSocketDisconnect


async def _to_server(socket: WebSocket, server: Channel) -> None:
    while (message := await socket.receive())["type"] == "websocket.receive":
        with suppress(OSError):  # The server has gone, and its last bytes are on their way.
            if data := message.get("bytes"):
                await server.send(data)
            else:
                server.end_output()
    raise WebSocketDisconnect


async def _from_server(socket: WebSocket, server: Channel) -> None:
    with suppress(OSError):
        while data := await server.receive(256 * 1024):
            await socket.send_bytes(data)
    await socket.send_bytes(b"")
    await asyncio.Event().wait()  # The client closes, once it has ended its own direction.
