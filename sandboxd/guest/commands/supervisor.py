"""The table of commands: starts them, reaps them and times them out."""

from __future__ import annotations

import itertools
import os
import signal
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

from ..link.connection import Refused
from ..system import families
from ..system.cgroup import Cgroup
from ..system.loop import Loop
from .command import Command, lock
from .journal import Journal
from .output import Output
from .retention import MAX_FINISHED, Retention
from .spawn import CannotRun, Spawner, open_input, open_terminal

MAX_RUNNING = 256
TERMINAL_BUFFER = 1 << 20
_FIRST_MARK = 1 << 40


class Supervisor:
    def __init__(self, loop: Loop, journal_path: str) -> None:
        self._loop = loop
        self._spawner = Spawner()
        self._cgroup = Cgroup()
        self._journal = Journal(journal_path, MAX_FINISHED)
        self._marks = itertools.count(_FIRST_MARK)
        self.commands: dict[str, Command] = {}
        self.on_start: Callable[[], bool] = lambda: True
        """Called before a process starts. It answers whether that may write files."""
        self.on_finish: Callable[[int], list[str]] = lambda _: []
        self._running: set[Command] = set()
        self._on_exit: dict[int, Callable[[int], None]] = {}
        self._retention = Retention(self.commands)
        self._notices: deque[str] = deque(maxlen=8)
        self._last_ended = time.monotonic()

        self._signals, wakeup = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
        for number in (signal.SIGCHLD, signal.SIGALRM):
            signal.signal(number, lambda *_: None)
        loop.add_reader(self._signals, self._on_signal)

    def get(self, id: str) -> Command:
        if command := self.commands.get(id):
            return command
        self._refuse_if_lost(id)
        raise Refused("not-found", f"There is no command {id!r} in this sandbox.")

    def with_marks(self, marks: set[int]) -> list[Command]:
        """The latest command of each family."""
        return list({c.mark: c for c in self.commands.values() if c.mark in marks}.values())

    def _refuse_if_lost(self, id: str) -> None:
        if self._journal.ran_before_restart(id):
            raise Refused(
                "command-lost",
                f"Command {id!r} was started before the sandbox restarted, and its result is lost."
                " To run it again, use a new id.",
            )

    def announce(self, notice: str) -> None:
        """In the next command's result."""
        with lock:
            if notice not in self._notices:
                self._notices.append(notice)

    def take_notices(self) -> list[str]:
        with lock:
            notices = list(self._notices)
            self._notices.clear()
            return notices

    def idle_seconds(self) -> float:
        """A command without a timeout may be a server, so it counts only while someone waits."""
        with lock:
            if any(command.timer.deadline for command in self._running):
                return 0.0
            return time.monotonic() - self._last_ended

    def find(self, id: str, text: str) -> Command | None:
        """The command that has this id, or None once there is room for a new one."""
        if known := self.commands.get(id):
            if known.fingerprint != hash(text):
                raise Refused("conflict", f"The id {id!r} belongs to `{known.label}`.")
            return known
        self._refuse_if_lost(id)
        self._make_way()
        return None

    def make(self, id: str, text: str, max_output: int, reader: str | None) -> Command:
        self._journal.record(id)
        outputs = [Output(max_output // 2, max_output - max_output // 2) for _ in range(2)]
        return self._make(id, text, outputs, reader)

    def _make(self, id: str, text: str, outputs: list[Output], reader: str | None) -> Command:
        new = Command(self._loop, id, text, next(self._marks), outputs, reader)
        new.cgroup_counts = self._cgroup.counts()
        self._spawner.seals = not self.on_start()
        return new

    def enter(self, new: Command) -> None:
        self.commands[new.id] = new
        self._running.add(new)
        if not new.is_terminal:
            new.notices += self.take_notices()

    def start_timer(self, command: Command, timeout: float | None) -> None:
        if timeout is not None and command.running:
            command.timer.start(timeout)
            self.set_alarm()

    @contextmanager
    def timeouts_paused(self) -> Iterator[None]:
        with lock:
            timers = [command.timer for command in self._running if command.timer.deadline]
            for timer in timers:
                timer.pause()
        try:
            yield
        finally:
            with lock:
                for timer in timers:
                    timer.resume()
                self.set_alarm()

    def end_all(self, cause: str) -> None:
        """Kill every process. The results of running commands say why."""
        with lock:
            for command in self._running:
                command.notices.append(cause)
            with suppress(ProcessLookupError):
                os.kill(-1, signal.SIGKILL)
            self._reap_killed(len(list(families.processes())))

    def start_helper(
        self, argv: list[str], stdio: list[int], on_exit: Callable[[int], None]
    ) -> tuple[int, int]:
        """A process that is no command. Returns its id and its mark."""
        mark, self._spawner.seals = next(self._marks), False
        if not self.on_start():
            raise Refused("conflict", "The sandbox is far over its disk limit. Delete some files.")
        try:
            pid = self._spawner.spawn(argv, stdio, mark=mark, env={}, cwd="", user="user")
        except CannotRun as failure:
            raise Refused("conflict", str(failure)) from None
        self._on_exit[pid] = on_exit
        return pid, mark

    def start(
        self,
        *,
        id: str,
        command: str | list[str],
        stdin: bytes | str | None,
        env: dict[str, str],
        cwd: str,
        user: str,
        login: bool,
        timeout: float | None,
        max_output: int,
        reader: str | None,
    ) -> Command:
        """Or find the command that has this id. `stdin` is data, a path, or None if left open."""
        text = command if isinstance(command, str) else " ".join(command)
        with lock, ExitStack() as child_ends:
            if known := self.find(id, text):
                return known
            new = self.make(id, text, max_output, reader)
            if stdin is None:
                source, new.stdin = os.pipe()
                os.set_blocking(new.stdin, False)
            else:
                source = open_input(stdin)
            (out, out_sink), (err, err_sink) = os.pipe(), os.pipe()
            stdio = [source, out_sink, err_sink]
            for fd in stdio:
                child_ends.callback(os.close, fd)
            new.collect([out, err])
            self._launch(new, command, stdio, env, cwd, user, login)
            self.start_timer(new, timeout)
            return new

    def terminal(self, *, id: str, user: str, env: dict[str, str], rows: int, cols: int) -> Command:
        """The running shell with this id, or a new one."""
        with lock:
            if (known := self.commands.get(id)) and known.running:
                return known
            self._make_way()
            new = self._make(id, "bash", [Output(0, TERMINAL_BUFFER)], reader=None)
            master, slave = open_terminal(rows, cols)
            new.stdin = os.dup(master)
            new.collect([master])
            try:
                self._launch(new, ["/bin/bash"], [slave], env, "", user)
            finally:
                os.close(slave)
            return new

    def _make_way(self) -> None:
        if len(self._running) >= MAX_RUNNING:
            raise Refused("too-many", f"This sandbox already runs {MAX_RUNNING} commands.")
        if self._cgroup.crowded():
            self.end_largest_family()

    def _launch(
        self,
        new: Command,
        command: str | list[str],
        stdio: list[int],
        env: dict[str, str],
        cwd: str,
        user: str,
        login: bool = False,
    ) -> None:
        try:
            new.pid = self._spawner.spawn(
                command, stdio, mark=new.mark, env=env, cwd=cwd, user=user, login=login
            )
        except CannotRun as failure:
            self.enter(new)
            new.outputs[-1].append(str(failure).encode())
            self.finish(new, failure.exit_code)
        except BaseException:
            new.finish(126)
            raise
        else:
            self.enter(new)
            self._on_exit[new.pid] = partial(self._ended, new)

    def end_largest_family(self) -> None:
        """At the process limit nothing can start, not even `kill`, so the guest clears the way."""
        limit = self._cgroup.task_limit
        cause = f"The sandbox was at its limit of {limit} processes and threads"
        self.end_family(families.largest(), cause)

    def end_family(self, mark: int, cause: str) -> None:
        with lock:
            owner = next(iter(self.with_marks({mark})), None)
            count = families.kill(mark)
            starter = f"`{owner.label}`" if owner else "earlier work"
            notice = f"{cause}, so {count} processes started by {starter} were killed."
            self.announce(notice)
            if owner and owner.running:
                owner.notices.append(notice)
            self._reap_killed(count)

    def _reap_killed(self, count: int) -> None:
        """A killed process keeps its place until it is reaped."""
        deadline = time.monotonic() + 2
        while count > 0 and time.monotonic() < deadline:
            count -= self._reap()
            time.sleep(0.001)

    def set_alarm(self) -> None:
        deadlines = [c.timer.deadline for c in self._running if c.timer.deadline]
        if deadlines:
            signal.setitimer(signal.ITIMER_REAL, max(min(deadlines) - time.monotonic(), 1e-4))

    def _on_signal(self) -> None:
        with suppress(BlockingIOError):
            os.read(self._signals, 65536)
        with lock:
            self._reap()
            for command in list(self._running):
                if command.timer.deadline and command.timer.deadline <= time.monotonic():
                    command.timer.deadline, command.timed_out = None, True
                    command.on_timeout()
            self.set_alarm()

    def _reap(self) -> int:
        """As PID 1, the guest also inherits every orphan."""
        reaped = 0
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                reaped += 1
                if on_exit := self._on_exit.pop(ended[0], None):
                    on_exit(os.waitstatus_to_exitcode(ended[1]))
        return reaped

    def _ended(self, command: Command, status: int) -> None:
        command.signal = -status if status < 0 else None
        self.finish(command, 128 - status if status < 0 else status)

    def finish(self, command: Command, exit_code: int) -> None:
        self._running.discard(command)
        command.notices += self._cgroup.notices_since(command.cgroup_counts)
        command.notices += self.on_finish(exit_code)
        command.finish(exit_code)
        self._last_ended = time.monotonic()
        self._retention.add(command)
