"""`grep` over the threads' text, as files on the host."""

import subprocess

from . import RARE_WORD, Stopwatch, conversations, scratch


class Contender:
    def __init__(self, stack, **_):
        self.directory = scratch(stack)
        for number, text in enumerate(conversations()):
            (self.directory / str(number)).write_text(text)

    def search(self):
        with Stopwatch() as watch:
            found = subprocess.check_output(["grep", "-rliw", RARE_WORD, self.directory])
        assert len(found.split()) == 10
        return watch.ms
