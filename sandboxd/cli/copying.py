"""`sandboxd cp`."""

import os
import posixpath
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Annotated

import typer
from typer import Argument

from sandboxd.client import Client
from sandboxd.client.files import Progress
from sandboxd.client.sync import Files
from sandboxd.errors import Invalid

from .printing import plain

app = typer.Typer()


def _split(place: str) -> tuple[str | None, str]:
    """As with scp, a slash before the colon makes it a local path."""
    match = re.fullmatch(r"([^/:]+):(.*)", place, re.DOTALL)
    return (match[1], match[2] or ".") if match else (None, place)


@app.command()
def cp(
    sources: Annotated[list[str], Argument(help="Files or directories: PATH or THREAD:PATH.")],
    destination: Annotated[str, Argument(help="PATH or THREAD:PATH.")],
) -> None:
    """Copy files and directories into a thread or out of it.

    A destination that is a directory, or ends in a slash, receives each source under its own name.
    A local path of - stands for stdin or stdout.
    """
    to_thread, to_path = _split(destination)
    places = [_split(source) for source in sources]
    if any((thread is None) == (to_thread is None) for thread, _ in places):
        raise Invalid("One side must be THREAD:PATH and the other a local path (./a:b is local).")
    if destination in ("-", "/dev/stdout"):
        for thread, path in places:
            (box := Client().sandbox(thread or "")).info()
            sys.stdout.buffer.writelines(box.files.stream(path))
        return
    if to_thread and sources in (["-"], ["/dev/stdin"]):
        Client().sandbox(to_thread).files.write(to_path, sys.stdin.buffer)
        return
    if to_thread:
        for _, path in places:
            os.stat(path)  # Before a sandbox is made for nothing.
    client = Client()
    inside = to_path.endswith("/") or (
        _is_directory(client.sandbox(to_thread).files, to_path)
        if to_thread
        else os.path.isdir(to_path)
    )
    if len(places) > 1 and not inside:
        raise Invalid(f"{destination} is no directory. End it with a slash to have one made.")
    for thread, path in places:
        name = posixpath.basename(path.rstrip("/"))
        target = posixpath.join(to_path, name) if inside and name not in ("..", "~") else to_path
        if thread:
            box = client.sandbox(thread)
            box.info()  # A mistyped thread is an error, not a new sandbox.
            info = box.files.stat(path)
            with progress_bar(name, info.size if info.kind == "file" else None) as progress:
                box.files.download(path, target, progress=progress)
        elif to_thread:
            with progress_bar(
                name, os.path.getsize(path) if os.path.isfile(path) else None
            ) as progress:
                client.sandbox(to_thread).files.upload(path, target, progress=progress)


def _is_directory(files: Files, path: str) -> bool:
    with suppress(FileNotFoundError):
        return files.stat(path).kind == "directory"
    return False


@contextmanager
def progress_bar(name: str, total: int | None) -> Iterator[Progress | None]:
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
        task = bar.add_task(plain(name), total=total)
        yield lambda size: bar.advance(task, size)
        bar.update(task, total=bar.tasks[0].completed)
