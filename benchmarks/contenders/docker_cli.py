"""The `docker` command, on a container like the SDK's."""

import subprocess

from . import Stopwatch, docker_sdk


class Contender(docker_sdk.Contender):
    def cli(self):
        with Stopwatch() as watch:
            subprocess.run(["docker", "exec", self.container.id, "true"], check=True)
        return watch.ms
