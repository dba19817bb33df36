"""The `docker` command, on a container like the SDK's."""

import subprocess

from . import Stopwatch, docker_sdk


class Contender(docker_sdk.Contender):
    def cli(self, *options):
        with Stopwatch() as watch:
            subprocess.run(["docker", "exec", *options, self.container.id, "true"], check=True)
        return watch.ms

    def cli_option(self):
        return self.cli("--env", "A=1")
