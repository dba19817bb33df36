"""The table of commands: starts them, reaps them and times them out."""

from __future__ import annotations

import os
import signal
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

from ..limits.activity import WorkMeter
from ..limits.quota import Quota
from ..link.connection import Refused
from ..system import families, processes
from ..system.cgroup import Cgroup
from ..system.loop import EpollLoop
from .command import Command, lock
from .journal import Journal
from .output import OutputBuffer, stdout_and_stderr
from .retention import MAX_FINISHED, Retention
from .spawn import CannotRun, Spawner, open_input, open_terminal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

MAX_RUNNING = 256
TERMINAL_BUFFER = 1 << 20


class Supervisor:
    """Owns every command and terminal of the sandbox, and reaps every process.

    Hold `lock` to call a method that changes a command, unless the method takes the lock itself.
    """

    def __init__(
        self, loop: EpollLoop, cgroup: Cgroup, quota: Quota, activity: WorkMeter, journal_path: str
    ) -> None:
        self._loop, self._cgroup, self._quota, self._activity = loop, cgroup, quota, activity
        self._spawner = Spawner()
        self._journal = Journal(journal_path, MAX_FINISHED)
        self.commands: dict[str, Command] = {}
        self._paused: dict[object, list[Command]] = {}
        """The commands whose timeouts are paused, by the key of each pause."""
        self._running: set[Command] = set()
        self._on_exit: dict[int, Callable[[int], None]] = {}
        """What to call, with its exit status, when the process with each id has been reaped."""
        self._retention = Retention(self.commands)
        self._notices: deque[str] = deque(maxlen=8)
        self._last_ended = time.monotonic()

        self._signals, wakeup = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
        for number in (signal.SIGCHLD, signal.SIGALRM):
            signal.signal(number, lambda *_: None)
        loop.add_reader(self._signals, self._on_signal)

    def get(self, id: str) -> Command:
        """Return the command that has this id, or refuse the call if there is none."""
        if command := self.commands.get(id):
            return command
        self._refuse_if_lost(id)
        raise Refused("not-found", f"There is no command {id!r} in this sandbox.")

    def with_marks(self, marks: set[int]) -> list[Command]:
        """Return the commands whose families have these marks."""
        return [command for command in self.commands.values() if command.mark in marks]

    def _refuse_if_lost(self, id: str) -> None:
        if self._journal.ran_before_restart(id):
            raise Refused(
                "command-lost",
                f"Command {id!r} was started before the sandbox restarted, and its result is lost."
                " To run it again, use a new id.",
            )

    def announce(self, notice: str) -> None:
        """Add a notice to the result of the next command that starts."""
        with lock:
            if notice not in self._notices:
                self._notices.append(notice)

    def take_notices(self) -> list[str]:
        """Return the notices that wait for the next command, and forget them."""
        with lock:
            notices = list(self._notices)
            self._notices.clear()
            return notices

    def idle_seconds(self) -> float:
        """Return the time since a command last ended, or 0 while one with a timeout runs.

        A command without a timeout may be a server, so it keeps the sandbox awake only while
        someone waits for it.
        """
        with lock:
            if any(command.timer.deadline for command in self._running):
                return 0.0
            return time.monotonic() - self._last_ended

    def find_or_make_room(self, id: str, text: str) -> Command | None:
        """Return the command that has this id, or else make room for a new one and return None.

        The call is refused if the id belongs to another text, or was used before a restart.
        """
        if known := self.commands.get(id):
            if known.fingerprint != hash(text):
                raise Refused("conflict", f"The id {id!r} belongs to `{known.label}`.")
            return known
        self._refuse_if_lost(id)
        self._make_room()
        return None

    def prepare(self, new: Command) -> bool:
        """Note that a command is about to start, and return whether it may write files."""
        if not new.is_terminal:
            self._journal.record(new.id)
        new.cgroup_counts = self._cgroup.counts()
        self._activity.note_start()
        return self._quota.may_start_writer()

    def register(self, new: Command) -> None:
        """Add a command to the table as running, and give it the notices that were waiting."""
        self.commands[new.id] = new
        self._running.add(new)
        if not new.is_terminal:
            new.notices += self.take_notices()

    def start_timer(self, command: Command, timeout: float | None) -> None:
        if timeout is not None and command.running:
            command.timer.start(timeout)
            self._set_alarm()

    def pause_timeouts(self, key: object, commands: list[Command]) -> None:
        """Pause these commands' timeouts until `resume_timeouts` is called with the same key."""
        self._paused[key] = commands
        for command in commands:
            command.timer.pause()

    def resume_timeouts(self, key: object) -> list[Command]:
        """End the pause that has this key, if there is one, and return its commands."""
        if key not in self._paused:
            return []
        with lock:
            commands = self._paused.pop(key, [])
            for command in commands:
                command.timer.resume()
            self._set_alarm()
            return commands

    @contextmanager
    def timeouts_paused(self) -> Iterator[None]:
        """Pause every timeout that is running, for the length of the block."""
        key = object()
        with lock:
            self.pause_timeouts(key, [each for each in self._running if each.timer.deadline])
        try:
            yield
        finally:
            self.resume_timeouts(key)

    def end_all(self, cause: str) -> None:
        """Kill every process, and add `cause` as a notice to each running command."""
        with lock:
            for command in self._running:
                command.notices.append(cause)
            with suppress(ProcessLookupError):
                os.kill(-1, signal.SIGKILL)
            self._reap_killed(len(list(processes.pids())))

    def start_helper(
        self, argv: list[str], stdio: list[int], on_exit: Callable[[int], None]
    ) -> tuple[int, int]:
        """Start a process that is not a command, and return its id and its mark.

        `on_exit` gets its exit code, or the negative number of the signal that killed it.
        """
        mark = families.new_mark()
        self._activity.note_start()
        if not self._quota.may_start_writer():
            raise Refused("conflict", "The sandbox is far over its disk limit. Delete some files.")
        try:
            pid = self._spawner.spawn(argv, stdio, mark=mark, env={})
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
        timeout: float | None,
        max_output: int,
        reader: str | None,
        **options: Any,
    ) -> Command:
        """Start a command, or return the one that already has this id.

        `stdin` is the input, the path of a file that holds it, or None to leave a pipe open for it.
        `options` go to `Spawner.spawn`: `env`, `cwd`, `user` and `login`.
        """
        text = command if isinstance(command, str) else " ".join(command)
        with lock, ExitStack() as child_ends:
            if known := self.find_or_make_room(id, text):
                return known
            new = Command(self._loop, id, text, stdout_and_stderr(max_output), reader)
            may_write = self.prepare(new)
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
            self._launch(new, command, stdio, sealed=not may_write, **options)
            self.start_timer(new, timeout)
            return new

    def terminal(self, *, id: str, user: str, env: dict[str, str], rows: int, cols: int) -> Command:
        """Return the running terminal that has this id, or start a shell in a new one."""
        with lock:
            if (known := self.commands.get(id)) and known.running:
                return known
            self._make_room()
            new = Command(self._loop, id, "bash", [OutputBuffer(0, TERMINAL_BUFFER)], reader=None)
            may_write = self.prepare(new)
            master, slave = open_terminal(rows, cols)
            new.stdin = os.dup(master)
            new.collect([master])
            try:
                self._launch(new, ["/bin/bash"], [slave], env=env, user=user, sealed=not may_write)
            finally:
                os.close(slave)
            return new

    def _make_room(self) -> None:
        """Refuse a command past MAX_RUNNING, and free places if the process limit is near."""
        if len(self._running) >= MAX_RUNNING:
            raise Refused("too-many", f"This sandbox already runs {MAX_RUNNING} commands.")
        if self._cgroup.crowded():
            self.end_largest_family()

    def _launch(
        self, new: Command, command: str | list[str], stdio: list[int], **options: Any
    ) -> None:
        """Start a command's process and register it. One that cannot be run finishes at once."""
        try:
            new.pid = self._spawner.spawn(command, stdio, mark=new.mark, **options)
        except CannotRun as failure:
            self.register(new)
            new.outputs[-1].append(str(failure).encode())
            self.finish(new, failure.exit_code)
        except BaseException:
            new.finish(126)
            raise
        else:
            self.register(new)
            self._on_exit[new.pid] = partial(self._on_command_exit, new)

    def end_largest_family(self) -> None:
        """Kill the largest family, because at the process limit nothing can start, even `kill`."""
        limit = self._cgroup.task_limit
        cause = f"The sandbox was at its limit of {limit} processes and threads"
        self.end_family(families.largest(), cause)

    def end_family(self, mark: int, cause: str) -> None:
        """Kill a family, and say so in a notice whose first words are `cause`."""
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
        """Reap `count` killed processes, for 2 s at most. Until then they count to the limit."""
        deadline = time.monotonic() + 2
        while count > 0 and time.monotonic() < deadline:
            count -= self._reap()
            time.sleep(0.001)

    def _set_alarm(self) -> None:
        """Ask for SIGALRM at the earliest deadline of any command."""
        deadlines = [c.timer.deadline for c in self._running if c.timer.deadline]
        if deadlines:
            signal.setitimer(signal.ITIMER_REAL, max(min(deadlines) - time.monotonic(), 1e-4))

    def _on_signal(self) -> None:
        """Handle SIGCHLD and SIGALRM: reap what has ended, and time out what is overdue."""
        with suppress(BlockingIOError):
            os.read(self._signals, 65536)
        with lock:
            self._reap()
            for command in list(self._running):
                if command.timer.deadline and command.timer.deadline <= time.monotonic():
                    command.timer.deadline = None
                    command.timed_out = True
                    command.on_timeout()
            self._set_alarm()

    def _reap(self) -> int:
        """Reap every ended child, and return how many. As PID 1, the guest inherits all orphans."""
        reaped = 0
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                reaped += 1
                if on_exit := self._on_exit.pop(ended[0], None):
                    on_exit(os.waitstatus_to_exitcode(ended[1]))
        return reaped

    def _on_command_exit(self, command: Command, status: int) -> None:
        command.signal = -status if status < 0 else None
        self.finish(command, 128 - status if status < 0 else status)

    def finish(self, command: Command, exit_code: int) -> None:
        """End a command with this exit code, and add notices about the limits that it met."""
        self._running.discard(command)
        command.notices += self._cgroup.notices_since(command.cgroup_counts)
        command.notices += self._quota.notices_after(exit_code)
        command.finish(exit_code)
        self._last_ended = time.monotonic()
        self._retention.add(command)
