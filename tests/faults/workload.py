"""A mixed workload that keeps a record of what was acknowledged, and holds the daemon to it."""

import random
from collections import Counter
from contextlib import suppress

from sandboxd import Client, errors
from tests.harness import until
from tests.harness.provider import run
from tests.harness.watching import texts

# What a caller may meet during a fault. Such a call may or may not have taken effect.
UNSURE = (
    *(errors.ConnectionFailed, errors.SandboxFailed, errors.EngineError),
    *(errors.CommandLost, errors.Full),
)
# The image has bash and Python alone.
_FETCH = """exec 3<>/dev/tcp/127.0.0.1/3128
printf 'GET http://{host}{path} HTTP/1.0\\r\\n\\r\\n' >&3; read -r line <&3; echo $line"""


class Worker:
    """Uses one thread, a step at a time."""

    def __init__(self, daemon, model, web, seed):
        self.client, self.model, self.web = Client(daemon.url, daemon.token), model, web
        self.thread, self.host = self.client.create_thread(), f"origin.test:{web.port}"
        self.box, self.random = self.client.sandbox(self.thread.id), random.Random(seed)
        self.box.files.write("ran", "")
        self.commands, self.messages, self.doubtful = [], [], []
        self.files, self.sources, self.checkpoints, self.forks = {}, {}, {}, {}
        self.granted, self.permitted = False, set()  # None while it is unknown.
        self.steps, self.unsure = 0, Counter()

    def work(self, stop):
        often = [self.command, self.upload, self.grant, self.fetch, self.checkpoint, self.message]
        kinds = often * 2 + [self.retry, self.source, self.sleep, self.fork, self.fork_thread]
        while not stop.is_set():
            try:
                self.random.choice(kinds)(f"{self.thread.id}-{self.steps}")
            except UNSURE as error:
                self.unsure[type(error).__name__] += 1
                stop.wait(0.05)
            self.steps += 1

    def command(self, name):
        self.doubtful.append(name)
        if self.box.exec(f"echo {name} >>ran", id=name).exit_code == 0:
            self.commands.append(name)

    def retry(self, _):
        """As a caller does who missed the answer."""
        if self.doubtful:
            self.command(self.random.choice(self.doubtful[-5:]))

    def upload(self, name):
        self.box.files.write(f"files/{name}", content := self.random.randbytes(70_000))
        self.files[f"files/{name}"] = content

    def source(self, name):
        self.thread.add_source(name, content := self.random.randbytes(1000))
        self.sources[f"sources/{name}"] = content

    def grant(self, _):
        was, self.granted = self.check_grant(), None
        (self.box.network.revoke if was else self.box.network.allow)(self.host)
        self.granted = not was

    def check_grant(self):
        held = bool(self.box.network.grants())
        assert self.granted in (None, held), "A grant or a revocation was lost."
        return held

    def fetch(self, name):
        if self.granted is not False:
            self.permitted.add(f"/{name}")
        status = self.box.exec(_FETCH.format(host=self.host, path=f"/{name}")).stdout
        assert not (self.granted and " 403 " in status), "A grant was lost."

    def sleep(self, _):
        with suppress(errors.Conflict):  # A run is using it.
            self.box.sleep(deep=self.random.random() < 0.3)

    def checkpoint(self, _):
        self.checkpoints[self.box.checkpoints.take().id] = list(self.files)[-3:]

    def fork(self, name):
        """The one before it is deleted."""
        for old in list(self.forks):
            self.check_files(self.client.sandbox(old), self.forks.pop(old))
            self.client.sandbox(old).delete()
        if self.checkpoints:
            number = self.random.choice(list(self.checkpoints))
            self.box.fork(name, checkpoint=number)
            self.forks[name] = self.checkpoints[number]

    def fork_thread(self, _):
        with suppress(errors.Conflict):  # A fault kept the files of that time from being saved.
            self.thread.fork().delete()

    def message(self, name):
        self.model.will(run(f"echo by-agent-{name} >>ran"))
        self.messages.append(self.thread.send(name).text)

    def check_files(self, box, paths):
        for path in paths:
            assert box.files.exists(path), "A file was lost."
            assert box.files.read(path) == (self.files | self.sources)[path], "A file changed."

    def rests(self):
        waiting = [message for message in self.thread.inbox() if message.state == "waiting"]
        return not waiting and all(each.ended_at for each in self.thread.runs())

    def check(self):
        """Once the faults are over."""
        until(self.rests, 30, "A run is stuck.")
        self.thread.send("The last.")
        assert self.thread.wait().status == "finished"
        self.check_grant()
        seen = {path for path, _ in self.web.seen if self.thread.id in path}
        assert seen <= self.permitted, "A connection had no grant."

        ran = Counter(self.box.files.read_text("ran").split())
        assert set(ran.values()) <= {1}, "A command ran twice."
        assert set(self.commands) <= set(ran), "A command's work was lost."
        self.check_files(self.box, self.files | self.sources)
        for fork, paths in self.forks.items():
            self.check_files(self.client.sandbox(fork), paths)
        listed = {each.id for each in self.box.checkpoints.list()}
        assert set(self.checkpoints) <= listed, "A checkpoint was lost."

        heard = texts(self.thread, "message") + [message.text for message in self.thread.inbox()]
        assert len(set(heard)) == len(heard), "A message came twice."
        assert set(self.messages) <= set(heard), "A message was lost."
        ids = [event.id for event in self.thread.transcript()]
        assert ids == list(range(1, len(ids) + 1)), "An event was lost."
