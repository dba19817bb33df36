"""Finds a Docker engine, or installs and starts Debian's."""

import os
import shutil
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from sandboxd.errors import EngineError, SetupError, suggestion
from sandboxd.runtime.docker.engine import Engine

from .packages import can_install, install
from .progress import last_lines, say

_SOCKET = Path("/var/run/docker.sock")
_LOG = Path("/var/log/sandboxd-dockerd.log")
_FLAGS = ["--iptables=false", "--ip-forward=false", "--ip-masq=false", "--ip", "127.0.0.1"]
"""Sandboxes have no network, so dockerd need not change the host's firewall or forwarding."""
_START_SECONDS = 90


def _dockerd() -> str | None:
    """Return the path of dockerd, or None if it is not installed."""
    return shutil.which("dockerd") or shutil.which("dockerd", path="/usr/sbin")


def _has_systemd() -> bool:
    return Path("/run/systemd/system").is_dir()


def _advice() -> str:
    """Return what a person should do when no engine answers."""
    if host := os.environ.get("DOCKER_HOST"):
        return f"DOCKER_HOST is {host}: start that engine, or unset the variable."
    if _SOCKET.exists() and not os.access(_SOCKET, os.W_OK):
        return "Join the docker group (`sudo usermod -aG docker $USER`), then log in again."
    if not _dockerd():
        return (
            "Install Docker Engine 20.10 or later. On Debian or Ubuntu: `sudo apt-get install"
            " docker.io && sudo usermod -aG docker $USER`, then log in again."
        )
    if _has_systemd():
        return "Start it with `sudo systemctl start docker`."
    return f"Start it with `sandboxd setup` as root, or `sudo dockerd {' '.join(_FLAGS)}`."


def connect() -> Engine:
    """Return the engine that is running. If none answers, raise SetupError with advice."""
    try:
        return Engine()
    except EngineError as error:
        raise SetupError(f"{error}. {_advice()}") from None


def require_runtime(engine: Engine, name: str | None) -> None:
    """Raise SetupError if `name` is given and is not one of the engine's runtimes, such as runc."""
    if name and name not in (known := engine.info()["Runtimes"]):
        raise SetupError(f"The engine has no runtime {name!r}. {suggestion(name, known)}")


def ensure() -> Engine:
    """Return a running engine. As root, start one if none answers, and install one if need be.

    If DOCKER_HOST names an engine, no other is started in its place.
    """
    try:
        return connect()
    except SetupError:
        allowed = os.geteuid() == 0 and (_dockerd() or can_install())
        if os.environ.get("DOCKER_HOST") or not allowed:
            raise
    if not _dockerd():
        packages = ["docker.io", "mmdebstrap"]
        # On a kernel with AppArmor, the engine starts no container without AppArmor's tools.
        if Path("/sys/module/apparmor").exists():
            packages.append("apparmor")
        install(*packages)
    return _start()


def _start() -> Engine:
    """Start the installed engine so that it outlives this process, and wait until it answers."""
    if _has_systemd():
        say("Starting the Docker engine with systemctl.")
        subprocess.run(["systemctl", "start", "docker"])
        return connect()
    say(f"Starting dockerd in the background. Its log is {_LOG}.")
    with _LOG.open("ab") as log:
        process = subprocess.Popen(
            [str(_dockerd()), *_FLAGS],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            cwd="/",
            start_new_session=True,
        )
    deadline = time.monotonic() + _START_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(EngineError):
            return Engine()
        time.sleep(0.2)
    raise SetupError(f"dockerd did not start. The end of {_LOG}:\n{last_lines(_LOG, 5)}")
