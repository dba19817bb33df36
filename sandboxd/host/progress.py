"""Tells the person who waits what set-up is doing, in one line for each step."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from rich.console import Console
from rich.live import Live
from rich.text import Text

from sandboxd.errors import EngineError, SetupError


def say(message: str) -> None:
    print(f"sandboxd: {message}", file=sys.stderr, flush=True)


def last_lines(log: Path, count: int = 15) -> str:
    return "\n".join(log.read_text(errors="replace").splitlines()[-count:])


@contextmanager
def step(title: str) -> Iterator[IO[str]]:
    """Print `title`, and yield a temporary log for the step's output.

    While the step runs, a terminal also shows the seconds so far and the log's last line. If a
    command or the engine fails, the log is kept, and a SetupError gives its path and its end.
    """
    say(title)
    started = time.monotonic()

    def status() -> Text:
        line = f"{time.monotonic() - started:4.0f} s  {last_lines(path, 1)}"
        return Text.from_ansi(line, no_wrap=True, overflow="ellipsis")

    with tempfile.NamedTemporaryFile(
        "w", 1, prefix="sandboxd-", suffix=".log", delete=False
    ) as log:
        path = Path(log.name)
        try:
            with Live(get_renderable=status, console=Console(stderr=True), transient=True):
                yield log
        except (EngineError, subprocess.CalledProcessError) as error:
            raise SetupError(f"{error}\nThe end of {path}:\n{last_lines(path)}") from None
    path.unlink()
