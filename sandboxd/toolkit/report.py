"""What a model is told of a command or a Python cell."""

import asyncio
import base64
import re
from dataclasses import dataclass, field

from sandboxd.protocol.records import Blocked, Output, PythonResult, Result

from . import images
from .images import Prepared
from .text import as_last_drawn

MAX_IMAGES = 10
_TOO_MANY = f"[Only the first {MAX_IMAGES} images are shown.]"
_BROKEN = "[An image cannot be shown: it is broken, too large, or not PNG, JPEG, GIF or WebP.]"
_IMAGE_KINDS = ("image/png", "image/jpeg", "image/gif", "image/webp")
_TEXT_KINDS = ("text/markdown", "text/latex", "application/json", "text/html")
_PLACEHOLDER = re.compile(r"<[\w.]+( object)?( at 0x\w+)?>|[\w.]+\(\.\.\.\)")
_QUICK_TO_DRAW = 10_000


@dataclass
class Report:
    """The result of a tool call, for a model."""

    text: str
    error: bool = False
    images: list[Prepared] = field(default_factory=list)
    running: bool = False
    """Whether the command is still running."""
    network: list[Blocked] = field(default_factory=list)
    """The hosts that the command was kept from reaching."""


async def prepared(contents: list[str]) -> tuple[list[Prepared], list[str]]:
    """Return those of the base64 images that a model can be shown, and notes on the others."""

    def prepare(content: str) -> Prepared | None:
        try:
            return images.prepare(base64.b64decode(content))
        except ValueError:
            return None

    made = [await asyncio.to_thread(prepare, content) for content in contents[:MAX_IMAGES]]
    notes = [_BROKEN for image in made if not image]
    if len(contents) > MAX_IMAGES:
        notes.append(_TOO_MANY)
    return [image for image in made if image], notes


async def drawn(output: str) -> str:
    """Return `as_last_drawn(output)`, without holding up the event loop for a long output."""
    if len(output) < _QUICK_TO_DRAW:
        return as_last_drawn(output)
    return await asyncio.to_thread(as_last_drawn, output)


def _in_words(output: Output) -> str:
    """Return the text of something that a cell displayed or, if it has none, say what it was."""
    if output.text is not None and not _PLACEHOLDER.fullmatch(output.text):
        return output.text
    for kind in _TEXT_KINDS:
        if kind in output.data and "<script" not in output.data[kind]:
            return output.data[kind]
    if not (kinds := [kind for kind in output.data if kind != "text/plain"]):
        return output.text or ""
    return (
        f"[The cell displayed {', '.join(kinds)}, which you cannot be shown. To see a chart, draw"
        " it with matplotlib. To keep it, write it to a file.]"
    )


async def report_of(result: Result) -> Report:
    """Return the report of a command or a cell that has ended."""
    lines: list[str] = []
    pictures: list[str] = []
    raised = ""
    if isinstance(result, PythonResult):
        for output in result.outputs:
            if kind := next((kind for kind in _IMAGE_KINDS if kind in output.data), None):
                pictures.append(output.data[kind])
            else:
                lines.append(_in_words(output))
        raised = str(result.error) if result.error and result.error.traceback else ""
    shown, notes = await prepared(pictures)
    if result.stdout and len(lines) > 1:
        lines.insert(0, "[Between those lines of output, it displayed these, in this order:]")
    lines += [*notes, raised]
    if shown and not any(lines):
        lines.append("[The cell displayed what follows.]")
    if result.timed_out:
        lines.append("[It timed out.]")
    elif result.exit_code and not raised:
        lines.append(f"[Exit code {result.exit_code}.]")
    size = result.stdout_size + result.stderr_size
    opening = f"[It printed {size:,} bytes in all.]" if result.truncated else None
    stdout, stderr = await drawn(result.stdout), await drawn(result.stderr)
    text = result.report_lines(opening, stdout, stderr, *lines)
    return Report(text, bool(result.exit_code), shown, network=result.network)
