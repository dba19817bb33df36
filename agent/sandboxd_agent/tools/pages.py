"""Converts a web page to Markdown, in a process of its own.

Some HTML takes hours to convert, and a Python thread could not be stopped.
"""

import asyncio
import sys
from asyncio.subprocess import DEVNULL, PIPE
from contextlib import suppress

_CPU_SECONDS, _MEMORY_BYTES = 10, 1 << 30
_CONVERT = f"""
import resource, sys
resource.setrlimit(resource.RLIMIT_CPU, ({_CPU_SECONDS},) * 2)
resource.setrlimit(resource.RLIMIT_DATA, ({_MEMORY_BYTES},) * 2)
from markdownify import markdownify
text = markdownify(sys.stdin.buffer.read().decode(), strip=["img"])
sys.stdout.buffer.write(text.encode(errors="replace"))
"""


async def as_markdown(html: str) -> str | None:
    """Return the page as Markdown, or None if that fails or takes too much time or memory."""
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-P", "-c", _CONVERT, stdin=PIPE, stdout=PIPE, stderr=DEVNULL
    )
    try:
        text, _ = await process.communicate(html.encode())
    finally:
        with suppress(ProcessLookupError):
            process.kill()
    return None if process.returncode else text.decode().strip()
