"""Puts the agent together, and adds it to the daemon."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from fastapi import FastAPI

from sandboxd.client import AsyncClient
from sandboxd.config.settings import read
from sandboxd.daemon.server import Host
from sandboxd.storage.database import Database
from sandboxd_agent.loop.briefing import Briefing
from sandboxd_agent.loop.registry import Threads
from sandboxd_agent.loop.runs import Runs
from sandboxd_agent.threads.sources import Sources
from sandboxd_agent.workspace.library import Library

from .api import console, messages, outputs, resources, sources, threads
from .models import Models
from .settings import AgentSettings
from .storage import contents


def add_routes(app: FastAPI) -> None:
    for module in (threads, messages, sources, resources, outputs, console):
        app.include_router(module.router)


@asynccontextmanager
async def serving(host: Host) -> AsyncIterator[None]:
    async with AsyncExitStack() as stack:
        database = Database(host.state / "agent.db", "sandboxd_agent.storage")
        stack.callback(database.close)
        await contents.join(host.content, database, host.state)
        briefing = Briefing(Sources(database, host.content), Library(database, host.content))
        runs = Runs(Models(read(AgentSettings)), briefing)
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

        everything = host.app.state.threads = Threads(database, client_for, briefing, runs)
        add_routes(host.app)
        stack.push_async_callback(close_clients)
        stack.push_async_callback(runs.tasks.cancel)
        runs.tasks.start("keep the runs going", everything.keep_going(host.daemon_id))
        if runs.models.default:
            runs.tasks.start("load the model", runs.models.load(runs.models.default))
        yield
