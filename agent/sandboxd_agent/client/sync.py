"""The blocking form of the agent's client. See `sandboxd.client.sync`."""

from sandboxd import client
from sandboxd.client.blocking import Facade, call, finish, iterate, wrapped
from sandboxd.client.sync import BlockingCore

from .library import AsyncLibrary
from .root import AsyncClient
from .team import AsyncTeam
from .threads import AsyncThread


class Thread(Facade[AsyncThread]):
    """The blocking form of `AsyncThread`: one conversation with an agent."""

    info = call(AsyncThread.info)
    update = call(AsyncThread.update)
    models = call(AsyncThread.models)
    delete = call(AsyncThread.delete)
    send = call(AsyncThread.send)
    inbox = call(AsyncThread.inbox)
    edit_message = call(AsyncThread.edit_message)
    send_now = call(AsyncThread.send_now)
    remove_message = call(AsyncThread.remove_message)
    clear_inbox = call(AsyncThread.clear_inbox)
    runs = call(AsyncThread.runs)
    wait = call(AsyncThread.wait)
    stop = call(AsyncThread.stop)
    requests = call(AsyncThread.requests)
    answer = call(AsyncThread.answer)
    transcript = call(AsyncThread.transcript)
    markdown = call(AsyncThread.markdown)
    context = call(AsyncThread.context)
    compact = call(AsyncThread.compact)
    write_document = call(AsyncThread.write_document)
    upload = call(AsyncThread.upload)
    add_source = call(AsyncThread.add_source)
    sources = call(AsyncThread.sources)
    remove_source = call(AsyncThread.remove_source)
    events = iterate(AsyncThread.events)

    @property
    def id(self) -> str:
        """The thread's id, which is also that of its sandbox."""
        return self._inner.id

    def fork(self, at: int | str | None = None) -> "Thread":
        """Make a new thread from a moment of this one. See `AsyncThread.fork`."""
        return Thread(finish(self._inner.fork(at)))


class Team(Facade[AsyncTeam]):
    """The blocking form of `AsyncTeam`: agents, connections, memories, skills and projects."""

    resources = call(AsyncTeam.resources)
    get = call(AsyncTeam.get)
    save = call(AsyncTeam.save)
    save_skill = call(AsyncTeam.save_skill)
    delete = call(AsyncTeam.delete)
    revisions = call(AsyncTeam.revisions)
    use_revision = call(AsyncTeam.use_revision)
    records = call(AsyncTeam.records)
    remember = call(AsyncTeam.remember)
    forget = call(AsyncTeam.forget)
    suggestions = call(AsyncTeam.suggestions)
    settle = call(AsyncTeam.settle)


class Library(Facade[AsyncLibrary]):
    """The blocking form of `AsyncLibrary`: the outputs that agents have saved."""

    search = call(AsyncLibrary.search)
    versions = call(AsyncLibrary.versions)
    read = call(AsyncLibrary.read)
    rows = call(AsyncLibrary.rows)
    write_rows = call(AsyncLibrary.write_rows)
    delete = call(AsyncLibrary.delete)


class _AgentCore(AsyncClient, BlockingCore):
    """The agent's asynchronous client over the blocking transport."""


class Client(client.Client):
    """A blocking client of one daemon and its agent.

    `sandboxd.client.AsyncClient` describes the arguments. One client may be used from many threads,
    and on both sides of a fork.
    """

    _inner: AsyncClient
    _inner_class = _AgentCore

    threads = call(AsyncClient.threads)
    create_thread = wrapped(AsyncClient.create_thread, Thread)

    @property
    def team(self) -> Team:
        """The workspace's agents, connections, memories, skills and projects."""
        return Team(self._inner.team)

    @property
    def library(self) -> Library:
        """The outputs that the workspace's agents have saved."""
        return Library(self._inner.library)

    def thread(self, id: str) -> Thread:
        """Return a handle on an existing thread. This sends nothing."""
        return Thread(self._inner.thread(id))
