"""Puts the agent together, and adds it to the daemon."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from sandboxd.api.routes import Routes
from sandboxd.config.settings import read
from sandboxd.daemon.server import ExtensionContext
from sandboxd.storage.database import Database

from .api import console, table
from .loop import resuming
from .loop.briefing import Briefing
from .loop.runs import Runs
from .models import Models
from .services import Services
from .settings import AgentSettings
from .storage import contents
from .threads.registry import Threads
from .threads.sources import Sources
from .workspace.library import Library


@asynccontextmanager
async def serving(daemon: ExtensionContext) -> AsyncIterator[None]:
    """Add the agent's routes to the daemon, and keep its runs going until the block ends."""
    async with AsyncExitStack() as stack:
        database = Database(daemon.state / "agent.db", "sandboxd_agent.storage")
        stack.callback(database.close)
        await contents.join(daemon.content, database, daemon.state)
        threads = Threads(database, daemon.url, daemon.token)
        stack.push_async_callback(threads.close)
        sources, library = Sources(database, daemon.content), Library(database, daemon.content)
        models = Models(read(AgentSettings))
        runs = Runs(threads, models, Briefing(sources, library))
        stack.push_async_callback(runs.tasks.cancel)

        table.add_routes(Routes(daemon.app.router), Services(threads, runs, sources, library))
        console.add_routes(daemon.app.router)
        runs.tasks.start("keep the runs going", resuming.resume_when_possible(runs, daemon.id))
        runs.tasks.start("watch the workspaces", resuming.watch_workspaces(runs))
        if models.default:
            runs.tasks.start("load the model", models.load(models.default))
        yield
