"""The blocking client's calls to the agent: the asynchronous ones, method for method."""

from sandboxd import client
from sandboxd.client.blocking import Facade, call, finish, iterate, wrapped
from sandboxd.client.sync import BlockingCore

from .root import AsyncClient
from .team import AsyncLibrary, AsyncTeam
from .threads import AsyncThread


class Thread(Facade[AsyncThread]):
    """Its sandbox is `client.sandbox(thread.id)`."""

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
        return self._inner.id

    def fork(self, at: int | str | None = None) -> "Thread":
        """A new thread from this event's id, or message's id, or else from the end."""
        return Thread(finish(self._inner.fork(at)))


class Team(Facade[AsyncTeam]):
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
    search = call(AsyncLibrary.search)
    versions = call(AsyncLibrary.versions)
    read = call(AsyncLibrary.read)
    rows = call(AsyncLibrary.rows)
    write_rows = call(AsyncLibrary.write_rows)
    delete = call(AsyncLibrary.delete)


class _AgentCore(AsyncClient, BlockingCore):
    """The agent's asynchronous client over the blocking transport."""


class Client(client.Client):
    _inner: AsyncClient
    _inner_class = _AgentCore

    threads = call(AsyncClient.threads)
    create_thread = wrapped(AsyncClient.create_thread, Thread)

    @property
    def team(self) -> Team:
        return Team(self._inner.team)

    @property
    def library(self) -> Library:
        return Library(self._inner.library)

    def thread(self, id: str) -> Thread:
        return Thread(self._inner.thread(id))
