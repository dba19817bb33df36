"""`sandboxd cp`, and the progress bar of a transfer."""

import os
import posixpath
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import click

from sandboxd.client import Client
from sandboxd.client.daemon_api import Progress
from sandboxd.errors import Invalid

from .printing import escape

_PLACE = click.Path(readable=False)
"""A place may be in a sandbox, so nothing is checked. The type makes a shell complete paths."""


def _split_place(place: str) -> tuple[str, str]:
    """Return the sandbox and the path that SANDBOX:PATH names. A local path's sandbox is "".

    As with scp, a slash before the colon makes it a local path.
    """
    match = re.fullmatch(r"([^/:]+):(.*)", place, re.DOTALL)
    return (match[1], match[2] or ".") if match else ("", place)


@click.command()
@click.argument("sources", type=_PLACE, nargs=-1, required=True, help="Each PATH or SANDBOX:PATH.")
@click.argument("destination", type=_PLACE, help="PATH or SANDBOX:PATH.")
def cp(sources: tuple[str, ...], destination: str) -> None:
    """Copy files and directories into a sandbox or out of it.

    A destination that is a directory, or ends in a slash, receives each source under its own name.
    A local path of - stands for standard input or output.
    """
    to_sandbox, to_path = _split_place(destination)
    places = [_split_place(source) for source in sources]
    if any(bool(sandbox) == bool(to_sandbox) for sandbox, _ in places):
        raise Invalid("One side must be SANDBOX:PATH and the other a local path (./a:b is local).")
    if to_sandbox and sources in (("-",), ("/dev/stdin",)):
        Client().sandbox(to_sandbox).files.write(to_path, sys.stdin.buffer)
        return
    if to_sandbox:
        for _, path in places:
            os.stat(path)  # A missing file fails here, before a sandbox is made for it.
    client, to_stdout = Client(), destination in ("-", "/dev/stdout")
    into_directory = to_path.endswith("/") or _is_directory(client, to_sandbox, to_path)
    if len(places) > 1 and not (into_directory or to_stdout):
        raise Invalid(f"{destination} is not a directory. End it with a slash to have one made.")
    for sandbox, path in places:
        name, target = posixpath.basename(path.rstrip("/")), to_path
        if into_directory and name not in ("..", "~"):
            target = posixpath.join(to_path, name)
        box = client.sandbox(sandbox or to_sandbox)
        if to_sandbox:
            size = os.path.getsize(path) if os.path.isfile(path) else None
            with progress_bar(name, size) as progress:
                box.files.upload(path, target, progress=progress)
            continue
        box.info()  # A mistyped name is an error, not a new sandbox.
        if to_stdout:
            sys.stdout.buffer.writelines(box.files.stream(path))
        else:
            info = box.files.stat(path)
            with progress_bar(name, info.size if info.kind == "file" else None) as progress:
                box.files.download(path, target, progress=progress)


def _is_directory(client: Client, sandbox: str, path: str) -> bool:
    if not sandbox:
        return os.path.isdir(path)
    with suppress(FileNotFoundError):
        return client.sandbox(sandbox).files.stat(path).kind == "directory"
    return False


@contextmanager
def progress_bar(name: str, total: int | None) -> Iterator[Progress | None]:
    """Show a transfer of `total` bytes on stderr, and yield the function that advances the bar.

    If stderr is not a terminal, this shows nothing and yields None.
    """
    if not sys.stderr.isatty():
        yield None
        return
    from rich import progress
    from rich.console import Console

    with progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.DownloadColumn(),
        progress.TransferSpeedColumn(),
        console=Console(stderr=True),
    ) as bar:
        task = bar.add_task(escape(name), total=total)
        yield lambda size: bar.advance(task, size)
        bar.update(task, total=bar.tasks[0].completed)
