"""An MCP server for one thread's sandbox. The model gets no tool that grants a domain."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, suppress
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import anyio
from mcp import types
from mcp.server.mcpserver import Context, Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError

from ..client import AsyncSandbox
from ..errors import NotFound, SandboxdError
from ..records import PythonResult, Question, Result, unfinished

P = ParamSpec("P")
T = TypeVar("T")
Call = Context[Any, Any]
Answer = types.CallToolResult | types.InputRequiredResult

_MAX_OUTPUT = 30_000
_MAX_IMAGE = 3 << 20
_MAX_LISTED = 1000
_LOOK_SECONDS = 0.2
_FIRST_WITHOUT_SERVER_REQUESTS = "2026-07-28"
_NO_FIELDS: dict[str, Any] = {"type": "object", "properties": {}}
_IMAGES = {"png": "png", "jpg": "jpeg", "jpeg": "jpeg", "gif": "gif", "webp": "webp"}


def _explained(tool: Callable[P, Awaitable[T]]) -> Callable[P, Awaitable[T]]:
    """The library keeps the text of any other error from the model."""

    @wraps(tool)
    async def wrapper(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return await tool(*args, **kwargs)
        except (SandboxdError, OSError) as error:
            raise ToolError(str(error)) from None

    return wrapper


def _wording(question: Question) -> str:
    target = f"{question.host}:{question.port}"
    return (
        f"Let the sandbox reach {target}? {question.warning or ''}\nIt runs: {question.command!r}"
    )


async def _settle(box: AsyncSandbox, id: str, reply: object) -> None:
    """If the person dismisses it, the question stays for the console."""
    if isinstance(reply, types.ElicitResult) and reply.action != "cancel":
        with suppress(NotFound):
            await box.network.answer(id, reply.action == "accept")


async def _run(call: Call, box: AsyncSandbox, start: Callable[[str], Awaitable[Result]]) -> Answer:
    """`start` takes the command's id. A call that comes back with answers attaches to it."""
    id, *asked = (call.request_state or secrets.token_hex(8)).split()
    for question_id, reply in (call.input_responses or {}).items():
        if question_id in asked:
            await _settle(box, question_id, reply)
    can_ask = call.client_capabilities and call.client_capabilities.elicitation
    work = asyncio.ensure_future(start(id))
    try:
        while can_ask:
            await asyncio.wait([work], timeout=_LOOK_SECONDS)
            blocked = []
            with suppress(NotFound):  # It has not started yet.
                blocked = (work.result() if work.done() else await box.command(id).info()).network
            wanted = {(entry.host, entry.port) for entry in blocked}
            pending = await box.network.pending() if wanted else []
            for new in [q for q in pending if (q.host, q.port) in wanted and q.id not in asked]:
                asked.append(new.id)
                if str(call.protocol_version) >= _FIRST_WITHOUT_SERVER_REQUESTS:
                    form = types.ElicitRequestFormParams(
                        message=_wording(new), requested_schema=_NO_FIELDS
                    )
                    requests: dict[str, Any] = {new.id: types.ElicitRequest(params=form)}
                    return types.InputRequiredResult(
                        input_requests=requests, request_state=" ".join([id, *asked])
                    )
                await _settle(
                    box,
                    new.id,
                    await call.session.elicit_form(_wording(new), _NO_FIELDS, call.request_id),
                )
            if work.done():
                break
        return _shown(await work)
    except asyncio.CancelledError:
        with suppress(SandboxdError), anyio.CancelScope(shield=True):
            await box.command(id).signal("INT")
        raise
    finally:
        work.cancel()


def _shown(result: Result) -> types.CallToolResult:
    more, images = [f"[Exit code {result.exit_code}.]"] * bool(result.exit_code), []
    if isinstance(result, PythonResult):
        shown = "\n".join(output.text or "" for output in result.outputs if not output.png)
        more = [shown[:_MAX_OUTPUT], str(result.error or "")]
        if len(shown) > _MAX_OUTPUT:
            more.insert(1, f"[... {len(shown) - _MAX_OUTPUT:,} characters cut ...]")
        images = [output.png for output in result.outputs if output.png]
    text = result.report(*more, *["[It timed out.]"] * result.timed_out)
    content: list[Any] = [types.TextContent(text=text)]
    content += [Image(data=png, format="png").to_image_content() for png in images]
    return types.CallToolResult(content=content, is_error=bool(result.exit_code))


def make_server(
    sandbox: Callable[[Call], AbstractAsyncContextManager[AsyncSandbox]],
) -> MCPServer[Any]:
    """`sandbox` finds the one that a call is for."""
    server: MCPServer[Any] = MCPServer(
        "sandboxd",
        instructions="A Linux sandbox whose files last. A person must allow each new domain;"
        " once they have, retry.",
        log_level="WARNING",
    )

    @server.tool()
    @_explained
    async def run_command(call: Call, command: str, timeout_seconds: float = 600) -> Answer:
        """Run a bash command, from /home/user. Start servers with `&`."""
        async with sandbox(call) as box:
            return await _run(
                call,
                box,
                lambda id: box.exec(
                    command, id=id, timeout=timeout_seconds, max_output=_MAX_OUTPUT
                ),
            )

    @server.tool()
    @_explained
    async def run_python(call: Call, code: str, timeout_seconds: float = 600) -> Answer:
        """Run Python in an interpreter that keeps its variables. Plots come back as images."""
        async with sandbox(call) as box:
            return await _run(
                call,
                box,
                lambda id: box.run_python(
                    code, id=id, timeout=timeout_seconds, max_output=_MAX_OUTPUT
                ),
            )

    @server.tool(structured_output=False, annotations=types.ToolAnnotations(read_only_hint=True))
    @_explained
    async def read_file(call: Call, path: str, offset: int = 0) -> str | Image:
        """Read a text file from a byte offset, or look at an image."""
        kind = _IMAGES.get(path.rpartition(".")[2].lower())
        most = _MAX_IMAGE if kind else _MAX_OUTPUT
        async with sandbox(call) as box:
            content = await box.files.read(path, offset=offset, length=most + 1)
        if kind and len(content) > most:
            raise ToolError(f"The image is larger than {most >> 20} MiB. Scale it down first.")
        if kind:
            return Image(data=content, format=kind)
        end = most - len(unfinished(content[:most])) if len(content) > most else most
        return content[:end].decode(errors="replace") + f"\n[More from offset {offset + end}.]" * (
            len(content) > most
        )

    @server.tool(structured_output=False)
    @_explained
    async def write_file(call: Call, path: str, content: str) -> str:
        """Write a text file, replacing any that is there."""
        async with sandbox(call) as box:
            await box.files.write(path, content)
        return "Written."

    @server.tool(structured_output=False, annotations=types.ToolAnnotations(read_only_hint=True))
    @_explained
    async def list_files(call: Call, path: str = ".") -> str:
        """List a directory."""
        async with sandbox(call) as box:
            files = await box.files.list(path, limit=_MAX_LISTED + 1)
        lines = [
            f"{file.name}/" if file.kind == "directory" else f"{file.name} {file.size}"
            for file in files[:_MAX_LISTED]
        ]
        whole = len(files) <= _MAX_LISTED
        end = f"[{len(files)} in all.]" if whole else "[There are more. Use a command.]"
        return "\n".join([*lines, end])

    return server
