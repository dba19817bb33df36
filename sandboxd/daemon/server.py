"""`sandboxd serve`: claims the state, builds the daemon, and runs its web server."""

import asyncio
import gc
import logging
import os
import resource
import signal
import socket
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from dataclasses import dataclass
from pathlib import Path

import uvicorn
import uvloop
from fastapi import FastAPI

from sandboxd.api.app import create_app
from sandboxd.api.mcp import Mcp
from sandboxd.config.settings import DaemonSettings
from sandboxd.config.templates import Template
from sandboxd.errors import SetupError
from sandboxd.host import engine, image
from sandboxd.runtime.docker.engine import Engine
from sandboxd.storage.content.store import ContentStore
from sandboxd.tasks import Tasks

from . import assembly, logs, state
from .uvicorn_protocols import BoundedHttp, WebSockets

log = logging.getLogger(__name__)

_GRACE_SECONDS = 1


@dataclass(frozen=True)
class ExtensionContext:
    """What the daemon lends to an extension, such as the agent, that is served on its port."""

    app: FastAPI
    url: str
    token: str
    state: Path
    content: ContentStore
    id: str
    """The id changes when the state has been restored from a backup, or is a copy."""


Extension = Callable[[ExtensionContext], AbstractAsyncContextManager[None]]
"""Adds its routes and starts its work on entry, and stops before the daemon does."""


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, extension: AsyncExitStack) -> None:
        super().__init__(config)
        self._extension = extension

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Stop, and cut off the calls that go on. Their clients attach to the next daemon."""

        def cut_off() -> None:
            for connection in list(self.server_state.connections):
                connection.transport.abort()  # type: ignore[union-attr, unused-ignore]

        await self._extension.aclose()  # It calls the API, so it must stop first.
        timer = asyncio.get_running_loop().call_later(_GRACE_SECONDS, cut_off)
        await super().shutdown(sockets)
        timer.cancel()


def serve(settings: DaemonSettings, extension: Extension | None = None) -> None:
    logs.configure(settings.log_format)
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with state.claim(settings.state):
        docker = engine.connect()
        templates = settings.read_templates()
        for template in templates.values():
            template.image = image.ensure(docker, template.image)
            engine.require_runtime(docker, template.runtime)
        try:
            listener = socket.create_server((settings.host, settings.port))
        except OSError as error:
            cause = os.strerror(error.errno or 0)
            raise SetupError(f"Cannot listen on port {settings.port}: {cause}.") from None
        with listener:
            uvloop.run(_serve(settings, docker, templates, listener, extension))


async def _serve(
    settings: DaemonSettings,
    docker: Engine,
    templates: dict[str, Template],
    listener: socket.socket,
    extension: Extension | None,
) -> None:
    port = listener.getsockname()[1]
    running = assembly.running(settings, docker, templates, port)
    async with running as daemon, AsyncExitStack() as stack:
        app = create_app(daemon.services, daemon.tokens, settings.public_url)
        url = f"http://127.0.0.1:{port}"
        stack.push_async_callback((chores := Tasks()).cancel)
        app.add_route("/mcp", Mcp(url, chores))  # type: ignore[arg-type]
        if extension:
            token = state.admin_token(settings.state)
            context = ExtensionContext(app, url, token, settings.state, daemon.content, daemon.id)
            await stack.enter_async_context(extension(context))
        config = uvicorn.Config(
            app,
            http=BoundedHttp,
            ws=WebSockets,
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            date_header=False,
            timeout_keep_alive=75,
            timeout_graceful_shutdown=_GRACE_SECONDS + 2,
            ws_max_size=1 << 20,
            ws_per_message_deflate=False,
        )
        server = _Server(config, stack)
        # Once it has stopped, uvicorn raises the signal again. That must not end our clean-up.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, server.handle_exit)
        gc.freeze()  # What is loaded by now stays, so collections need not walk it.
        state.announce(settings.state, url)
        print(f"sandboxd is serving {url} (token and state in {settings.state})", flush=True)
        if extension:
            # With JSON logs this output goes to a log collector, which must not get the secret.
            ticket = "" if settings.log_format == "json" else f"#ticket={daemon.tokens.ticket()}"
            print(f"The console: {settings.public_url or url}/{ticket}", flush=True)
        await server.serve([listener])
