"""Starts a command's first process. Callers take turns: this borrows process-wide state."""

from __future__ import annotations

import fcntl
import os
import signal
from contextlib import nullcontext, suppress
from functools import partial

from ...protocol.layout import HOME, PROXY_PORT
from ...transfer.disk import open_regular
from ..link.connection import Refused
from ..system import families, privileges, sealing
from .login import script as login_script

_MAX_SCRIPT_ARGUMENT = 128 * 1024 - 1  # The kernel's MAX_ARG_STRLEN, less the final NUL.
_NICENESS = 19  # Relative within the container. The guest must outrun a fork bomb.
_PROXY = f"http://127.0.0.1:{PROXY_PORT}"
_PROXY_VARIABLES = {
    "http_proxy": _PROXY,
    "https_proxy": _PROXY,
    "no_proxy": "localhost,127.0.0.1,::1",
}


class CannotRun(Exception):
    """The program could not be executed. That is a result, as it is in a shell."""

    def __init__(self, program: str, error: OSError) -> None:
        missing = isinstance(error, FileNotFoundError)
        super().__init__(f"{program}: {'command not found' if missing else error.strerror}\n")
        self.exit_code = 127 if missing else 126


def memory_file(content: bytes) -> int:
    fd = os.memfd_create("sandboxd")
    with open(fd, "wb", closefd=False) as file:
        file.write(content)
        file.seek(0)
    return fd


def open_input(stdin: bytes | str) -> int:
    if isinstance(stdin, bytes):
        return memory_file(stdin) if stdin else os.open(os.devnull, os.O_RDONLY)
    with open_regular(stdin) as file:
        return os.dup(file.fileno())


def open_terminal(rows: int, columns: int) -> tuple[int, int]:
    import termios

    master, slave = os.openpty()
    modes = termios.tcgetattr(slave)
    modes[0] |= 0o40000  # IUTF8, so that backspace erases a whole character.
    termios.tcsetattr(slave, termios.TCSANOW, modes)
    resize_terminal(master, rows, columns)
    return master, slave


def resize_terminal(master: int, rows: int, columns: int) -> None:
    import struct
    import termios

    fcntl.ioctl(master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))


class Spawner:
    def __init__(self) -> None:
        # Opened while the guest is still root, which then owns its /proc entries.
        self._oom_score = os.open("/proc/self/oom_score_adj", os.O_WRONLY)
        self.seals = False
        """Whether new processes are kept from writing files."""
        common = {**os.environ, **_PROXY_VARIABLES, "SHELL": "/bin/bash"}
        common |= {name.upper(): value for name, value in _PROXY_VARIABLES.items()}
        self._environments = {
            name: {**common, "HOME": home, "USER": name, "LOGNAME": name}
            for name, home in (("user", HOME), ("root", "/root"))
        }
        self._environments["user"]["PATH"] = f"{HOME}/.local/bin:{common['PATH']}"

    def spawn(
        self,
        command: str | list[str],
        stdio: list[int],
        *,
        mark: int,
        env: dict[str, str],
        cwd: str,
        user: str,
        login: bool = False,
    ) -> int:
        """`stdio` is three descriptors, or a terminal alone."""
        as_root = user == "root"
        if as_root and not privileges.root_allowed():
            raise Refused("forbidden", "This sandbox was made from a template that forbids root.")
        actions: list[tuple[int | str, ...]]
        if len(stdio) == 1:  # Opened by name after setsid, it becomes the controlling terminal.
            actions = [(os.POSIX_SPAWN_OPEN, 0, os.ttyname(stdio[0]), os.O_RDWR, 0)]
            actions += [(os.POSIX_SPAWN_DUP2, 0, target) for target in (1, 2)]
        else:
            actions = [(os.POSIX_SPAWN_DUP2, fd, target) for target, fd in enumerate(stdio)]

        script = None
        try:
            if isinstance(command, list):
                argv = command
            elif login:
                script = memory_file(login_script(command))
                actions += [(os.POSIX_SPAWN_DUP2, 0, 3), (os.POSIX_SPAWN_DUP2, script, 0)]
                argv = ["/bin/bash"]
            elif len(text := command.encode()) <= _MAX_SCRIPT_ARGUMENT:
                argv = ["/bin/bash", "-c", "--", command, "bash"]
            else:
                script = memory_file(text)
                actions.append((os.POSIX_SPAWN_DUP2, script, 3))
                argv = ["/bin/bash", "-c", 'eval "$(</dev/fd/3)" 3<&-', "bash"]
            try:
                os.chdir(os.path.join(HOME, cwd))
            except PermissionError:
                if not as_root:
                    raise
                enter = 'cd -- "$0" && exec -- "$@"'  # The guest has the user's permissions only.
                argv = ["/bin/bash", "-c", enter, os.path.join(HOME, cwd), *argv]
            return self._execute(argv, self._environments[user] | env, actions, mark, as_root)
        finally:
            os.chdir("/")
            if script is not None:
                os.close(script)

    def _execute(
        self,
        argv: list[str],
        env: dict[str, str],
        actions: list[tuple[int | str, ...]],
        mark: int,
        as_root: bool,
    ) -> int:
        os.putenv("PATH", env["PATH"])  # posix_spawnp searches its caller's PATH.
        families.set_mark(0, mark)
        os.write(self._oom_score, b"1000")  # Inherited: out of memory, the guest is killed last.
        spawn = partial(
            os.posix_spawnp,
            argv[0],
            argv,
            env,
            file_actions=actions,
            resetids=as_root,
            setsid=True,
            setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),  # Python ignores these.
        )
        try:
            with privileges.really_root() if as_root else nullcontext():
                pid = sealing.sealed(spawn) if self.seals else spawn()
        except OSError as error:
            raise CannotRun(argv[0], error) from None
        finally:
            os.write(self._oom_score, b"0")
        with suppress(OSError):  # It has ended already, or is root's.
            os.setpriority(os.PRIO_PGRP, pid, _NICENESS)
        return pid
