"""An MCP server for one thread's sandbox. The model gets no tool that grants a domain."""

import asyncio
import secrets
import time
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, suppress
from functools import partial, wraps
from typing import Annotated, Any, ParamSpec, TypeVar

import anyio
from mcp import types
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from pydantic import Field

from sandboxd.client import AsyncSandbox
from sandboxd.errors import NotFound, SandboxdError
from sandboxd.protocol.records import Question, unfinished
from sandboxd.toolkit import files
from sandboxd.toolkit.commands import COMMAND_HELP, Commands, Patience
from sandboxd.toolkit.images import Prepared
from sandboxd.toolkit.report import Report
from sandboxd.toolkit.text import both_ends

P = ParamSpec("P")
T = TypeVar("T")
Call = Context[Any, Any]
Answer = types.CallToolResult | types.InputRequiredResult
Timeout = Annotated[float | None, Field(gt=0, description="Kill it after this long.")]
Wait = Annotated[
    float, Field(ge=0, le=600, description="After this long you get its id, and it runs on.")
]

_WAIT = 30  # Common clients give up on a call after 60 s.
_MAX_OUTPUT = 30_000
_MAX_LISTED = 1000
_LOOK_SECONDS = 0.2
_FIRST_WITHOUT_SERVER_REQUESTS = "2026-07-28"
_NO_FIELDS: dict[str, Any] = {"type": "object", "properties": {}}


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


class _Ask(Exception):
    """The call must return with this question. The client calls again with the answer."""

    def __init__(self, result: types.InputRequiredResult) -> None:
        self.result = result


async def _put_questions(call: Call, box: AsyncSandbox, id: str, asked: list[str]) -> None:
    """Ask the person about each new domain that the command has tried to reach."""
    if not (call.client_capabilities and call.client_capabilities.elicitation):
        return
    try:
        wanted = {(entry.host, entry.port) for entry in (await box.command(id).info()).network}
    except NotFound:  # It has not started yet.
        return
    for question in await box.network.pending() if wanted else []:
        if (question.host, question.port) not in wanted or question.id in asked:
            continue
        asked.append(question.id)
        if str(call.protocol_version) >= _FIRST_WITHOUT_SERVER_REQUESTS:
            form = types.ElicitRequestFormParams(
                message=_wording(question), requested_schema=_NO_FIELDS
            )
            requests: dict[str, Any] = {question.id: types.ElicitRequest(params=form)}
            state = " ".join([id, *asked])
            raise _Ask(types.InputRequiredResult(input_requests=requests, request_state=state))
        reply = await call.session.elicit_form(_wording(question), _NO_FIELDS, call.request_id)
        await _settle(box, question.id, reply)


async def _attend(
    call: Call,
    box: AsyncSandbox,
    seconds: float,
    work: Callable[[str, Patience], Awaitable[Report]],
    id: str | None = None,
) -> Answer:
    """Do `work` on the command `id`, or on a new one, and meanwhile put its questions."""
    is_new = id is None
    id, *asked = call.request_state.split() if call.request_state else [id or secrets.token_hex(4)]
    for question_id, reply in (call.input_responses or {}).items():
        if question_id in asked:
            await _settle(box, question_id, reply)

    asking: asyncio.Task[None] | None = None

    async def patience() -> None:
        nonlocal asking
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            await asyncio.sleep(_LOOK_SECONDS)
            asking = asyncio.create_task(_put_questions(call, box, id, asked), name="ask")
            await asyncio.shield(asking)  # A person may answer after the command has given up.

    try:
        report = await work(id, patience)
        if asking:
            await asking
        if report.network and not report.running:
            await _put_questions(call, box, id, asked)
    except _Ask as ask:
        return ask.result
    except asyncio.CancelledError:
        if is_new:  # Nobody has been told its id.
            with suppress(SandboxdError), anyio.CancelScope(shield=True):
                await box.command(id).signal("INT")
        raise
    finally:
        if asking:
            asking.cancel()
    return _shown(report)


def _shown(report: Report) -> types.CallToolResult:
    text = types.TextContent(text=both_ends(report.text, _MAX_OUTPUT))
    return types.CallToolResult(content=[text, *map(_image, report.images)], is_error=report.error)


def _image(image: Prepared) -> types.ImageContent:
    return types.ImageContent(data=image["base64"], mime_type=image["type"])


class _Server(MCPServer[Any]):
    async def call_tool(
        self, name: str, arguments: dict[str, Any], context: Call | None = None
    ) -> Any:
        """The library would ignore an unknown argument, such as a misspelt timeout."""
        for tool in await self.list_tools():
            known = tool.input_schema["properties"]
            if tool.name == name and (unknown := sorted(arguments.keys() - known.keys())):
                raise ToolError(
                    f"{name} has no argument {unknown[0]!r}. It has: {', '.join(known)}."
                )
        return await super().call_tool(name, arguments, context)


def make_server(
    sandbox: Callable[[Call], AbstractAsyncContextManager[AsyncSandbox]],
) -> MCPServer[Any]:
    """`sandbox` finds the one that a call is for."""
    server = _Server(
        "sandboxd",
        instructions="A Linux sandbox whose files last. A person must allow each new domain;"
        " once they have, retry.",
        log_level="WARNING",
    )

    commands = Commands(max_output=4 * _MAX_OUTPUT)  # Colours and redrawn bars shrink later.

    @server.tool(description=COMMAND_HELP)
    @_explained
    async def run_command(
        call: Call, command: str, timeout_seconds: Timeout = None, wait_seconds: Wait = _WAIT
    ) -> Answer:
        async with sandbox(call) as box:

            def run(id: str, patience: Patience) -> Awaitable[Report]:
                return commands.run(box, id, command, timeout_seconds, patience)

            return await _attend(call, box, wait_seconds, run)

    @server.tool()
    @_explained
    async def run_python(
        call: Call, code: str, timeout_seconds: Timeout = None, wait_seconds: Wait = _WAIT
    ) -> Answer:
        """Run Python in an interpreter that keeps its variables. Plots come back as images."""
        async with sandbox(call) as box:

            def run(id: str, patience: Patience) -> Awaitable[Report]:
                return commands.run_cell(box, id, code, timeout_seconds, patience)

            return await _attend(call, box, wait_seconds, run)

    @server.tool(annotations=types.ToolAnnotations(read_only_hint=True))
    @_explained
    async def wait_for_command(call: Call, id: str, wait_seconds: Wait = _WAIT) -> Answer:
        """Wait for a command or a cell that is still running, and get its new output."""
        async with sandbox(call) as box:
            return await _attend(call, box, wait_seconds, partial(commands.wait, box), id)

    @server.tool()
    @_explained
    async def stop_command(call: Call, id: str) -> types.CallToolResult:
        """End a command or a cell that is still running, and all that it started."""
        async with sandbox(call) as box:
            return _shown(await commands.stop(box, id))

    @server.tool(structured_output=False, annotations=types.ToolAnnotations(read_only_hint=True))
    @_explained
    async def read_file(
        call: Call, path: str, offset: Annotated[int, Field(ge=0)] = 0
    ) -> str | types.ImageContent:
        """Read a text file from a byte offset, or look at an image."""
        async with sandbox(call) as box:
            found = await files.read(box, path)
            if not isinstance(found, files.Text):
                return _image(found)
            if found.whole:
                content = found.text.encode()[offset : offset + _MAX_OUTPUT + 1]
            elif found.encoding.startswith("utf-8"):
                content = await box.files.read(found.path, offset=offset, length=_MAX_OUTPUT + 1)
            else:
                raise files.too_large(path, files.MAX_TEXT)
        if len(content) <= _MAX_OUTPUT:
            return content.decode(errors="replace")
        end = _MAX_OUTPUT - len(unfinished(content[:_MAX_OUTPUT]))
        return f"{content[:end].decode(errors='replace')}\n[More from offset {offset + end}.]"

    @server.tool(structured_output=False)
    @_explained
    async def write_file(call: Call, path: str, content: str) -> str:
        """Write a text file, replacing any that is there."""
        async with sandbox(call) as box:
            await box.files.write(await files.resolved(box, path), content)
        return "Written."

    @server.tool(structured_output=False, annotations=types.ToolAnnotations(read_only_hint=True))
    @_explained
    async def list_files(call: Call, path: str = ".") -> str:
        """List a directory."""
        async with sandbox(call) as box:
            found = await box.files.list(await files.resolved(box, path), limit=_MAX_LISTED + 1)
        lines = [
            f"{file.name}/" if file.kind == "directory" else f"{file.name} {file.size}"
            for file in found[:_MAX_LISTED]
        ]
        whole = len(found) <= _MAX_LISTED
        end = f"[{len(found)} in all.]" if whole else "[There are more. Use a command.]"
        return "\n".join([*lines, end])

    return server
