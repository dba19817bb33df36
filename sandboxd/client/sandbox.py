"""The calls about one sandbox: commands, Python cells, sleep, forks and previews."""

import os
from binascii import b2a_base64
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypedDict, Unpack

from sandboxd.errors import ConnectionLost, NotFound
from sandboxd.protocol.records import (
    Chunk,
    CommandInfo,
    Preview,
    PythonResult,
    Result,
    SandboxInfo,
    check_id,
)
from sandboxd.transfer import disk

from .checkpoints import AsyncCheckpoints
from .commands import AsyncCommand
from .daemon_api import ClientPart, DaemonApi, Progress
from .decoding import record
from .files import AsyncFiles, PathLike, counted
from .network import AsyncNetwork

_INLINE_INPUT = 256 * 1024
"""The most bytes of input that go with the command. More are sent in a request before it."""


class Options(TypedDict, total=False):
    """The keyword arguments that `exec`, `start` and `stream` share. Each is optional."""

    id: str | None
    """The command's id, random by default.

    Using an id again attaches to that command instead of running it twice.
    """
    stdin: bytes | str | None
    """The command's whole input. Text is sent as UTF-8."""
    env: Mapping[str, str] | None
    """Environment variables to add to the sandbox's own."""
    cwd: PathLike | None
    """The directory to run in. The default is `/home/user`."""
    timeout: float | None
    """The seconds after which the command and all that it started are killed.

    The result then has `timed_out` set. By default there is no limit.
    """
    user: Literal["user", "root"]
    """Who runs the command. `root` needs a template that allows it."""
    login: bool
    """Whether bash first reads `~/.profile` and `~/.bashrc`. The command must be a string.

    The command's text is then kept off bash's command line.
    """
    max_output: int
    """How many bytes of each stream to keep, half from each end.

    It is 10 MiB by default, and may be from 1 KiB to 64 MiB.
    """


class AsyncSandbox(ClientPart):
    """One sandbox, as `client.sandbox(thread)` returns it.

    The sandbox is made by the first call that needs it, such as `exec` or `files.write`, and any
    use wakes it. A call about what it has already, such as `info`, `commands` or `fork`, raises
    `NotFound` until then.

    Attributes:
        thread: The sandbox's id.
        files: The sandbox's `Files`.
        network: The sandbox's `Network`: its grants, questions and audit log.
        checkpoints: The sandbox's `Checkpoints`.
    """

    def __init__(self, api: DaemonApi, thread: str) -> None:
        super().__init__(api, f"/v1/sandboxes/{check_id(thread)}")
        self.thread = thread
        self.files = AsyncFiles(api, self._path + "/files")
        self.network = AsyncNetwork(api, self._path, thread)
        self.checkpoints = AsyncCheckpoints(api, self._path + "/checkpoints")

    async def _post(self, route: str, request: dict[str, Any]) -> Any:
        """Send a command or a cell. It has an id, so sending it again cannot run it twice."""
        path = self._path + route
        return await self._api.call("POST", path, document=request, retry_on=ConnectionLost)

    async def _launch(
        self, route: str, command: str | Sequence[str], options: Options, **mode: bool
    ) -> Any:
        """Send a command to `route`, and return the answer's JSON. `mode` adds to the request."""
        request: dict[str, Any] = {k: v for k, v in options.items() if v is not None} | mode
        request["command"] = command if isinstance(command, str) else list(map(os.fspath, command))
        id = request.setdefault("id", os.urandom(8).hex())
        if "env" in request:
            request["env"] = dict(request["env"])
        if "cwd" in request:
            request["cwd"] = os.fspath(request["cwd"])
        stdin = request.pop("stdin", b"")
        stdin = stdin.encode() if isinstance(stdin, str) else bytes(stdin)
        if len(stdin) > _INLINE_INPUT:
            path = f"{self._path}/commands/{check_id(id, 'command id')}/stdin"
            await self._api.call("PUT", path, body=stdin, retry_on=ConnectionLost)
            request["stdin_sent"] = True
        elif stdin:
            request["stdin_base64"] = b2a_base64(stdin, newline=False).decode()
        return await self._post(route, request)

    async def exec(self, command: str | Sequence[str], **options: Unpack[Options]) -> Result:
        """Run a command, and wait for its end.

        A command that fails or times out is a result, not an error. The command goes on if the
        caller leaves, and is not run again if the daemon restarts.

        Args:
            command: A string for bash, or a list of the program and its arguments.
            **options: Any of `Options`, such as `timeout`, `stdin`, `env` and `cwd`.

        Returns:
            The exit code and the output.

        Raises:
            Forbidden: `user` is `root`, and the template does not allow that.
            Conflict: `id` belongs to another command.
            TooMany: The sandbox already runs as many commands as it may.
            CommandLost: The command with this `id` ran before the sandbox restarted.
        """
        return record(Result, await self._launch("/exec", command, options))

    async def start(
        self, command: str | Sequence[str], *, stdin_open: bool = False, **options: Unpack[Options]
    ) -> AsyncCommand:
        """Start a command in the background, and return at once.

        The command never waits for a reader, so output past `max_output` is lost unless it is read
        in time. This raises the same errors as `exec`.

        Args:
            command: A string for bash, or a list of the program and its arguments.
            stdin_open: Whether to leave the input open for `send`. It excludes `stdin`.
            **options: Any of `Options`.

        Returns:
            A handle with which to read the output, wait for the command or kill it.
        """
        started = await self._launch("/commands", command, options, stdin_open=stdin_open)
        return self.command(started["id"])

    async def stream(
        self, command: str | Sequence[str], *, stdin_open: bool = False, **options: Unpack[Options]
    ) -> AsyncCommand:
        """Start a command whose output is to be read whole, as it comes.

        Like a command in a pipe, it pauses while its output goes unread. This raises the same
        errors as `exec`.

        Args:
            command: A string for bash, or a list of the program and its arguments.
            stdin_open: Whether to leave the input open for `send`. It excludes `stdin`.
            **options: Any of `Options`.

        Returns:
            A handle on the command. Iterating over it gives the output, in `Chunk`s.
        """
        mode = {"stdin_open": stdin_open, "lossless": True}
        return self.command((await self._launch("/commands", command, options, **mode))["id"])

    async def run_python(
        self,
        code: str,
        *,
        timeout: float | None = None,
        id: str | None = None,
        max_output: int | None = None,
        on_output: Callable[[Chunk], object] | None = None,
    ) -> PythonResult:
        """Run a cell in the sandbox's IPython interpreter, and wait for its end.

        The interpreter keeps its variables from cell to cell, and runs one cell at a time. An
        exception in the cell is not raised here: it is the result's `error`.

        Args:
            code: The cell's code. `!command`, `%magic` and `await` work.
            timeout: The seconds after which the cell is interrupted. If it ignores that, the
                interpreter is replaced and the variables are lost.
            id: The cell's id. Using one again attaches to that cell instead of running it twice.
            max_output: How many bytes of each stream to keep, as in `Options`.
            on_output: A function to call with each `Chunk` of output as it comes.

        Returns:
            What the cell printed and displayed, its last value, and its exception if it had one.
        """
        given = {"id": id or os.urandom(8).hex(), "timeout": timeout, "max_output": max_output}
        cell = {"code": code} | {name: value for name, value in given.items() if value is not None}
        if on_output:
            started = await self._post("/python/start", cell | {"lossless": True})
            async for chunk in self.command(started["id"]):
                on_output(chunk)
        return record(PythonResult, await self._post("/python", cell))

    def command(self, id: str) -> AsyncCommand:
        """Return a handle on a command or cell that was started earlier, by any client.

        This sends nothing, so an unknown id is noticed only when the handle is used.

        Args:
            id: The command's id.
        """
        return AsyncCommand(self._api, self._path, id)

    async def commands(self) -> list[CommandInfo]:
        """Return the running commands and the latest finished ones, oldest first."""
        return await self._api.items(CommandInfo, self._path + "/commands")

    async def terminals(self) -> list[CommandInfo]:
        """Return the sandbox's terminals, such as those that `sandboxd shell` opens."""
        return await self._api.items(CommandInfo, self._path + "/terminals")

    async def info(self) -> SandboxInfo:
        """Return the sandbox's state, template and policy, without making or waking it.

        Raises:
            NotFound: The sandbox has not been made, or has been deleted.
        """
        return await self._api.get(SandboxInfo, "GET", self._path)

    async def use_policy(self, name: str, *, learning: bool = False) -> SandboxInfo:
        """Put the sandbox under another network policy, which also applies to open connections.

        Args:
            name: The policy's name, such as `offline`.
            learning: Whether to ask about every host that the sandbox has no grant for, even one
                that the policy allows. `sandboxd policy learn` uses this.

        Raises:
            NotFound: There is no such policy.
            Forbidden: The token is not an admin's, and `learning` is set or the policy allows
                anything that the present one does not.
        """
        document = {"name": name, "learning": learning}
        return await self._api.get(SandboxInfo, "PUT", self._path + "/policy", document=document)

    async def wake(self, *, template: str | None = None, project: str | None = None) -> SandboxInfo:
        """Make the sandbox, or wake it, ahead of its use.

        Args:
            template: The template to make the sandbox from, if not `default`.
            project: The project to make the sandbox in. A project's sandboxes share `/project`.

        Raises:
            NotFound: There is no such template.
            Conflict: The sandbox exists already, with another template or outside that project.
            Forbidden: The token is a runner's, and the template's policy allows more than the
                default template's. Or the token is not an admin's, and a deleted sandbox with this
                id had a stricter template or another project.
        """
        query = {"template": template, "project": project}
        return await self._api.get(SandboxInfo, "PUT", self._path, query=query)

    async def sleep(self, *, deep: bool = False) -> SandboxInfo:
        """Put the sandbox to sleep now. It is frozen with its processes, and any use wakes it.

        Args:
            deep: Whether to stop it instead, which frees its memory and ends its processes. Its
                files and its Python variables are kept.

        Raises:
            Conflict: A terminal is attached, or a caller is waiting for a command or a transfer.
        """
        path = self._path + "/sleep"
        return await self._api.get(SandboxInfo, "POST", path, query={"deep": deep})

    async def fork(self, thread: str, *, checkpoint: int | None = None) -> "AsyncSandbox":
        """Copy this sandbox to a new one, which is independent from then on.

        The copy has the same files, template, policy, project and earlier checkpoints. It has no
        grants and no processes.

        Args:
            thread: The new sandbox's id.
            checkpoint: The id of the checkpoint to start from, or 0 for no files. By default the
                copy is of the sandbox as it is now, with its Python variables.

        Returns:
            The new sandbox.

        Raises:
            Conflict: There is a sandbox with that id already.
            NotFound: There is no such checkpoint.
        """
        new = AsyncSandbox(self._api, thread)
        document = {"thread": thread, "checkpoint": checkpoint}
        await self._api.call("POST", self._path + "/fork", document=document)
        return new

    async def export(self, local: PathLike, *, progress: Progress | None = None) -> None:
        """Save the sandbox and its checkpoints as one tar archive, which `load` reads.

        Args:
            local: The file to write. It is replaced only once the whole archive has arrived.
            progress: A function to call with the size in bytes of each piece that arrives.

        Raises:
            OSError: The local file cannot be written.
        """
        with disk.writing(os.fspath(local), 0o600) as file:
            await self._api.save("POST", self._path + "/export", file, progress)

    async def load(
        self, local: PathLike, *, template: str | None = None, progress: Progress | None = None
    ) -> SandboxInfo:
        """Make this sandbox from an archive that `export` wrote, on this daemon or another.

        Args:
            local: The archive's file.
            template: The template to use instead of the one that the archive names.
            progress: A function to call with the size in bytes of each piece that is sent.

        Raises:
            Conflict: The sandbox exists already, or a newer sandboxd wrote the archive.
            Invalid: The archive is damaged.
            NotFound: This daemon lacks the template or the policy.
            Forbidden: The template or the policy allows more than this token may choose.
            TooLarge: The archive's files exceed the template's limits.
            OSError: The local file cannot be read.
        """
        with disk.open_regular(os.fspath(local)) as file:
            path, query = self._path + "/import", {"template": template}
            body = counted(disk.chunks(file), progress)
            return await self._api.get(SandboxInfo, "POST", path, query=query, body=body)

    async def preview(self, port: int, *, seconds: float = 3600) -> Preview:
        """Make a link that opens a server in the sandbox in a browser, for anyone who has it.

        Args:
            port: The port on which the server listens inside the sandbox.
            seconds: How long the link works, at most seven days.

        Raises:
            TooMany: The sandbox has as many links as it may.
        """
        document = {"port": port, "seconds": seconds}
        return await self._api.get(Preview, "POST", self._path + "/previews", document=document)

    async def revoke_previews(self, port: int) -> None:
        """End all preview links to one port.

        Args:
            port: The port inside the sandbox.

        Raises:
            NotFound: The port has no link.
        """
        await self._api.call("DELETE", self._route("previews", port))

    async def delete(self, *, with_project: bool = False) -> bool:
        """Delete the sandbox with its processes, files, checkpoints and grants.

        Using the same id later makes a new, empty sandbox.

        Args:
            with_project: Whether to delete the files in `/project` too, if no other sandbox has
                them.

        Returns:
            False if there was no such sandbox, and otherwise True.

        Raises:
            Conflict: This is the last sandbox of its project, and `with_project` is not set.
        """
        try:
            await self._api.call("DELETE", self._path, query={"with_project": with_project})
        except NotFound:
            return False
        return True
