"""Tools that read and change working files.

The docstrings of tools are sent to the model. A docstring on a class of arguments would be too.
"""

import io
import os
import re

from pydantic import Field
from pydantic.json_schema import SkipJsonSchema

from sandboxd.toolkit import files

from . import Arguments, Outcome, ToolUse, tool


class ReadFile(Arguments):
    path: str
    first_line: int = Field(default=1, ge=0, description="Leave it out to read from the start.")
    lines: SkipJsonSchema[int] = Field(default=500, ge=1)


class WriteFile(Arguments):
    path: str
    content: str


class EditFile(Arguments):
    path: str
    old: str = Field(min_length=1, description="Exact text that occurs once in the file.")
    new: str = Field(description="The text to put in its place.")


def _whole_text(found: files.TextFile) -> str:
    """Return the file's text, or raise if the file was too large to be read whole."""
    if not found.whole:
        raise files.too_large(found.path, files.MAX_TEXT)
    return found.text


@tool()
async def read_file(use: ToolUse, given: ReadFile) -> Outcome:
    """Read a text file, or look at an image."""
    found = await files.read(use.thread.box, given.path)
    if not isinstance(found, files.TextFile):
        return Outcome(f"[{given.path}]", images=[found])
    lines = io.StringIO(_whole_text(found), newline="").readlines()
    start = max(0, given.first_line - 1)
    end = start + given.lines
    if start >= len(lines):
        return Outcome(f"[The file has only {len(lines)} lines.]" if lines else "[It is empty.]")
    more = f"[{len(lines) - end} more lines.]" if len(lines) > end else ""
    return Outcome("".join(lines[start:end]) + more)


@tool(writes=True)
async def write_file(use: ToolUse, given: WriteFile) -> Outcome:
    """Create a text file with this content, or replace the whole content of one."""
    box = use.thread.box
    await box.files.write(await files.resolved(box, given.path), given.content)
    return Outcome("Written.")


@tool(repeatable=False, writes=True)
async def edit_file(use: ToolUse, given: EditFile) -> Outcome:
    """Replace `old` with `new` inside a text file."""
    found = await files.read(use.thread.box, given.path)
    if not isinstance(found, files.TextFile):
        raise ValueError(f"{given.path} is an image.")
    text = _whole_text(found)
    # Models write \n, whatever the file has.
    plain, old = text.replace("\r\n", "\n"), given.old.replace("\r\n", "\n")
    if (count := plain.count(old)) != 1:
        raise ValueError(
            f"Nothing was changed: `old` occurs {count} times in {given.path}, and must occur once."
            " Read the file, then try again."
        )
    # What `old` and `new` share at each end is left alone, as its line endings may be mixed.
    new = given.new.replace("\r\n", "\n")
    before = _shared_start(old, new)
    after = _shared_start(old[before:][::-1], new[before:][::-1])
    start = _place_in(text, plain, plain.index(old) + before)
    end = _place_in(text, plain, plain.index(old) + len(old) - after)
    ending = re.search(r"\r?\n", text[start:]) or re.search(r"\r\n?|\n", text)
    new = new[before : len(new) - after].replace("\n", ending[0] if ending else "\n")
    edited = text[:start] + new + text[end:]
    await use.thread.box.files.write(found.path, found.encode(edited))
    return Outcome("Edited.")


def _shared_start(one: str, other: str) -> int:
    """Return how many characters the two texts have in common at their start."""
    return len(os.path.commonprefix([one, other]))  # noqa: RUF071  These are not paths.


def _place_in(text: str, plain: str, place: int) -> int:
    """Convert an index into `plain`, which is `text` with each CRLF made LF, to one into `text`."""
    row, column = plain.count("\n", 0, place), place - plain.rfind("\n", 0, place) - 1
    rest = text.split("\n", row)[-1]
    return len(text) - len(rest) + column
