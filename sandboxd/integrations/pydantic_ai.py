"""A workspace backend for pydantic-ai. The id in a `WorkspaceRef` is a sandbox's id."""

import asyncio
import errno
import posixpath
import secrets
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress

import anyio
from pydantic_ai import workspaces
from pydantic_ai.workspaces import CommandResult, FileEntry, WorkspaceRef

from sandboxd.client import AsyncClient, AsyncSandbox
from sandboxd.errors import NotFound, SandboxdError, SandboxFailed
from sandboxd.protocol.layout import HOME
from sandboxd.protocol.records import FileInfo

_MAX_OUTPUT = 10 << 20


class SandboxdWorkspace:
    """A sandbox as a pydantic-ai workspace.

    Without `ref`, it makes a sandbox from `template` on first use. That sandbox stays until you
    call `client.sandbox(workspace.ref.id).delete()`.
    """

    def __init__(
        self, client: AsyncClient, ref: WorkspaceRef | None = None, template: str | None = None
    ) -> None:
        self._box = client.sandbox(ref.id if ref else f"pydantic-{secrets.token_hex(8)}")
        self._template, self.ref = template, ref

    @asynccontextmanager
    async def _sandbox(self) -> AsyncIterator[AsyncSandbox]:
        """Give the sandbox. If it is gone or fails, raise pydantic-ai's error for that."""
        try:
            if self.ref:
                await self._box.info()  # Fail if it was deleted. Other calls would make it anew.
            else:
                await self._box.wake(template=self._template)
                self.ref = WorkspaceRef(provider="sandboxd", id=self._box.thread)
            yield self._box
        except (NotFound, SandboxFailed) as error:
            raise workspaces.WorkspaceUnavailableError(str(error)) from error

    async def working_dir(self) -> str:
        async with self._sandbox():
            return HOME

    async def run(
        self,
        command: str | Sequence[str],
        *,
        shell: bool = False,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> CommandResult:
        if shell != isinstance(command, str):
            raise TypeError("Give a string with shell=True, or else a list.")
        id = secrets.token_hex(8)
        async with self._sandbox() as box:
            try:
                result = await box.exec(
                    command, id=id, env=env, timeout=timeout, max_output=_MAX_OUTPUT
                )
            except asyncio.CancelledError:
                with suppress(SandboxdError), anyio.CancelScope(shield=True):
                    await box.command(id).kill()
                raise
        output = {"stdout": result.stdout, "stderr": result.stderr}
        if result.timed_out:
            why = f"The command ran for more than {timeout} s."
            raise workspaces.WorkspaceTimeoutError(why, **output)
        if result.truncated:
            why = "The output was too long."
            raise workspaces.WorkspaceOutputLimitError(why, limit=_MAX_OUTPUT, **output)
        return CommandResult(exit_code=result.exit_code, **output)

    async def read_bytes(self, path: str) -> bytes:
        async with self._sandbox() as box:
            return await box.files.read(path)

    async def write_bytes(self, path: str, data: bytes) -> None:
        async with self._sandbox() as box:
            await box.files.write(path, data)

    async def stat(self, path: str) -> FileEntry:
        async with self._sandbox() as box:
            return _entry(path, await box.files.stat(path))

    async def list_dir(self, path: str) -> Sequence[FileEntry]:
        entries = []
        async with self._sandbox() as box:
            for info in await box.files.list(path):
                child = posixpath.join(path, info.name)
                if info.kind == "symlink":
                    with suppress(OSError):  # The link is broken.
                        info = await box.files.stat(child)
                entries.append(_entry(child, info))
        return entries

    async def make_dir(self, path: str) -> None:
        async with self._sandbox() as box:
            await box.files.mkdir(path)

    async def remove(self, path: str) -> None:
        async with self._sandbox() as box:
            try:
                await box.files.remove(path, recursive=True)
            except OSError as error:
                if error.errno == errno.EBUSY:
                    raise ValueError(error.strerror) from error
                raise

    async def realpath(self, path: str) -> str:
        code = "import os, sys; print(end=os.path.realpath(sys.argv[1]))"
        return (await self.run(["python3", "-ISc", code, path])).stdout

    async def exists(self, path: str) -> bool:
        async with self._sandbox() as box:
            return await box.files.exists(path)


def _entry(path: str, info: FileInfo) -> FileEntry:
    size = info.size if info.kind == "file" else None
    is_dir = info.kind == "directory"
    return FileEntry(name=posixpath.basename(path), path=path, is_dir=is_dir, size=size)
