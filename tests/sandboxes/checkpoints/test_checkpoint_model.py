"""Odd files meet checkpoints, copies and crashes, and are compared with a plain model."""

import copy
import hashlib
import itertools
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from sandboxd import Client, errors
from tests.harness import until
from tests.harness.daemon import Daemon
from tests.harness.trees import describe

PATHS = ["a", "b", "d/a", "d/b", "/tmp/a"]
HOLE = 1 << 20
paths, letters = st.sampled_from(PATHS), st.sampled_from([b"x", b"y", b"z"])
_names = (f"t{n}" for n in itertools.count())

# It runs in the interpreter, which so has files open and mapped at every checkpoint.
HELPERS = """
import contextlib, mmap, os
writers, maps = {}, {}

@contextlib.contextmanager
def opened(*paths):
    modes = [(path, os.stat(path).st_mode, os.chmod(path, 0o700)) for path in paths]
    yield
    for path, mode, _ in reversed(modes):
        os.chmod(path, mode)

def remove(path):
    with contextlib.suppress(FileNotFoundError):
        os.remove(path)

def handle(path):
    if (inode := os.stat(path).st_ino) not in writers:
        with opened(path):
            writers[inode] = open(path, "r+b", buffering=0)
    return writers[inode]

def mapped(path):
    if (file := handle(path)) not in maps:
        maps[file] = mmap.mmap(file.fileno(), 1)
    return maps[file]
"""


@dataclass(eq=False)
class File:
    data: bytes
    has_holes: bool
    mode: int = 0o644


@dataclass
class Tree:
    nodes: dict
    """A path has a `File`, which its hard links share, or a symbolic link's target."""
    mode_of_d: int = 0o755

    def described(self):
        found, first_names = {"d": ["directory", self.mode_of_d]}, {}
        for path in filter(self.nodes.get, PATHS):
            if isinstance(node := self.nodes[path], str):
                found[path] = ["symlink", node]
            else:
                digest, name = (
                    hashlib.sha1(node.data).hexdigest(),
                    first_names.setdefault(node, path),
                )
                found[path] = ["file", node.mode, digest, name, node.has_holes]
        return found


class Machine(RuleBasedStateMachine):
    def __init__(self, daemon, scratch):
        super().__init__()
        self.daemon, self.scratch = daemon, scratch
        self.box = daemon.client.sandbox(next(_names))
        self.tree, self.saved = Tree({}), {}

    def teardown(self):
        self.box.delete()

    def check(self, box=None, daemon=None):
        found = describe(daemon or self.daemon, box or self.box, ["d", *PATHS])
        assert found == self.tree.described()

    def do(self, code):
        setup = f"if not globals().get('writers'): exec({HELPERS!r})"
        result = self.box.run_python(f"{setup}\nwith opened('d'): {code}")
        assert not result.error, result.error

    def file_at(self, path):
        return node if isinstance(node := self.tree.nodes.get(path), File) else None

    def note_latest(self):
        self.saved[self.box.checkpoints.list()[-1].id] = copy.deepcopy(self.tree)

    def pick(self, choice):
        return sorted(self.saved)[choice % len(self.saved)]

    def move_to(self, box):
        self.box.delete()
        self.box = box
        self.saved = {c.id: self.saved[c.id] for c in box.checkpoints.list()}
        self.check()

    @initialize()
    def begin(self):
        self.box.files.mkdir("d")
        self.create("a", b"x", 5000, True)
        self.link("a", "d/a")
        self.create("b", b"y", 1_200_000, False)
        self.write_through_a_map("b", b"z")
        self.checkpoint()

    @rule(
        path=paths, letter=letters, size=st.sampled_from([1, 5000, 1_200_000]), hole=st.booleans()
    )
    def create(self, path, letter, size, hole):
        self.tree.nodes[path] = File(letter * size + bytes(HOLE * hole), hole)
        self.do(
            f"remove({path!r}); open({path!r}, 'wb').write({letter} * {size});"
            f" os.truncate({path!r}, {size + HOLE * hole})"
        )

    @rule(path=paths, letter=letters)
    def append_through_an_open_file(self, path, letter):
        if file := self.file_at(path):
            file.data += letter
            self.do(f"handle({path!r}).seek(0, 2); handle({path!r}).write({letter})")

    @rule(path=paths, letter=letters)
    def write_through_a_map(self, path, letter):
        if file := self.file_at(path):
            file.data = letter + file.data[1:]
            self.do(f"mapped({path!r})[:] = {letter}")

    @rule(old=st.sampled_from(PATHS[:4]), new=st.sampled_from(PATHS[:4]))
    def link(self, old, new):
        if old != new and (file := self.file_at(old)):
            self.tree.nodes[new] = file
            self.do(f"remove({new!r}); os.link({old!r}, {new!r})")

    @rule(path=paths, to=st.sampled_from(["d", "/etc", "nowhere", None]))
    def replace_by_a_symlink_or_nothing(self, path, to):
        self.tree.nodes[path] = to
        self.do(f"remove({path!r}); {to!r} and os.symlink({to!r}, {path!r})")

    @rule(path=paths, mode=st.sampled_from([0, 0o200, 0o444, 0o4755]))
    def change_a_mode(self, path, mode):
        if file := self.file_at(path):
            file.mode = mode & 0o777  # A later write would clear the set-user-ID bit.
            self.do(f"os.chmod({path!r}, {file.mode})")
        else:
            self.tree.mode_of_d = mode
            self.box.exec(f"chmod {mode:05o} d")

    @rule()
    def checkpoint(self):
        self.box.checkpoints.take()
        self.note_latest()

    @rule(choice=st.integers(0, 99))
    def restore(self, choice):
        self.box.checkpoints.restore(number := self.pick(choice))
        self.note_latest()
        self.tree = copy.deepcopy(self.saved[number])
        self.check()

    @rule(choice=st.integers(0, 99))
    def delete_a_checkpoint(self, choice):
        if len(self.saved) > 1:
            self.box.checkpoints.delete(number := self.pick(choice))
            del self.saved[number]

    @rule(choice=st.none() | st.integers(0, 99))
    def fork(self, choice):
        number = None if choice is None else self.pick(choice)
        fork = self.box.fork(next(_names), checkpoint=number)
        if number:
            self.tree = copy.deepcopy(self.saved[number])
        else:
            self.note_latest()
        self.move_to(fork)

    @rule()
    def export(self):
        self.box.export(archive := self.scratch / "export.tar")
        self.note_latest()
        (imported := self.daemon.client.sandbox(next(_names))).load(archive)
        self.move_to(imported)

    @rule()
    def back_up(self):
        assert self.daemon.cli("backup", backup := self.scratch / "backup").returncode == 0
        self.note_latest()
        home = self.scratch / next(_names)
        assert self.daemon.cli("restore", backup, "--state", home / "sandboxd").returncode == 0
        with Daemon(home, pool_size=0) as other:
            self.check(other.client.sandbox(self.box.thread), other)
        self.check()

    @rule(with_volume=st.booleans())
    def lose_the_container(self, with_volume):
        container = self.daemon.container(self.box)
        container.remove(force=True)
        latest = copy.deepcopy(self.saved[max(self.saved)])
        if with_volume:
            self.daemon.docker.volumes.get(container.name).remove()
            self.tree = latest
        self.tree.nodes["/tmp/a"] = latest.nodes.get("/tmp/a")
        until(lambda: self.box.info().state == "deep-asleep")
        self.check()

    @rule(choice=st.integers(0, 99))
    def crash_in_a_restore(self, choice):
        """The daemon is killed once it has taken the checkpoint that comes first."""
        number, count = self.pick(choice), len(self.saved)
        box = Client(self.daemon.url, self.daemon.token).sandbox(self.box.thread)
        with ThreadPoolExecutor() as threads, suppress(errors.ConnectionFailed):
            call = threads.submit(box.checkpoints.restore, number)
            until(lambda: len(self.box.checkpoints.list()) > count)
            self.daemon.restart()
            call.result()
        self.note_latest()
        found = describe(self.daemon, self.box, ["d", *PATHS])
        if found != self.tree.described():
            self.tree = copy.deepcopy(self.saved[number])
        self.check()


@pytest.mark.timeout(1800)
@pytest.mark.parametrize(
    ("examples", "steps"), [(2, 25), pytest.param(20, 40, marks=pytest.mark.long)]
)
def test_any_series_of_edits_copies_and_crashes(start_daemon, tmp_path, examples, steps):
    daemon = start_daemon(pool_size=1)
    chosen = settings(
        max_examples=examples,
        stateful_step_count=steps,
        suppress_health_check=list(HealthCheck),
        phases=[Phase.generate],  # Shrinking would take many minutes of containers.
    )
    run_state_machine_as_test(lambda: Machine(daemon, tmp_path), settings=chosen)
