"""Tools for working files."""

import asyncio

from pydantic import Field

from .. import images
from . import Arguments, Outcome, Use, tool

_MAX_TEXT = 8 << 20


class Read(Arguments):
    path: str
    first_line: int = Field(default=1, ge=1)
    lines: int = Field(default=500, ge=1)


class Write(Arguments):
    path: str
    content: str


class Edit(Arguments):
    path: str
    old: str = Field(min_length=1, description="Must occur exactly once.")
    new: str


async def read_whole(use: Use, path: str, most: int) -> bytes:
    content = await use.thread.box.files.read(path, length=most + 1)
    if len(content) > most:
        raise ValueError(f"{path} is larger than {most:,} bytes. Use a command on it.")
    return content


@tool()
async def read_file(use: Use, given: Read) -> Outcome:
    """Read some lines of a text file, or look at an image."""
    if images.is_image(given.path):
        content = await read_whole(use, given.path, images.MAX_FILE)
        if not (image := await asyncio.to_thread(images.prepare, content)):
            raise ValueError(f"{given.path} is no image, or has over {images.MAX_PIXELS:,} pixels.")
        return Outcome(f"[{given.path}]", images=[image])
    lines = (await read_whole(use, given.path, _MAX_TEXT)).splitlines(keepends=True)
    end = given.first_line - 1 + given.lines
    text = b"".join(lines[given.first_line - 1 : end]).decode(errors="replace")
    return Outcome(
        (text or "[No lines.]") + f"[{len(lines) - end} more lines.]" * (len(lines) > end)
    )


@tool(writes=True)
async def write_file(use: Use, given: Write) -> Outcome:
    """Write a text file, replacing any that is there."""
    await use.thread.box.files.write(given.path, given.content)
    return Outcome("Written.")


@tool(repeatable=False, writes=True)
async def edit_file(use: Use, given: Edit) -> Outcome:
    """Replace one passage of a text file."""
    content = await read_whole(use, given.path, _MAX_TEXT)
    old, new = given.old.encode(), given.new.encode()
    if old not in content and b"\r\n" in content:  # Models write \n whatever the file has.
        old, new = old.replace(b"\n", b"\r\n"), new.replace(b"\n", b"\r\n")
    if (count := content.count(old)) != 1:
        raise ValueError(f"The passage occurs {count} times in {given.path}, and must occur once.")
    await use.thread.box.files.write(given.path, content.replace(old, new))
    return Outcome("Edited.")
