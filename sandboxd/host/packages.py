"""Installs Debian packages on the host, which only root can do."""

import os
import shutil
from subprocess import DEVNULL, run

from .progress import step


def can_install() -> bool:
    """Return whether `install` can work: this process is root's, and the host has apt-get."""
    return os.geteuid() == 0 and shutil.which("apt-get") is not None


def install(*packages: str) -> None:
    """Install Debian packages without asking questions. Raise SetupError if apt-get fails."""
    environment = {**os.environ, "DEBIAN_FRONTEND": "noninteractive"}
    command = ["apt-get", "install", "--yes", "--no-install-recommends", *packages]
    with step(f"Installing with apt-get: {', '.join(packages)}.") as log:
        # One broken third-party source fails the update, though the install can still succeed.
        run(["apt-get", "update"], stdout=log, stderr=log, env=environment)
        run(command, stdin=DEVNULL, stdout=log, stderr=log, env=environment, check=True)
