"""Python cells. A cell is a command that runs in the sandbox's one interpreter."""

from pydantic import BaseModel, Field

from sandboxd.protocol.records import CommandInfo, Output, PythonError, PythonResult
from sandboxd.sandboxes.lifecycle.sandbox import Sandbox
from sandboxd.sandboxes.link.call import GuestCall, parse

from .commands import Lossless, RunOptions, Text, collect


class Cell(RunOptions):
    code: Text = Field(examples=["x = 6 * 7; x"])


class StartCell(Cell):
    lossless: Lossless = False


class _Display(BaseModel):
    outputs: list[Output] = Field(default_factory=list, max_length=200)
    dropped: int = 0
    error: PythonError | None = None


async def start(sandbox: Sandbox, token: str, cell: StartCell) -> CommandInfo:
    return await sandbox.ask(CommandInfo, "start_cell", None, **cell.arguments(token))


async def run(sandbox: Sandbox, token: str, cell: Cell) -> PythonResult:
    arguments = {"caller": token, **cell.arguments(token)}
    async with sandbox.use() as link, link.call("run_cell", None, **arguments) as call:
        return await _collect(call)


async def result(sandbox: Sandbox, token: str, id: str) -> PythonResult:
    async with sandbox.use() as link, link.call("result", id=id, caller=token) as call:
        return await _collect(call)


async def _collect(call: GuestCall) -> PythonResult:
    result, shown = await collect(call)
    display = parse(_Display, shown or b"{}")
    error = display.error
    if result.timed_out:
        traceback = error.traceback if error else ""
        error = PythonError("TimeoutError", "The cell ran past its timeout.", traceback)
    elif result.exit_code and not error:
        error = PythonError("InterpreterError", " ".join(result.notices), "")
    if display.dropped:
        result.notices.append(f"{display.dropped} outputs were too many or too large to keep.")
    last_value = next((output for output in display.outputs if output.is_result), None)
    text = last_value.text if last_value else None
    return PythonResult(**vars(result), text=text, outputs=display.outputs, error=error)
