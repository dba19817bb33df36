"""Routes for terminals. Binary messages are keys and output; text messages are JSON."""

from contextlib import suppress

from fastapi import APIRouter, WebSocket, WebSocketDisconnect

from sandboxd.api.services import SANDBOX, Services, Thread
from sandboxd.api.streaming import accepted
from sandboxd.errors import InputClosed
from sandboxd.protocol.records import CommandInfo, Page
from sandboxd.sandboxes.calls import terminals
from sandboxd.sandboxes.calls.terminals import Attach, Size, Terminal
from sandboxd.tasks import first_of


def add_routes(router: APIRouter, services: Services) -> None:
    sandboxes = services.sandboxes

    @router.get(SANDBOX + "/terminals")
    async def list_terminals(thread: Thread) -> Page[CommandInfo]:
        return Page(await terminals.running(await sandboxes.get(thread)))

    @router.websocket(SANDBOX + "/terminals/{name}")
    async def attach_terminal(socket: WebSocket, thread: str, name: str) -> None:
        async with accepted(socket):
            options = Attach.model_validate(dict(socket.query_params))
            async with terminals.attach(await sandboxes.open(thread), name, options) as terminal:
                await _converse(socket, terminal, options)


async def _converse(socket: WebSocket, terminal: Terminal, size: Size) -> None:
    if scrollback := await terminal.scrollback():
        await socket.send_bytes(scrollback)
        await terminal.resize(size, redraw=True)
    await first_of(_show(socket, terminal), _listen(socket, terminal))


async def _show(socket: WebSocket, terminal: Terminal) -> None:
    async for data in terminal.output():
        await socket.send_bytes(data)
    await socket.send_json({"type": "exit", "exit_code": await terminal.exit_code()})


async def _listen(socket: WebSocket, terminal: Terminal) -> None:
    while (message := await socket.receive())["type"] == "websocket.receive":
        if message.get("bytes") is None:
            await terminal.resize(Size.model_validate_json(message["text"]))
        else:
            with suppress(InputClosed):  # The shell has ended, and its last output is on its way.
                await terminal.type(message["bytes"])
    raise WebSocketDisconnect
