"""Arguments and options that several commands take, as in `@click.command(params=[JSON])`."""

import re
from contextlib import suppress
from pathlib import Path

import click
from click import Argument, Option

from sandboxd.client import Client
from sandboxd.client.sync import Network
from sandboxd.errors import Invalid, SandboxdError

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


def parse_duration(text: str) -> float:
    """Return the seconds in a time such as 15m."""
    if not (match := re.fullmatch(r"(\d+(?:\.\d+)?) *([smhd])", text.strip().lower())):
        raise Invalid(f"{text!r} is not a time such as 90s, 15m, 2h or 7d.")
    return float(match[1]) * _UNITS[match[2]]


def complete_sandbox(ctx: click.Context, param: click.Parameter, typed: str) -> list[str]:
    """Return the sandboxes' names that start with `typed`, or none if the daemon does not say."""
    with suppress(SandboxdError):
        return [info.thread for info in Client().sandboxes() if info.thread.startswith(typed)]
    return []


def network_of(sandbox: str | None) -> Network:
    """Return the network calls for one sandbox, or for the whole workspace if it is None."""
    return Client().network if sandbox is None else Client().sandbox(sandbox).network


PATH = click.Path(path_type=Path)
EXISTING_DIRECTORY = click.Path(exists=True, file_okay=False, path_type=Path)

NEW_SANDBOX = Argument(["new"], help="A name that no sandbox has yet.")
SANDBOX = Argument(["sandbox"], help="The sandbox's name.", shell_complete=complete_sandbox)
PORT = Argument(["port"], type=click.IntRange(1, 65535), help="The port inside the sandbox.")
ONLY_SANDBOX = Option(
    ["--thread", "sandbox"], help="Only for this sandbox.", shell_complete=complete_sandbox
)
JSON = Option(["--json", "as_json"], is_flag=True, help="Print JSON.")
ROOT = Option(["--root", "user"], flag_value="root", help="Run as root, if the template allows it.")
DURATION = Option(
    ["--for", "seconds"], type=parse_duration, metavar="TIME", help="How long, such as 15m or 2h."
)
EVERYONE = Option(["--everyone"], is_flag=True, help="For every sandbox in the workspace.")
TEMPLATE = Option(["--template"], help="A template that `sandboxd templates` lists.")
