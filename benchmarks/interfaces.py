"""`python -m benchmarks.interfaces`: small and large jobs through each interface, in turns."""

import tempfile
from contextlib import ExitStack, contextmanager
from statistics import median

from tests.harness.daemon import Daemon

from .contenders import (
    FILES,
    RARE_WORD,
    Stopwatch,
    conversations,
    count_files,
    large,
    scratch,
    small_files,
)
from .figures import figure, print_head, print_row
from .ways import THREAD, WAYS

_ROUNDS = 5


class Jobs:
    """A job's docstring is its title. It times one call, and checks what came of it."""

    def __init__(self, daemon, files):
        self.daemon, self.box, self.files = daemon, daemon.client.sandbox(THREAD), files
        for text in conversations():
            daemon.client.create_thread().send(text)
        self.common_word = max(text.split(), key=text.count)
        self.box.exec(f"mkdir /tmp/flat; cd /tmp/flat; touch {{1..{FILES}}}")
        self.box.files.upload(files, "files")

    @contextmanager
    def timing(self):
        with Stopwatch() as self.watch:
            yield

    def echo(self, way):
        """`echo 1`"""
        with self.timing():
            assert way.run("echo 1").strip() == "1"

    def output(self, way):
        """7 MB of output (MCP cuts it)"""
        with self.timing():
            assert way.run("seq 1000000").rstrip().endswith("1000000")

    def cell(self, way):
        """Python cell"""
        with self.timing():
            assert way.cell("print(1)").strip() == "1"

    def _write(self, way, data):
        with self.timing():
            way.write("/tmp/written", data)
        assert self.box.files.stat("/tmp/written").size == len(data)
        self.box.files.remove("/tmp/written")

    def small_write(self, way):
        """Write 1 kB"""
        self._write(way, b"x" * 1000)

    def text_write(self, way):
        """Write 1 MB"""
        self._write(way, b"x" * 1_000_000)

    def large_files(self, way):
        """Write 100 MB and read it"""
        data, read = large(), way.read
        with self.timing():
            way.write("/tmp/written", data)
            assert len(read("/tmp/written")) == len(data)
        self.box.files.remove("/tmp/written")

    def listing(self, way):
        """List 10,000 files"""
        with self.timing():
            assert way.listing("/tmp/flat") == FILES

    def files_in(self, way):
        """10,000 small files in"""
        with self.timing():
            way.send_files(self.files, "/tmp/files")
        assert self.box.exec("find /tmp/files -type f -delete -print").stdout.count("\n") == FILES
        self.box.files.remove("/tmp/files", recursive=True)

    def files_out(self, way):
        """10,000 small files out"""
        with tempfile.TemporaryDirectory() as directory:
            with self.timing():
                way.fetch_files("files", directory)
            assert count_files(directory) == FILES

    def _drop(self):
        self.daemon.client.sandbox("new").delete()
        self.daemon.settle()

    def new_thread(self, way):
        """New sandbox to first result"""
        with self.timing():
            assert way.run_in("new", "echo 1") == "1\n"
        self._drop()

    def fork(self, way):
        """Fork with those files, and 10,000 more in `/tmp`"""
        with self.timing():
            way.fork("new")
        assert self.daemon.client.sandbox("new").files.exists("files/99/9999")
        self._drop()

    def deep_wake(self, way):
        """Deep wake to first result"""
        self.box.sleep(deep=True)
        with self.timing():
            assert way.run("echo 1").startswith("1")

    def search(self, way):
        """Search 1,000 threads, 10 hits"""
        with self.timing():
            assert len(way.search(RARE_WORD)) == 10

    def wide_search(self, way):
        """The same, all hit"""
        with self.timing():
            assert len(way.search(self.common_word)) == 1000


def measure(jobs, job, ways):
    samples = {way: [] for way in ways}
    for _ in range(_ROUNDS + 1):
        for way in ways:
            try:
                job(jobs, way)
                samples[way].append(jobs.watch.ms)
            except AttributeError as error:
                if error.obj is not way:
                    raise
    return [figure(median(taken[1:])) if taken else "" for taken in samples.values()]


def main():
    with ExitStack() as stack:
        daemon = stack.enter_context(Daemon(scratch(stack)))
        jobs, ways = Jobs(daemon, small_files(stack)), [way(daemon, stack) for way in WAYS]
        print_head("Median, in ms", *(way.title for way in ways))
        for name, job in vars(Jobs).items():
            if name[0] != "_" and job.__doc__:
                print_row(job.__doc__, *measure(jobs, job, ways))


if __name__ == "__main__":
    main()
