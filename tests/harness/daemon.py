"""Runs a real `sandboxd serve` with its own state, and cleans the engine up after it."""

import os
import re
import signal
import sqlite3
import subprocess
import sys
from collections import namedtuple
from contextlib import closing, suppress
from pathlib import Path

import docker
import httpx
import pexpect

from sandboxd import Client

from . import until

SANDBOXD = str(Path(sys.executable).with_name("sandboxd"))
Footprint = namedtuple("Footprint", "memory descriptors tasks")


class Daemon:
    """A daemon that runs for the length of a `with` block, which fails if it logged a traceback.

    `home` is a directory for its state and log. `policy` is the text of its default policy,
    `templates` maps names to templates' texts, and `env` adds environment variables. Other keyword
    arguments are settings: `idle_seconds=1` sets SANDBOXD_IDLE_SECONDS.
    """

    program = (SANDBOXD,)

    def __init__(self, home, policy=None, env=None, templates=(), **settings):
        self.home, self.state = home, settings.get("state", home / "sandboxd")
        self.policies, self.log = self.state / "policies", home / "daemon.log"
        self.env = {k: v for k, v in os.environ.items() if not k.startswith("SANDBOXD_")}
        self.env |= {"XDG_STATE_HOME": str(home), **(env or {})}
        self.settings = {"port": 0, **settings}
        self.docker = docker.from_env(environment=self.env)
        self.process = None
        home.mkdir(exist_ok=True)
        if policy is not None:
            self.policies.mkdir(parents=True)
            (self.policies / "default.toml").write_text(policy)

        for name, text in dict(templates).items():
            (self.state / "templates").mkdir(parents=True, exist_ok=True)
            (self.state / f"templates/{name}.toml").write_text(text)

    def start(self):
        """Start the daemon and wait until it serves. A restart keeps the port, for its clients."""
        settings = {f"SANDBOXD_{name.upper()}": str(v) for name, v in self.settings.items()}
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                [*self.program, "serve"],
                env=self.env | settings,
                stdout=subprocess.PIPE,
                stderr=log,
            )
        with self.process.stdout as out:
            served = re.search(rb"http://127.0.0.1:(\d+)", out.readline())
            self.console = out.readline().decode().partition(": ")[2].strip()
        assert served, self.log.read_text()
        self.url, self.settings["port"] = served[0].decode(), int(served[1])
        self.token = (self.state / "token").read_text()
        self.client = Client(self.url, self.token)
        headers = {"Authorization": f"Bearer {self.token}"}
        self.http = httpx.Client(base_url=self.url, headers=headers, timeout=60, trust_env=False)
        return self

    def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        self.process.wait(60)

    def kill(self):
        self.stop(signal.SIGKILL)

    def restart(self):
        """Kill the daemon, as in a crash, and start it again."""
        self.kill()
        self.start()

    def pool(self):
        """Return how many containers are ready in the pool."""
        return self.http.get("/healthz").json()["pool"]

    def settle(self):
        """Wait until a pool of the default size is full, so that refilling it slows nothing."""
        until(lambda: self.pool() == 3)

    def footprint(self):
        """Return the daemon's resident bytes, open descriptors and asyncio tasks."""
        metrics = dict(re.findall(r"^(\w+) (.+)", self.http.get("/metrics").text, re.MULTILINE))
        names = "process_resident_memory_bytes", "process_open_fds", "sandboxd_tasks"
        return Footprint(*(int(float(metrics[name])) for name in names))

    def cli(self, *arguments, **options):
        """Run a `sandboxd` command against this daemon. `options` go to `subprocess.run`."""
        if "input" not in options:
            options.setdefault("stdin", subprocess.DEVNULL)
        options = {"env": self.env, "capture_output": True, "text": True, "timeout": 120} | options
        return subprocess.run([*self.program, *map(str, arguments)], **options)

    def terminal(self, *arguments, **options):
        """Start a `sandboxd` command on a terminal, and return pexpect's handle on it."""
        env = self.env | {"TERM": "xterm"}
        child = pexpect.spawn(
            SANDBOXD, list(map(str, arguments)), env=env, encoding="utf-8", **options
        )
        child.delaybeforesend = None
        return child

    @property
    def id(self):
        """The id with which the daemon labels its containers and volumes."""
        with closing(sqlite3.connect(self.state / "sandboxd.db")) as database:
            return database.execute("select id from daemon").fetchone()[0]

    def stored_blobs(self):
        """Return one row, with its digest, for each blob in the content store."""
        with closing(sqlite3.connect(self.state / "content/index.db")) as database:
            return database.execute("select digest from blobs").fetchall()

    def stored_bytes(self):
        """Return the size of the content store's pack files."""
        total = 0
        for path in self.state.glob("content/packs/*/*"):
            with suppress(FileNotFoundError):
                total += path.stat().st_size
        return total

    def containers(self):
        return self.docker.api.containers(all=True, filters={"label": f"sandboxd.daemon={self.id}"})

    def volumes(self):
        return self.docker.volumes.list(filters={"label": f"sandboxd.daemon={self.id}"})

    def container(self, box):
        return self.docker.containers.get(box.info().container)

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()
        for container in self.containers():
            with suppress(docker.errors.NotFound):
                self.docker.api.remove_container(container["Id"], force=True)
        for volume in self.volumes():
            volume.remove()
        _, found, rest = self.log.read_text().partition("Traceback")
        assert not found, re.sub(r".*site-packages.*(\n    .*)*\n", "", rest)[:5000]
