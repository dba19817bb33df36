"""Arguments that several commands take."""

import re
from contextlib import suppress
from typing import Annotated

from typer import Argument, Option

from sandboxd.client import Client
from sandboxd.client.sync import Network
from sandboxd.errors import Invalid, SandboxdError

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


def parse_duration(text: str) -> float:
    if not (match := re.fullmatch(r"(\d+(?:\.\d+)?) *([smhd])", text.strip().lower())):
        raise Invalid(f"{text!r} is not a time such as 90s, 15m, 2h or 7d.")
    return float(match[1]) * _UNITS[match[2]]


def _thread_ids(incomplete: str) -> list[str]:
    with suppress(SandboxdError):
        return [info.thread for info in Client().sandboxes() if info.thread.startswith(incomplete)]
    return []


def network_of(thread: str | None) -> Network:
    return Client().network if thread is None else Client().sandbox(thread).network


Thread = Annotated[
    str, Argument(help="The thread's id.", show_default=False, autocompletion=_thread_ids)
]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Root = Annotated[bool, Option("--root", help="As root, where the template allows it.")]
ThreadFilter = Annotated[
    str | None, Option("--thread", help="Only this thread.", autocompletion=_thread_ids)
]
Lasting = Annotated[
    float | None, Option("--for", parser=parse_duration, metavar="TIME", help="Such as 15m or 2h.")
]
TemplateName = Annotated[str | None, Option("--template", help="One of `sandboxd templates`.")]
