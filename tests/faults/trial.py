"""Runs the workload while faults come at random moments, and then checks the whole daemon."""

import random
import signal
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import docker

from tests.harness import until
from tests.harness.disk import full
from tests.harness.provider import Step

from .workload import Worker


class Trial:
    def __init__(self, daemon, engine, model, web, seed):
        self.daemon, self.engine, self.model = daemon, engine, model
        self.random = random.Random(seed)
        self.workers = [Worker(daemon, model, web, f"{seed} {n}") for n in range(3)]
        self._work = []
        self._removed = set()

    def kill_daemon(self):
        self.daemon.restart()

    def _some_container(self):
        return self.random.choice([c["Names"][0][1:] for c in self.daemon.containers()] or ["none"])

    def kill_container(self):
        with suppress(docker.errors.APIError):  # It has stopped or gone meanwhile.
            self.daemon.docker.api.kill(self._some_container())

    def remove_container(self):
        self._removed.add(name := self._some_container())
        with suppress(docker.errors.APIError):
            self.daemon.docker.api.remove_container(name, force=True)

    def restart_engine(self):
        self.engine.stop()
        self.engine.start()

    def kill_engine(self):
        self.engine.stop(signal.SIGKILL)
        self.engine.start()

    def fill_disk(self):
        with full(self.daemon.state):
            self._let_work()

    def cut_stream(self):
        self.model.will(Step("Half", fault="cut"))

    FAULTS = (kill_daemon, kill_container, remove_container, restart_engine, fill_disk, cut_stream)

    def _let_work(self):
        def steps():
            return sum(worker.steps for worker in self.workers)

        due = steps() + self.random.randint(5, 40)
        until(lambda: steps() >= due or self._failed(), 120, "The workload is stuck.")

    def _failed(self):
        return any(work.done() for work in self._work)

    def run(self, count, kinds):
        """Each kind of fault comes equally often. Returns what was done, in words."""
        faults = [kinds[n % len(kinds)] for n in range(count)]
        self.random.shuffle(faults)
        with ThreadPoolExecutor() as pool:
            stop = threading.Event()
            self._work = [pool.submit(worker.work, stop) for worker in self.workers]
            try:
                for fault in faults:
                    self._let_work()
                    if not self._failed():
                        fault(self)
            finally:
                stop.set()
        for work in self._work:
            work.result()
        self.model.steps.clear()
        for worker in self.workers:
            worker.check()
        self._check_nothing_is_orphaned()
        unsure = sum((worker.unsure for worker in self.workers), Counter())
        return f"{count} faults in {sum(w.steps for w in self.workers)} steps; met {dict(unsure)}"

    def _check_nothing_is_orphaned(self):
        """Deleting what users can see must leave the pool alone."""
        daemon = self.daemon
        for info in daemon.client.threads():
            daemon.client.thread(info.id).delete()
        for info in daemon.client.sandboxes():
            if "-" in info.thread:  # A worker's fork. The agent must clear up its own.
                daemon.client.sandbox(info.thread).delete()

        def leftovers():
            self._remove_expected_strays()
            rows, stored = daemon.stored_blobs(), daemon.state.glob("content/packs/*/*")
            pooled = daemon.containers(), daemon.volumes(), list(daemon.state.glob("links/*"))
            return [*rows, *stored, *daemon.client.sandboxes(), *(p for p in pooled if len(p) != 1)]

        until(lambda: not leftovers(), 20, lambda: f"Something is orphaned: {leftovers()}")

    def _remove_expected_strays(self):
        """A pooled container holds the only proof that its volume is unused.

        If it is removed, and the daemon is killed before it notices, the volume must be kept.
        """
        host, log = self.daemon.client.host, self.daemon.log.read_text()
        for stray in host.strays():
            was_pooled = f"Made the sandbox {stray.container}" not in log
            if was_pooled and stray.container in self._removed:
                host.remove_stray(stray.id)
