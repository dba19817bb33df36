"""Puts the agent together, and adds it to the daemon."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from fastapi import FastAPI

from sandboxd import AsyncClient
from sandboxd.daemon.server import Host
from sandboxd.settings import read
from sandboxd.store import Store

from . import contents
from .api import console, messages, outputs, resources, sources, threads
from .briefing import Briefing
from .models import Models
from .runs import Runs
from .settings import Settings
from .sources import Sources
from .team.library import Library
from .threads import Threads


def add_routes(app: FastAPI) -> None:
    for module in (threads, messages, sources, resources, outputs, console):
        app.include_router(module.router)


@asynccontextmanager
async def serving(host: Host) -> AsyncIterator[None]:
    async with AsyncExitStack() as stack:
        store = Store(host.state / "agent.db", "agent.store")
        stack.callback(store.close)
        await contents.join(host.content, store, host.state)
        briefing = Briefing(Sources(store, host.content), Library(store, host.content))
        runs = Runs(Models(read(Settings)), briefing)
        clients: dict[str, AsyncClient] = {}

        def client_for(workspace: str) -> AsyncClient:
            if workspace not in clients:
                clients[workspace] = AsyncClient(host.url, host.token, workspace=workspace)
                runs.tasks.start("hear questions", hear_questions(workspace))
            return clients[workspace]

        async def hear_questions(workspace: str) -> None:
            async for event in clients[workspace].network.watch():
                work = everything.sync(workspace, event.question.thread)
                runs.tasks.start("tell a thread of a question", work)

        async def close_clients() -> None:
            for client in clients.values():
                await client.close()

        everything = host.app.state.threads = Threads(store, client_for, briefing, runs)
        add_routes(host.app)
        stack.push_async_callback(close_clients)
        stack.push_async_callback(runs.tasks.cancel)
        runs.tasks.start("keep the runs going", everything.keep_going(host.daemon_id))
        if runs.models.default:
            runs.tasks.start("load the model", runs.models.load(runs.models.default))
        yield
