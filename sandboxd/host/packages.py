"""Installs Debian packages on the host, where we are allowed to."""

import os
import shutil
import subprocess
import sys

from sandboxd.errors import SetupError


def say(message: str) -> None:
    print(f"sandboxd: {message}", file=sys.stderr, flush=True)


def can_install() -> bool:
    return os.geteuid() == 0 and shutil.which("apt-get") is not None


def install(*packages: str) -> None:
    say(f"Installing {' and '.join(packages)} with apt-get.")
    environment = {**os.environ, "DEBIAN_FRONTEND": "noninteractive"}
    # One broken third-party source makes the update fail, though the install can still succeed.
    subprocess.run(["apt-get", "update"], stdout=sys.stderr, env=environment)
    command = ["apt-get", "install", "--yes", "--no-install-recommends", *packages]
    if subprocess.run(command, stdout=sys.stderr, env=environment).returncode:
        raise SetupError(f"`{' '.join(command)}` failed. Its output is above.")
