"""An MCP server for one sandbox. The model gets no tool that grants a domain."""

import asyncio
import secrets
import time
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, suppress
from functools import partial
from typing import Annotated, Any

import anyio
from mcp import types
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from pydantic import Field

from sandboxd.client import AsyncSandbox
from sandboxd.errors import NotFound, SandboxdError
from sandboxd.protocol.records import Question, unfinished
from sandboxd.toolkit import files
from sandboxd.toolkit.commands import COMMAND_HELP, Commands
from sandboxd.toolkit.images import Prepared
from sandboxd.toolkit.report import Report
from sandboxd.toolkit.text import both_ends

Call = Context[Any, Any]
Answer = types.CallToolResult | types.InputRequiredResult
Timeout = Annotated[float | None, Field(gt=0, description="Kill it after this long.")]
Wait = Annotated[
    float, Field(ge=0, le=600, description="After this long you get its id, and it runs on.")
]

_WAIT_SECONDS = 30  # Common clients give up on a call after 60 s.
_MAX_OUTPUT = 30_000
_MAX_LISTED = 1000
_POLL_SECONDS = 0.2
_NO_SERVER_REQUESTS_SINCE = "2026-07-28"
"""From this version of MCP on, a server returns its question instead of sending a request."""
_NO_FIELDS: dict[str, Any] = {"type": "object", "properties": {}}


def _question_text(question: Question) -> str:
    target = f"{question.host}:{question.port}"
    warning = question.warning or ""
    return f"Let the sandbox reach {target}? {warning}\nIt runs: {question.command!r}"


async def _pass_on_answer(box: AsyncSandbox, id: str, reply: object) -> None:
    """Answer the question `id` as the person did. A dismissed one stays for the console."""
    if isinstance(reply, types.ElicitResult) and reply.action != "cancel":
        with suppress(NotFound):
            await box.network.answer(id, reply.action == "accept")


class _InputRequired(Exception):
    """Ends a tool call with a question. The client then calls again, with the answer."""

    def __init__(self, result: types.InputRequiredResult) -> None:
        self.result = result


async def _ask_about_hosts(call: Call, box: AsyncSandbox, id: str, asked: list[str]) -> None:
    """Ask the person about each new host that the command `id` has tried to reach.

    `asked` has the ids of the questions that have been asked already, and this adds to it.
    """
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
        text = _question_text(question)
        if str(call.protocol_version) >= _NO_SERVER_REQUESTS_SINCE:
            form = types.ElicitRequestFormParams(message=text, requested_schema=_NO_FIELDS)
            requests: dict[str, Any] = {question.id: types.ElicitRequest(params=form)}
            state = " ".join([id, *asked])
            result = types.InputRequiredResult(input_requests=requests, request_state=state)
            raise _InputRequired(result)
        reply = await call.session.elicit_form(text, _NO_FIELDS, call.request_id)
        await _pass_on_answer(box, question.id, reply)


async def _run_and_ask(
    call: Call,
    box: AsyncSandbox,
    seconds: float,
    work: Callable[..., Awaitable[Report]],
    id: str | None = None,
) -> Answer:
    """Run or wait for a command for up to `seconds`, and meanwhile ask about its new hosts.

    `work` is a method of `Commands`, to be called with the sandbox, the command's id and
    `patience`. Without `id`, the command is a new one. A call that is repeated with an answer has
    the command's id and the questions asked so far in its `request_state`.
    """
    is_new = id is None
    id, *asked = call.request_state.split() if call.request_state else [id or secrets.token_hex(4)]
    for question_id, reply in (call.input_responses or {}).items():
        if question_id in asked:
            await _pass_on_answer(box, question_id, reply)

    asking: asyncio.Task[None] | None = None

    async def patience() -> None:
        nonlocal asking
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            await asyncio.sleep(_POLL_SECONDS)
            asking = asyncio.create_task(_ask_about_hosts(call, box, id, asked), name="ask")
            await asyncio.shield(asking)  # A person may answer after the command has given up.

    try:
        report = await work(box, id, patience=patience)
        if asking:
            await asking
        if report.network and not report.running:
            await _ask_about_hosts(call, box, id, asked)
    except _InputRequired as required:
        return required.result
    except asyncio.CancelledError:
        if is_new:  # Nobody has been told its id, so nobody could stop it later.
            with suppress(SandboxdError), anyio.CancelScope(shield=True):
                await box.command(id).signal("INT")
        raise
    finally:
        if asking:
            asking.cancel()
    return _as_tool_result(report)


def _as_tool_result(report: Report) -> types.CallToolResult:
    text = types.TextContent(text=both_ends(report.text, _MAX_OUTPUT))
    return types.CallToolResult(content=[text, *map(_image, report.images)], is_error=report.error)


def _image(image: Prepared) -> types.ImageContent:
    return types.ImageContent(data=image["base64"], mime_type=image["type"])


class _Server(MCPServer[Any]):
    """An MCP server that tells the model more about its mistakes than the library does."""

    async def call_tool(
        self, name: str, arguments: dict[str, Any], context: Call | None = None
    ) -> Any:
        """Call a tool, but refuse unknown arguments, and show sandboxd's and files' errors.

        The library would ignore an unknown argument, such as a misspelt timeout, and would hide the
        text of any error that is not its own.
        """
        for tool in await self.list_tools():
            known = tool.input_schema["properties"]
            if tool.name == name and (unknown := sorted(arguments.keys() - known.keys())):
                raise ToolError(
                    f"{name} has no argument {unknown[0]!r}. It has: {', '.join(known)}."
                )
        try:
            return await super().call_tool(name, arguments, context)
        except ToolError as error:
            if isinstance(error.__cause__, SandboxdError | OSError):
                raise ToolError(f"Error executing tool {name}: {error.__cause__}") from None
            raise


def make_server(
    sandbox: Callable[[Call], AbstractAsyncContextManager[AsyncSandbox]],
) -> MCPServer[Any]:
    """Return the MCP server. `sandbox` gives the sandbox that a tool call is for."""
    server = _Server(
        "sandboxd",
        instructions="A Linux sandbox whose files last. A person must allow each new domain;"
        " once they have, retry.",
        log_level="WARNING",
    )

    commands = Commands(max_output=4 * _MAX_OUTPUT)  # Output shrinks as its colours are removed.

    @server.tool(description=COMMAND_HELP)
    async def run_command(
        call: Call,
        command: str,
        timeout_seconds: Timeout = None,
        wait_seconds: Wait = _WAIT_SECONDS,
    ) -> Answer:
        run = partial(commands.run, command=command, timeout=timeout_seconds)
        async with sandbox(call) as box:
            return await _run_and_ask(call, box, wait_seconds, run)

    @server.tool()
    async def run_python(
        call: Call, code: str, timeout_seconds: Timeout = None, wait_seconds: Wait = _WAIT_SECONDS
    ) -> Answer:
        """Run Python in an interpreter that keeps its variables. Plots come back as images."""
        run = partial(commands.run_cell, code=code, timeout=timeout_seconds)
        async with sandbox(call) as box:
            return await _run_and_ask(call, box, wait_seconds, run)

    @server.tool(annotations=types.ToolAnnotations(read_only_hint=True))
    async def wait_for_command(call: Call, id: str, wait_seconds: Wait = _WAIT_SECONDS) -> Answer:
        """Wait for a command or a cell that is still running, and get its new output."""
        async with sandbox(call) as box:
            return await _run_and_ask(call, box, wait_seconds, commands.wait, id)

    @server.tool()
    async def stop_command(call: Call, id: str) -> types.CallToolResult:
        """End a command or a cell that is still running, and all that it started."""
        async with sandbox(call) as box:
            return _as_tool_result(await commands.stop(box, id))

    @server.tool(structured_output=False, annotations=types.ToolAnnotations(read_only_hint=True))
    async def read_file(
        call: Call, path: str, offset: Annotated[int, Field(ge=0)] = 0
    ) -> str | types.ImageContent:
        """Read a text file from a byte offset, or look at an image."""
        async with sandbox(call) as box:
            found = await files.read(box, path)
            if not isinstance(found, files.TextFile):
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
    async def write_file(call: Call, path: str, content: str) -> str:
        """Write a text file, replacing any that is there."""
        async with sandbox(call) as box:
            await box.files.write(await files.resolved(box, path), content)
        return "Written."

    @server.tool(structured_output=False, annotations=types.ToolAnnotations(read_only_hint=True))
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
