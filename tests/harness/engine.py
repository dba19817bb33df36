"""A Docker engine of the test's own, which it may stop without harming anyone."""

import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import docker
import psutil

from . import require_root, until

IMAGE = "tiny:latest"
"""The name of the image that `PrivateEngine.import_tiny_image` makes."""


class PrivateEngine:
    """A dockerd with its own data and socket. `env` has the DOCKER_HOST that points to it."""

    def __init__(self):
        require_root("start a private Docker engine")
        self._home = Path(tempfile.mkdtemp(prefix="engine-"))  # A socket's path must be short.
        self.env = {"DOCKER_HOST": f"unix://{self._home}/socket"}
        (self._home / "config").write_text("{}")

    def start(self):
        # After a kill, dockerd would take the dead containerd for a living one.
        (self._home / "exec-root/containerd/containerd.pid").unlink(missing_ok=True)
        paths = [f"--{name}={self._home}/{name}" for name in ("data-root", "exec-root", "pidfile")]
        with (self._home / "log").open("ab") as log:
            self._process = subprocess.Popen(
                [
                    *("unshare", "--net", "--mount", "dockerd", *paths),
                    *("--iptables=false", "--ip-forward=false", "--bridge=none"),
                    f"--containerd-namespace=test-{os.getpid()}",
                    f"--config-file={self._home}/config",
                    f"--host={self.env['DOCKER_HOST']}",
                ],
                stdout=log,
                stderr=log,
            )
        self.client = until(self._connect, 60)

    def _connect(self):
        assert self._process.poll() is None, (self._home / "log").read_text()[-2000:]
        with suppress(docker.errors.DockerException):
            return docker.from_env(environment=self.env)

    def stop(self, number=signal.SIGTERM):
        self._process.send_signal(number)
        self._process.wait(60)

    def wedge(self, container):
        """Make a container unable to start, as if the engine had stopped while starting it."""
        tasks = "exec-root/containerd/daemon/io.containerd.runtime.v2.task"
        (self._home / tasks / f"test-{os.getpid()}" / container.id).mkdir()

    def import_tiny_image(self, box):
        """Make IMAGE from the least that sandboxes need: Python and bash, copied from `box`."""
        pack = box.stream(
            "cd /; tar -chO --exclude=__pycache__ --hard-dereference etc/passwd etc/group bin/bash"
            " usr/bin/python3 usr/lib/python3.*/ $(ldd bin/bash usr/bin/python3"
            " usr/lib/python3.*/lib-dynload/_ctypes.* | grep -o ' /[^ ]*\\|\\s/lib[^ ]*' | sort -u)"
        )
        archive = b"".join(chunk.data for chunk in pack if chunk.stream == "stdout")
        self.client.api.import_image_from_data(archive, *IMAGE.split(":"))

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        # A container that was starting when the engine stopped leaves its containerd shim running.
        for shim in psutil.process_iter(["cmdline"]):
            if any(word.startswith(f"{self._home}/") for word in shim.info["cmdline"] or []):
                with suppress(psutil.NoSuchProcess):
                    for process in (*shim.children(recursive=True), shim):
                        process.kill()
        shutil.rmtree(self._home)
