"""Routes for servers inside a sandbox: preview links, and plain TCP over a WebSocket."""

import asyncio
from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, WebSocket, WebSocketDisconnect
from pydantic import Field, TypeAdapter

from sandboxd.api.route import RUNNER, Document
from sandboxd.api.services import SANDBOX, Services, Thread
from sandboxd.api.streaming import accepted
from sandboxd.protocol.records import Page, Preview
from sandboxd.sandboxes.calls import ports
from sandboxd.sandboxes.calls.ports import PreviewLink
from sandboxd.sandboxes.link.channel import Channel
from sandboxd.tasks import first_of

PREVIEWS = SANDBOX + "/previews"
Port = Annotated[int, Field(ge=1, le=65535)]
_PORT: TypeAdapter[int] = TypeAdapter(Port)


class NewPreview(Document):
    port: Port
    seconds: float = Field(default=3600, gt=0, le=7 * 86400, description="How long it lasts.")


def add_routes(router: APIRouter, services: Services) -> None:
    sandboxes, links = services.sandboxes, services.previews

    def describe(link: PreviewLink) -> Preview:
        return Preview(services.preview_url.replace("*", link.secret), link.port, link.expires_at)

    @router.post(PREVIEWS)
    async def make_preview(thread: Thread, body: NewPreview) -> Preview:
        """Whoever has the link can use the port until it expires."""
        return describe(await links.make(await sandboxes.get(thread), body.port, body.seconds))

    @router.get(PREVIEWS, openapi_extra=RUNNER)
    async def list_previews(thread: Thread) -> Page[Preview]:
        return Page([describe(link) for link in links.of(await sandboxes.get(thread))])

    @router.delete(PREVIEWS + "/{port}", status_code=204)
    async def revoke_previews(thread: Thread, port: Port) -> None:
        await links.revoke(await sandboxes.get(thread), port)

    @router.websocket(SANDBOX + "/ports/{port}")
    async def forward_port(socket: WebSocket, thread: str, port: str) -> None:
        """Binary messages are the bytes. An empty one ends its direction."""
        async with (
            accepted(socket),
            ports.connect(await sandboxes.get(thread), _PORT.validate_python(port)) as server,
        ):
            await first_of(_to_server(socket, server), _from_server(socket, server))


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
