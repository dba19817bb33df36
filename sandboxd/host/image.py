"""Builds the sandbox image, with or without a registry."""

import hashlib
import os
import shutil
import ssl
import subprocess
import tempfile
from pathlib import Path

from sandboxd.config import shipped
from sandboxd.errors import EngineError, SetupError
from sandboxd.runtime.docker.engine import Engine

from .packages import can_install, install
from .progress import say, step

RECIPE = shipped.IMAGES
"""The sandbox image's recipe: a directory with a Dockerfile and the files that it copies."""
_REGISTRY_BASE = "debian:bookworm-slim"
_LOCAL_BASE = "sandboxd-base:bookworm"
_PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")
_PASSED_TO_BUILD = ("PIP_INDEX_URL", *_PROXY_VARIABLES, *map(str.lower, _PROXY_VARIABLES))


def name_for(recipe: Path, repository: str = "sandboxd-sandbox", base: str = "") -> str:
    """Return the name of the image that is built from `recipe` on top of the image `base`.

    The tag is a hash of both, so after a change to either the image is missing and is built again.
    """
    contents = [path.read_bytes() for path in sorted(recipe.iterdir()) if path.is_file()]
    return f"{repository}:{hashlib.sha256(b''.join([base.encode(), *contents])).hexdigest()[:12]}"


def ensure(engine: Engine, chosen: str | None = None) -> str:
    """Return the name of an image for sandboxes that the engine has.

    That is `chosen`, the operator's own image, which must exist already. Without one it is
    sandboxd's image, which is built if it is missing.
    """
    name = chosen or name_for(RECIPE)
    if not engine.has_image(name):
        if chosen:
            raise SetupError(f"The engine has no image {chosen}. Build or pull it first.")
        build(engine, RECIPE, name, _ensure_base(engine))
    return name


def build(engine: Engine, recipe: Path, name: str, base: str) -> None:
    """Build the image `name` from the directory `recipe`.

    The Dockerfile gets `base` as `ARG BASE`, and the host's CA bundle as the file host-ca.crt.
    """
    passed = {key: os.environ[key] for key in _PASSED_TO_BUILD if key in os.environ}
    title = f"Building the image {name}. This takes a few minutes, once."
    with step(title) as log, tempfile.TemporaryDirectory() as scratch:
        context = shutil.copytree(recipe, Path(scratch, "context"))
        bundle = os.environ.get("PIP_CERT") or ssl.get_default_verify_paths().cafile
        shutil.copyfile(bundle or os.devnull, context / "host-ca.crt")
        log.writelines(f"{line}\n" for line in engine.build(context, name, {"BASE": base} | passed))


def _ensure_base(engine: Engine) -> str:
    """Return the name of a Debian image that the engine has, after pulling or making one.

    Root makes the image with mmdebstrap if that is installed. Otherwise a registry is tried first.
    """
    for name in (_LOCAL_BASE, _REGISTRY_BASE):
        if engine.has_image(name):
            return name
    if not (shutil.which("mmdebstrap") and os.geteuid() == 0):
        with step(f"Pulling {_REGISTRY_BASE}.") as log:
            try:
                log.writelines(f"{line}\n" for line in engine.pull(_REGISTRY_BASE))
                return _REGISTRY_BASE
            except EngineError as error:
                say(f"No registry answers. {error}")
    return _make_base(engine)


def _make_base(engine: Engine) -> str:
    """Make a Debian image from Debian's packages, which needs no registry, and return its name."""
    if not shutil.which("mmdebstrap"):
        if not can_install():
            raise SetupError(
                "Without a registry, the base image is made with mmdebstrap. Install it:"
                " `sudo apt-get install mmdebstrap debian-archive-keyring uidmap`."
            )
        install("mmdebstrap", "debian-archive-keyring")
    command = ["mmdebstrap", "--variant=apt", "bookworm", "-"]
    with step("Making a Debian base image.") as log, tempfile.NamedTemporaryFile() as archive:
        subprocess.run(command, stdin=subprocess.DEVNULL, stdout=archive, stderr=log, check=True)
        engine.import_image(archive.name, _LOCAL_BASE)
    return _LOCAL_BASE
