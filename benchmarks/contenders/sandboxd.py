"""Through the public client, over HTTP with a token, with default settings."""

import secrets
import sys
import tempfile
from functools import cached_property

from websockets.sync.client import connect

from tests.harness.daemon import Daemon

from .. import loop
from . import (
    FILES,
    LARGE,
    MAKE_LARGE,
    MAKE_SMALL_TREE,
    MAKE_TREE,
    RARE_WORD,
    SMALL,
    Stopwatch,
    at_once,
    conversations,
    count_files,
    large,
    memory,
    scratch,
    small_files,
    tunnels,
)


class Contender(tunnels.Rows):
    def __init__(self, stack, peers_image, **_):
        self._stack, self._peers_image = stack, peers_image
        self.daemon = self._start(policy='[hosts]\n"origin.test" = "127.0.0.1"')
        self.box = self.daemon.client.sandbox("bench")
        self.box.exec(MAKE_LARGE)
        self.daemon.settle()

    def _start(self, **settings):
        return self._stack.enter_context(Daemon(scratch(self._stack), **settings))

    @cached_property
    def poolless(self):
        return self._start(pool_size=0)

    def _true(self, box, command=("true",)):
        with Stopwatch() as watch:
            assert box.exec(command).exit_code == 0
        return watch.ms

    def _new_thread(self, daemon):
        box = daemon.client.sandbox(secrets.token_hex(4))
        ms = self._true(box)
        box.delete()
        self.daemon.settle()
        return ms

    def warm_thread(self):
        return self._new_thread(self.daemon)

    def cold_thread(self):
        return self._new_thread(self.poolless)

    def burst(self):
        def first_result(_):
            self._true(box := self.daemon.client.sandbox(secrets.token_hex(4)))
            return box

        ms, boxes = at_once(first_result)
        at_once(lambda number: boxes[number].delete())
        self.daemon.settle()
        return ms

    def cli(self, *options):
        with Stopwatch() as watch:
            self.daemon.cli("exec", "bench", *options, "--", "true", check=True, timeout=None)
        return watch.ms

    def cli_option(self):
        return self.cli("--env", "A=1")

    @cached_property
    def terminal(self):
        url = f"ws{self.daemon.url[4:]}/v1/sandboxes/typist/terminals/main"
        terminal = self._stack.enter_context(
            connect(url, additional_headers=self.daemon.client.headers, proxy=None)
        )
        terminal.send(b"exec cat <(echo $((6 * 7))done) -\n")
        while b"42done" not in terminal.recv():
            pass
        self.daemon.settle()
        return terminal

    def keystroke(self):
        terminal = self.terminal
        with Stopwatch() as watch:
            terminal.send(b"x")
            assert terminal.recv() == b"x"
        return watch.ms

    def files_in(self):
        files = small_files(self._stack)
        self.box.exec("rm -rf files")
        with Stopwatch() as watch:
            self.box.files.upload(files, "files")
        assert self.box.exec("find files -type f | wc -l").stdout == f"{FILES}\n"
        return watch.ms

    def files_out(self):
        if not self.box.files.exists("files"):
            self.files_in()
        with tempfile.TemporaryDirectory() as directory:
            with Stopwatch() as watch:
                self.box.files.download("files", directory)
            assert count_files(directory) == FILES
        return watch.ms

    @cached_property
    def talkative(self):
        for text in conversations():
            self.daemon.client.create_thread().send(text)
        return self.daemon.client

    def search(self):
        client = self.talkative
        with Stopwatch() as watch:
            assert len(client.threads(RARE_WORD)) == 10
        return watch.ms

    def true(self):
        return self._true(self.box)

    def bash(self):
        return self._true(self.box, "true")

    def wake(self):
        self.box.sleep()
        return self._true(self.box)

    def deep_wake(self):
        self.box.sleep(deep=True)
        return self._true(self.box)

    def cell(self):
        with Stopwatch() as watch:
            assert self.box.run_python("print(1)").stdout == "1\n"
        return watch.ms

    def _prepared(self, line):
        box = self.daemon.client.sandbox(secrets.token_hex(4))
        assert box.exec(line).exit_code == 0
        self.daemon.settle()
        return box

    def memory(self):
        box = self._prepared("true")
        mebibytes = memory(self.daemon.container(box))
        box.delete()
        return mebibytes

    @cached_property
    def tree(self):
        box = self._prepared(MAKE_TREE)
        box.checkpoints.take()
        return box

    def checkpoint(self):
        self.tree.files.write("1/1", secrets.token_hex())
        with Stopwatch() as watch:
            made = self.tree.checkpoints.take()
        assert [change.path for change in self.tree.checkpoints.changes(made.id)] == ["1/1"]
        return watch.ms

    def fork(self):
        source = self._prepared(MAKE_SMALL_TREE)
        with Stopwatch() as watch:
            self._true(fork := source.fork(secrets.token_hex(4)), ["test", "-e", "50/20"])
        for box in (source, fork):
            box.delete()
        self.daemon.settle()
        return watch.ms

    @cached_property
    def looping(self):
        home = scratch(self._stack)
        settings = {"model": "openai-chat:none", "context_window": 10**6, "pool_size": 0}
        daemon = Daemon(home, env={"OPENAI_API_KEY": "unused"}, **settings)
        daemon.program = (sys.executable, "-m", loop.__name__, home / "report")
        return self._stack.enter_context(daemon), home / "report"

    def early_step(self):
        return loop.own_times(*self.looping)[0]

    def late_step(self):
        return loop.own_times(*self.looping)[1]

    def small_write(self):
        with Stopwatch() as watch:
            self.box.files.write("small", SMALL)
        return watch.ms

    def upload(self):
        data = large()
        with Stopwatch() as watch:
            self.box.files.write("uploaded", data)
        assert self.box.files.stat("uploaded").size == LARGE
        self.box.files.remove("uploaded")
        return watch.ms

    def download(self):
        with Stopwatch() as watch:
            assert sum(map(len, self.box.files.stream("large"))) == LARGE
        return watch.ms

    def stream(self):
        with Stopwatch() as watch:
            assert sum(len(chunk.data) for chunk in self.box.stream(["cat", "large"])) == LARGE
        return watch.ms

    @cached_property
    def origin(self):
        port = tunnels.origin(self._stack, self._peers_image)
        return self.box.network.allow(f"origin.test:{port}").host

    def curl(self, *arguments):
        *options, path = arguments
        return self.box.exec(["curl", *options, f"http://{self.origin}/{path}"]).stdout
