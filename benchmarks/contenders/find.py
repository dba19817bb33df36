"""`find`, made to stat every file, on the host."""

import subprocess

from . import MAKE_TREE, Stopwatch, scratch


class Contender:
    def __init__(self, stack, **_):
        self.directory = scratch(stack)
        subprocess.run(["bash", "-c", MAKE_TREE], cwd=self.directory, check=True)

    def checkpoint(self):
        with Stopwatch() as watch:
            subprocess.run(["find", self.directory, "-size", "+1G"], check=True)
        return watch.ms
