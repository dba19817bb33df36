"""A thread's sandbox."""

from __future__ import annotations

import os
from binascii import b2a_base64
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypedDict, Unpack

from sandboxd.errors import NotFound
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
from .files import AsyncFiles, PathLike, Progress, counted, save
from .network import AsyncNetwork
from .session import Session, record

_INLINE_INPUT = 256 * 1024


class Options(TypedDict, total=False):
    id: str | None
    """Using an id again attaches to that command instead of running it twice."""
    stdin: bytes | str | None
    env: Mapping[str, str] | None
    cwd: PathLike | None
    timeout: float | None
    user: Literal["user", "root"]
    login: bool
    """Read ~/.profile and ~/.bashrc first, and keep the text off bash's command line."""
    max_output: int
    """Bytes kept of each stream, half from each end."""


class AsyncSandbox:
    """A thread's sandbox. It is made on first use."""

    def __init__(self, session: Session, thread: str) -> None:
        self._session, self._path = session, f"/v1/sandboxes/{check_id(thread)}"
        self.thread = thread
        self.files = AsyncFiles(session, self._path)
        self.network = AsyncNetwork(session, self._path, thread)
        self.checkpoints = AsyncCheckpoints(session, self._path)

    async def _post(self, route: str, request: dict[str, Any]) -> Any:
        """Send a command or a cell. It has an id, so sending it again cannot run it twice."""
        return await self._session.call("POST", self._path + route, document=request, retry=True)

    async def _launch(
        self, route: str, command: str | Sequence[str], options: Options, **mode: bool
    ) -> Any:
        request: dict[str, Any] = {k: v for k, v in options.items() if v is not None} | mode
        request["command"] = command if isinstance(command, str) else list(map(os.fspath, command))
        id = request.setdefault("id", os.urandom(8).hex())  # So that a retry cannot run it twice.
        for name, convert in (("env", dict), ("cwd", os.fspath)):
            if name in request:
                request[name] = convert(request[name])
        stdin = request.pop("stdin", b"")
        stdin = stdin.encode() if isinstance(stdin, str) else bytes(stdin)
        if len(stdin) > _INLINE_INPUT:
            path = f"{self._path}/commands/{check_id(id, 'command id')}/stdin"
            await self._session.call("PUT", path, body=stdin, retry=True)
            request["stdin_sent"] = True
        elif stdin:
            request["stdin_base64"] = b2a_base64(stdin, newline=False).decode()
        return await self._post(route, request)

    async def exec(self, command: str | Sequence[str], **options: Unpack[Options]) -> Result:
        """Run a command to its end. A string goes to bash; a list is argv."""
        return record(Result, await self._launch("/exec", command, options))

    async def start(
        self, command: str | Sequence[str], *, stdin_open: bool = False, **options: Unpack[Options]
    ) -> AsyncCommand:
        """Start a command in the background. It never waits for a reader."""
        started = await self._launch("/commands", command, options, stdin_open=stdin_open)
        return self.command(started["id"])

    async def stream(
        self, command: str | Sequence[str], *, stdin_open: bool = False, **options: Unpack[Options]
    ) -> AsyncCommand:
        """Start a command whose output is to be read whole: it pauses while nobody reads."""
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
        """Run a cell in the sandbox's interpreter, which keeps its variables."""
        given = {"id": id or os.urandom(8).hex(), "timeout": timeout, "max_output": max_output}
        cell = {"code": code} | {name: value for name, value in given.items() if value is not None}
        if on_output:
            started = await self._post("/python/start", cell | {"lossless": True})
            async for chunk in self.command(started["id"]):
                on_output(chunk)
        return record(PythonResult, await self._post("/python", cell))

    def command(self, id: str) -> AsyncCommand:
        """A command that was started earlier, perhaps by another client."""
        return AsyncCommand(self._session, self._path, id)

    async def commands(self) -> list[CommandInfo]:
        """The running commands and the latest finished ones, oldest first."""
        return await self._session.items(CommandInfo, self._path + "/commands")

    async def terminals(self) -> list[CommandInfo]:
        return await self._session.items(CommandInfo, self._path + "/terminals")

    async def info(self) -> SandboxInfo:
        """This is not use: it neither makes the sandbox nor wakes it."""
        return await self._session.get(SandboxInfo, "GET", self._path)

    async def use_policy(self, name: str, *, learning: bool = False) -> SandboxInfo:
        """A looser policy takes an admin. So does `learning`, which asks about allowed hosts."""
        document = {"name": name, "learning": learning}
        return await self._session.get(
            SandboxInfo, "PUT", self._path + "/policy", document=document
        )

    async def wake(self, *, template: str | None = None, project: str | None = None) -> SandboxInfo:
        """Make or wake the sandbox ahead of its use. Only a new one can choose these."""
        query = {"template": template, "project": project}
        return await self._session.get(SandboxInfo, "PUT", self._path, query=query)

    async def sleep(self, *, deep: bool = False) -> SandboxInfo:
        """Freeze the sandbox now, or with `deep` stop it. Any use wakes it."""
        path = self._path + "/sleep"
        return await self._session.get(SandboxInfo, "POST", path, query={"deep": deep})

    async def fork(self, thread: str, *, checkpoint: int | None = None) -> AsyncSandbox:
        """A new thread from this sandbox as it is now, or from one of its checkpoints."""
        new = AsyncSandbox(self._session, thread)
        document = {"thread": thread, "checkpoint": checkpoint}
        await self._session.call("POST", self._path + "/fork", document=document)
        return new

    async def export(self, local: PathLike, *, progress: Progress | None = None) -> None:
        """Save the sandbox, with its checkpoints, as one archive."""
        with disk.writing(os.fspath(local), 0o600) as file:
            async with self._session.stream("POST", self._path + "/export") as pieces:
                await save(self._session, pieces, file.write, progress)

    async def load(
        self, local: PathLike, *, template: str | None = None, progress: Progress | None = None
    ) -> SandboxInfo:
        """Make this thread, which must be new, from an exported archive."""
        with disk.open_regular(os.fspath(local)) as file:
            options = {
                "query": {"template": template},
                "body": counted(disk.chunks(file), progress),
            }
            return await self._session.get(SandboxInfo, "POST", self._path + "/import", **options)

    async def preview(self, port: int, *, seconds: float = 3600) -> Preview:
        """A link that opens this port in a browser, for anyone who has it."""
        document = {"port": port, "seconds": seconds}
        return await self._session.get(Preview, "POST", self._path + "/previews", document=document)

    async def revoke_previews(self, port: int) -> None:
        await self._session.call("DELETE", f"{self._path}/previews/{port:d}")

    async def delete(self, *, with_project: bool = False) -> bool:
        """Remove the sandbox with its files and grants. False if there was none."""
        try:
            await self._session.call("DELETE", self._path, query={"with_project": with_project})
        except NotFound:
            return False
        return True
