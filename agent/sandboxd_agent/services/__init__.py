"""Everything that a caller can do with the agent, with the rules of who may do it.

As in sandboxd/services, a use case takes a `Caller` first and names its least role with `@takes`.
It acts only in the caller's workspace, and its docstring is also the description of its route.

- lifecycle.py makes, forks and deletes threads, and threads.py reads and changes them.
- messages.py sends messages, stops runs, and answers what a run waits for.
- sources.py has the files that people give a thread, and outputs.py those in the Library.
- resources.py has a workspace's agents, connections, memories, skills, projects and suggestions.
"""

from sandboxd_agent.loop.runs import Runs
from sandboxd_agent.threads.registry import Threads
from sandboxd_agent.threads.sources import Sources
from sandboxd_agent.workspace.library import Library

from .lifecycle import LifecycleService
from .messages import MessageService
from .outputs import OutputService
from .resources import ResourceService
from .sources import SourceService
from .threads import ThreadService


class Services:
    """One of each of the agent's services."""

    def __init__(self, threads: Threads, runs: Runs, sources: Sources, library: Library) -> None:
        self.lifecycle = LifecycleService(threads, runs.models, sources)
        self.threads = ThreadService(threads, runs.models)
        self.messages = MessageService(threads, runs, sources)
        self.sources = SourceService(threads, sources)
        self.outputs = OutputService(library)
        self.resources = ResourceService(threads, runs.models)
