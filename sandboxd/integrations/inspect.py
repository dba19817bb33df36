"""A sandbox provider for Inspect: `sandbox="sandboxd"`, or `("sandboxd", TEMPLATE)`."""

import errno
import os
import secrets
from typing import Any, Literal, overload

from inspect_ai.util import ExecResult, OutputLimitExceededError, SandboxEnvironment, sandboxenv
from inspect_ai.util import SandboxEnvironmentLimits as Limits

from sandboxd.client import AsyncClient
from sandboxd.protocol.records import Result

_MAX_OUTPUT = 64 << 20  # The most that the daemon keeps.
_SCRIPT = "import os, sys\npath = sys.argv[1]\ntry: {}\nexcept OSError as e: sys.exit(e.errno)"


@sandboxenv(name="sandboxd")
class Sandboxd(SandboxEnvironment):
    """The sandbox of one sample. It is made for the sample, and deleted afterwards."""

    def __init__(self, client: AsyncClient, thread: str) -> None:
        super().__init__()
        self.client, self.box = client, client.sandbox(thread)

    @classmethod
    async def sample_init(
        cls, task_name: str, config: Any, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        made = cls(AsyncClient(), f"inspect-{secrets.token_hex(8)}")
        await made.box.wake(template=config)
        return {"default": made}

    @classmethod
    async def sample_cleanup(
        cls,
        task_name: str,
        config: Any,
        environments: dict[str, SandboxEnvironment],
        interrupted: bool,
    ) -> None:
        for environment in environments.values():
            ours = environment.as_type(Sandboxd)
            await ours.box.delete()
            await ours.client.close()

    async def _run(self, command: list[str], user: str | None, **options: Any) -> Result:
        """Run a command as any user. The daemon knows only two, so root switches to the others."""
        if user not in (None, "user", "root"):
            command = ["runuser", "-u", str(user), "--", *command]
        starts_as: Literal["user", "root"] = "user" if user in (None, "user") else "root"
        return await self.box.exec(command, user=starts_as, **options)

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> ExecResult[str]:
        most = min(max(Limits.MAX_EXEC_OUTPUT_SIZE, 1024), _MAX_OUTPUT)
        result = await self._run(
            cmd, user, stdin=input, cwd=cwd, env=env, timeout=timeout, max_output=most
        )
        if result.timed_out:
            raise TimeoutError(f"The command ran for more than {timeout} s.")
        if result.truncated:
            raise OutputLimitExceededError(Limits.MAX_EXEC_OUTPUT_SIZE_STR, result.stdout)
        if result.exit_code == 126 and result.stderr == f"{cmd[0]}: Permission denied\n":
            raise PermissionError(errno.EACCES, "Permission denied", cmd[0])
        return ExecResult(not result.exit_code, result.exit_code, result.stdout, result.stderr)

    async def _run_python_as(
        self, user: str, file: str, code: str, stdin: bytes | None = None
    ) -> bytes:
        """Run a line of Python as this user, with `file` in `path`, and return its stdout.

        This is how another user reads or writes a file, because the client's file calls have the
        default user's permissions.
        """
        command = ["python3", "-Ic", _SCRIPT.format(code), file]
        result = await self._run(command, user, stdin=stdin, max_output=_MAX_OUTPUT)
        if result.truncated:
            raise OutputLimitExceededError(f"{_MAX_OUTPUT >> 20} MiB", None)
        if result.exit_code:
            raise OSError(result.exit_code, result.stderr or os.strerror(result.exit_code), file)
        return result.stdout_bytes

    async def write_file(
        self, file: str, contents: str | bytes, *, user: str | None = None
    ) -> None:
        data = contents.encode() if isinstance(contents, str) else contents
        if user:
            code = "os.makedirs(os.path.dirname(path) or '.', exist_ok=True)"
            code += "; open(path, 'wb', 0).write(sys.stdin.buffer.read())"
            await self._run_python_as(user, file, code, data)
        else:
            await self.box.files.write(file, data)

    @overload
    async def read_file(
        self, file: str, text: Literal[True] = True, *, user: str | None = None
    ) -> str: ...
    @overload
    async def read_file(
        self, file: str, text: Literal[False], *, user: str | None = None
    ) -> bytes: ...
    async def read_file(
        self, file: str, text: bool = True, *, user: str | None = None
    ) -> str | bytes:
        most = Limits.MAX_READ_FILE_SIZE
        if user:
            code = f"sys.stdout.buffer.write(open(path, 'rb').read({most + 1}))"
            content = await self._run_python_as(user, file, code)
        else:
            content = await self.box.files.read(file, length=most + 1)
        if len(content) > most:
            raise OutputLimitExceededError(Limits.MAX_READ_FILE_SIZE_STR, None)
        return content.decode() if text else content
