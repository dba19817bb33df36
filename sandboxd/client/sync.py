"""The blocking client. Each class has the methods of its asynchronous twin, docstrings included."""

from collections.abc import Iterator
from typing import Self

from sandboxd.protocol.records import Chunk, CommandInfo

from .blocking import Facade, call, finish, iterate, wrapped
from .blocking_transport import BlockingTransport
from .checkpoints import AsyncCheckpoints
from .commands import AsyncCommand
from .files import AsyncFiles
from .host import AsyncHost
from .network import AsyncNetwork
from .policies import AsyncPolicyFiles
from .root import AsyncClient
from .sandbox import AsyncSandbox
from .tokens import AsyncTokens


class Command(Facade[AsyncCommand]):
    """The blocking form of `AsyncCommand`. Iterating over it gives the command's output."""

    info = call(AsyncCommand.info)
    wait = call(AsyncCommand.wait)
    wait_for_cell = call(AsyncCommand.wait_for_cell)
    send = call(AsyncCommand.send)
    signal = call(AsyncCommand.signal)
    kill = call(AsyncCommand.kill)
    output = iterate(AsyncCommand.output)

    @property
    def id(self) -> str:
        """The command's id, by which `Sandbox.command` finds it again."""
        return self._inner.id

    @property
    def ended(self) -> CommandInfo | None:
        """How the command ended. It is None until `output` has been read to its end."""
        return self._inner.ended

    def __iter__(self) -> Iterator[Chunk]:
        return self.output()


class Files(Facade[AsyncFiles]):
    """The blocking form of `AsyncFiles`: a sandbox's files."""

    write = call(AsyncFiles.write)
    read = call(AsyncFiles.read)
    read_text = call(AsyncFiles.read_text)
    stream = iterate(AsyncFiles.stream)
    list = call(AsyncFiles.list)
    stat = call(AsyncFiles.stat)
    exists = call(AsyncFiles.exists)
    mkdir = call(AsyncFiles.mkdir)
    move = call(AsyncFiles.move)
    copy = call(AsyncFiles.copy)
    remove = call(AsyncFiles.remove)
    upload = call(AsyncFiles.upload)
    download = call(AsyncFiles.download)


class Network(Facade[AsyncNetwork]):
    """The blocking form of `AsyncNetwork`: grants, questions and the audit log."""

    allow = call(AsyncNetwork.allow)
    revoke = call(AsyncNetwork.revoke)
    grants = call(AsyncNetwork.grants)
    pending = call(AsyncNetwork.pending)
    watch = iterate(AsyncNetwork.watch)
    answer = call(AsyncNetwork.answer)
    explain = call(AsyncNetwork.explain)
    log = call(AsyncNetwork.log)
    follow_log = iterate(AsyncNetwork.follow_log)


class PolicyFiles(Facade[AsyncPolicyFiles]):
    """The blocking form of `AsyncPolicyFiles`: the daemon's policies or its bundles."""

    list = call(AsyncPolicyFiles.list)
    save = call(AsyncPolicyFiles.save)


class Tokens(Facade[AsyncTokens]):
    """The blocking form of `AsyncTokens`: tokens and workspaces."""

    create = call(AsyncTokens.create)
    revoke = call(AsyncTokens.revoke)
    own = call(AsyncTokens.own)
    create_workspace = call(AsyncTokens.create_workspace)
    workspaces = call(AsyncTokens.workspaces)
    list = call(AsyncTokens.list)


class Host(Facade[AsyncHost]):
    """The blocking form of `AsyncHost`: backups, and sandboxes without a record."""

    save_all = iterate(AsyncHost.save_all)
    check_backup = call(AsyncHost.check_backup)
    state = iterate(AsyncHost.state)
    strays = call(AsyncHost.strays)
    adopt = call(AsyncHost.adopt)
    remove_stray = call(AsyncHost.remove_stray)


class Checkpoints(Facade[AsyncCheckpoints]):
    """The blocking form of `AsyncCheckpoints`: a sandbox's checkpoints."""

    take = call(AsyncCheckpoints.take)
    list = call(AsyncCheckpoints.list)
    changes = call(AsyncCheckpoints.changes)
    restore = call(AsyncCheckpoints.restore)
    delete = call(AsyncCheckpoints.delete)


class Sandbox(Facade[AsyncSandbox]):
    """The blocking form of `AsyncSandbox`: one sandbox, which is made on first use."""

    def __init__(self, inner: AsyncSandbox) -> None:
        super().__init__(inner)
        self.thread = inner.thread
        self.files, self.network = Files(inner.files), Network(inner.network)
        self.checkpoints = Checkpoints(inner.checkpoints)

    exec = call(AsyncSandbox.exec)
    start = wrapped(AsyncSandbox.start, Command)
    stream = wrapped(AsyncSandbox.stream, Command)
    commands = call(AsyncSandbox.commands)
    terminals = call(AsyncSandbox.terminals)
    info = call(AsyncSandbox.info)
    use_policy = call(AsyncSandbox.use_policy)
    wake = call(AsyncSandbox.wake)
    sleep = call(AsyncSandbox.sleep)
    delete = call(AsyncSandbox.delete)
    run_python = call(AsyncSandbox.run_python)
    export = call(AsyncSandbox.export)
    load = call(AsyncSandbox.load)
    preview = call(AsyncSandbox.preview)
    revoke_previews = call(AsyncSandbox.revoke_previews)

    def fork(self, thread: str, *, checkpoint: int | None = None) -> "Sandbox":
        """Copy this sandbox to a new one named `thread`. See `AsyncSandbox.fork`."""
        return Sandbox(finish(self._inner.fork(thread, checkpoint=checkpoint)))

    def command(self, id: str) -> Command:
        """Return a handle on a command that was started earlier. See `AsyncSandbox.command`."""
        return Command(self._inner.command(id))


class BlockingCore(AsyncClient):
    """The asynchronous client over the blocking transport, so that it needs no event loop."""

    _new_transport = BlockingTransport


class Client(Facade[AsyncClient]):
    """A blocking client of one daemon. It has the arguments and the methods of `AsyncClient`.

    One client may be used from many threads, and on both sides of a fork.
    """

    _inner_class: type[AsyncClient] = BlockingCore

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        reconnect: float = 30,
        workspace: str | None = None,
        *,
        read_timeout: float | None = 45,
    ) -> None:
        self._inner = self._inner_class(url, token, reconnect, workspace, read_timeout=read_timeout)
        self.headers, self.host = self._inner.headers, Host(self._inner.host)
        self.url, self.token = self._inner.url, self._inner.token
        self.network, self.tokens = Network(self._inner.network), Tokens(self._inner.tokens)
        self.policies = PolicyFiles(self._inner.policies)
        self.bundles = PolicyFiles(self._inner.bundles)

    sandboxes = call(AsyncClient.sandboxes)
    usage = call(AsyncClient.usage)
    templates = call(AsyncClient.templates)
    close = call(AsyncClient.close)

    def sandbox(self, thread: str) -> Sandbox:
        """Return a handle on the sandbox with this id. See `AsyncClient.sandbox`."""
        return Sandbox(self._inner.sandbox(thread))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
