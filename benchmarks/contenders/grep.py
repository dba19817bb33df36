"""`grep` over the threads' text, as files on the host."""

import subprocess
import tempfile
from pathlib import Path

from . import RARE_WORD, Stopwatch, conversations


class Contender:
    def __init__(self, stack, **_):
        self.directory = stack.enter_context(tempfile.TemporaryDirectory())
        for number, text in enumerate(conversations()):
            Path(self.directory, str(number)).write_text(text)

    def search(self):
        with Stopwatch() as watch:
            found = subprocess.check_output(["grep", "-rliw", RARE_WORD, self.directory])
        assert len(found.split()) == 10
        return watch.ms
