"""Builds the sandbox image, with or without a registry."""

import hashlib
import os
import shutil
import ssl
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from rich.console import Console
from rich.text import Text

from sandboxd.config import shipped
from sandboxd.errors import EngineError, SetupError
from sandboxd.runtime.docker.containers import Engine

from .packages import can_install, install, say

RECIPE = shipped.IMAGES
_REGISTRY_BASE = "debian:bookworm-slim"
_LOCAL_BASE = "sandboxd-base:bookworm"
_PASSED_TO_BUILD = ("PIP_INDEX_URL", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")


def name_for(recipe: Path, repository: str = "sandboxd-sandbox", base: str = "") -> str:
    """The tag follows the recipe, so a changed recipe counts as a missing image."""
    contents = [path.read_bytes() for path in sorted(recipe.iterdir()) if path.is_file()]
    return f"{repository}:{hashlib.sha256(b''.join([base.encode(), *contents])).hexdigest()[:12]}"


def ensure(engine: Engine, chosen: str | None = None) -> str:
    name = chosen or name_for(RECIPE)
    if not engine.has_image(name):
        if chosen:
            raise SetupError(f"The engine has no image {chosen}. Build or pull it first.")
        build(engine, RECIPE, name, _base(engine))
    return name


def derive(engine: Engine, recipe: Path, repository: str) -> str:
    """An image whose Dockerfile starts from the sandbox image, which it gets as `ARG BASE`."""
    base = ensure(engine)
    name = name_for(recipe, repository, base)
    if not engine.has_image(name):
        build(engine, recipe, name, base)
    return name


def build(engine: Engine, recipe: Path, name: str, base: str) -> None:
    say(f"Building the image {name}. This takes a few minutes, once.")
    names = [*_PASSED_TO_BUILD, *map(str.lower, _PASSED_TO_BUILD[1:])]
    arguments = {"BASE": base} | {key: os.environ[key] for key in names if key in os.environ}
    with tempfile.TemporaryDirectory() as scratch:
        context = shutil.copytree(recipe, Path(scratch, "context"))
        bundle = os.environ.get("PIP_CERT") or ssl.get_default_verify_paths().cafile
        shutil.copyfile(bundle or os.devnull, context / "host-ca.crt")
        _show(engine.build(context, name, arguments))
    say(f"Built {name}.")


def _show(lines: Iterator[str]) -> None:
    """One changing line on a terminal, and every line in a log."""
    console = Console(stderr=True)
    seen: list[str] = []
    try:
        with console.status("") as status:
            for line in lines:
                seen.append(line)
                if line.startswith("Step ") or not console.is_terminal:
                    console.print(Text(line), no_wrap=True, overflow="ellipsis")
                status.update(Text.from_ansi(line.splitlines()[-1], no_wrap=True))
    except EngineError as error:
        raise SetupError("\n".join([*seen[-15:], str(error)])) from None


def _base(engine: Engine) -> str:
    for name in (_LOCAL_BASE, _REGISTRY_BASE):
        if engine.has_image(name):
            return name
    if not (shutil.which("mmdebstrap") and os.geteuid() == 0):
        try:
            say(f"Pulling {_REGISTRY_BASE}.")
            _show(engine.pull(_REGISTRY_BASE))
            return _REGISTRY_BASE
        except SetupError as error:
            say(f"No registry answers. {error}")
    return _bootstrap(engine)


def _bootstrap(engine: Engine) -> str:
    if not shutil.which("mmdebstrap"):
        if not can_install():
            raise SetupError(
                "Without a registry, the base image is made with mmdebstrap. Install it:"
                " `sudo apt-get install mmdebstrap debian-archive-keyring uidmap`."
            )
        install("mmdebstrap", "debian-archive-keyring")
    say("Making a Debian base image with mmdebstrap.")
    with tempfile.NamedTemporaryFile() as archive:
        command = ["mmdebstrap", "--variant=apt", "bookworm", "-"]
        if subprocess.run(command, stdin=subprocess.DEVNULL, stdout=archive).returncode:
            raise SetupError("mmdebstrap failed. Its output is above.")
        engine.import_image(archive.name, _LOCAL_BASE)
    return _LOCAL_BASE
