"""Docker's own Python SDK, on the same image, without a network."""

import io
import tarfile
import tempfile
from functools import cached_property

import docker

from . import (
    BURST,
    FILES,
    LARGE,
    MAKE_LARGE,
    MAKE_SMALL_TREE,
    SMALL,
    Stopwatch,
    at_once,
    count_files,
    large,
    small_files,
)

HOME = "/home/user"


def _tar(name, data):
    member = tarfile.TarInfo(name)
    member.size = len(data)
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        archive.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


class Contender:
    def __init__(self, stack, image, **_):
        self.client, self.image, self._stack = docker.from_env(max_pool_size=BURST), image, stack
        self.container = self._run()
        stack.callback(self.container.remove, force=True)
        self.container.exec_run(["bash", "-c", MAKE_LARGE])

    def _run(self, image=None):
        return self.client.containers.run(
            image or self.image, ["sleep", "infinity"], detach=True, network_mode="none"
        )

    def cold_thread(self):
        with Stopwatch() as watch:
            container = self._run()
            assert container.exec_run(["true"]).exit_code == 0
        container.remove(force=True)
        return watch.ms

    warm_thread = cold_thread  # It has no pool.

    def burst(self):
        def first_result(_):
            container = self._run()
            assert container.exec_run(["true"]).exit_code == 0
            return container

        ms, containers = at_once(first_result)
        at_once(lambda number: containers[number].remove(force=True))
        return ms

    @cached_property
    def terminal(self):
        return self.container.exec_run(["cat"], tty=True, stdin=True, socket=True).output._sock

    def keystroke(self):
        terminal = self.terminal
        with Stopwatch() as watch:
            terminal.sendall(b"x")
            assert terminal.recv(100) == b"x"
        return watch.ms

    def files_in(self):
        files = small_files(self._stack)
        self.container.exec_run(["rm", "-rf", "files"])
        with Stopwatch() as watch:
            with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
                archive.add(files, "files")
            assert self.container.put_archive(HOME, buffer.getvalue())
        return watch.ms

    def files_out(self):
        if self.container.exec_run(["test", "-e", "files"]).exit_code:
            self.files_in()
        with tempfile.TemporaryDirectory() as directory:
            with Stopwatch() as watch:
                content = b"".join(self.container.get_archive(f"{HOME}/files")[0])
                with tarfile.open(fileobj=io.BytesIO(content)) as archive:
                    archive.extractall(directory, filter="data")
            assert count_files(directory) == FILES
        return watch.ms

    def true(self):
        with Stopwatch() as watch:
            assert self.container.exec_run(["true"]).exit_code == 0
        return watch.ms

    def wake(self):
        self.container.stop(timeout=0)
        with Stopwatch() as watch:
            self.container.start()
            self.true()
        return watch.ms

    deep_wake = wake

    def fork(self):
        source = self._run()
        source.exec_run(["bash", "-c", MAKE_SMALL_TREE])
        with Stopwatch() as watch:
            fork = self._run(image := source.commit())
            assert fork.exec_run(["test", "-e", "50/20"]).exit_code == 0
        for made in (source, fork, image):
            made.remove(force=True)
        return watch.ms

    def _put(self, name, data):
        archive = _tar(name, data)  # Packing is left out, in the peer's favour.
        with Stopwatch() as watch:
            assert self.container.put_archive(HOME, archive)
        return watch.ms

    def small_write(self):
        return self._put("small", SMALL.encode())

    def upload(self):
        ms = self._put("uploaded", large())
        assert self.container.exec_run(["rm", "uploaded"]).exit_code == 0
        return ms

    def download(self):
        with Stopwatch() as watch:
            assert sum(map(len, self.container.get_archive(f"{HOME}/large")[0])) > LARGE
        return watch.ms

    def stream(self):
        with Stopwatch() as watch:
            output = self.container.exec_run(["cat", "large"], stream=True).output
            assert sum(map(len, output)) == LARGE
        return watch.ms
