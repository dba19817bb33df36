"""Starts a command's first process, and opens its input or its terminal."""

import fcntl
import os
import signal
import struct
from contextlib import ExitStack, nullcontext, suppress
from functools import partial

from ...protocol.layout import HOME, PROXY_PORT
from ...transfer.disk import open_regular
from ..limits import sealing
from ..link.connection import Refused
from ..system import families, privileges
from .login import login_script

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
    """Return the descriptor of a new file in memory that holds `content`, at its start."""
    fd = os.memfd_create("sandboxd")
    with open(fd, "wb", closefd=False) as file:
        file.write(content)
        file.seek(0)
    return fd


def open_input(stdin: bytes | str) -> int:
    """Return a descriptor from which to read these bytes, or the file at this path."""
    if isinstance(stdin, bytes):
        return memory_file(stdin) if stdin else os.open(os.devnull, os.O_RDONLY)
    with open_regular(stdin) as file:
        return os.dup(file.fileno())


def open_terminal(rows: int, columns: int) -> tuple[int, int]:
    """Open a pseudo-terminal, and return the descriptors of its master and its slave."""
    import termios

    master, slave = os.openpty()
    modes = termios.tcgetattr(slave)
    modes[0] |= 0o40000  # IUTF8, so that backspace erases a whole character.
    termios.tcsetattr(slave, termios.TCSANOW, modes)
    resize_terminal(master, rows, columns)
    return master, slave


def resize_terminal(master: int, rows: int, columns: int) -> None:
    import termios

    fcntl.ioctl(master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))


def _arguments_and_actions(
    command: str | list[str], stdio: list[int], login: bool, clean_up: ExitStack
) -> tuple[list[str], list[tuple[int | str, ...]]]:
    """Return a command's argv, and the actions with which posix_spawn sets up its descriptors.

    A script that is not passed as an argument goes into a file in memory, which `clean_up` closes.
    """
    actions: list[tuple[int | str, ...]]
    if len(stdio) == 1:  # Opened by name after setsid, it becomes the controlling terminal.
        actions = [(os.POSIX_SPAWN_OPEN, 0, os.ttyname(stdio[0]), os.O_RDWR, 0)]
        actions += [(os.POSIX_SPAWN_DUP2, 0, target) for target in (1, 2)]
    else:
        actions = [(os.POSIX_SPAWN_DUP2, fd, target) for target, fd in enumerate(stdio)]
    if isinstance(command, list):
        return command, actions
    if not login and len(command.encode()) <= _MAX_SCRIPT_ARGUMENT:
        return ["/bin/bash", "-c", "--", command, "bash"], actions
    script = memory_file(login_script(command) if login else command.encode())
    clean_up.callback(os.close, script)
    if login:
        actions += [(os.POSIX_SPAWN_DUP2, 0, 3), (os.POSIX_SPAWN_DUP2, script, 0)]
        return ["/bin/bash"], actions
    actions.append((os.POSIX_SPAWN_DUP2, script, 3))
    return ["/bin/bash", "-c", 'eval "$(</dev/fd/3)" 3<&-', "bash"], actions


class Spawner:
    """Starts processes. Use it under `lock`, as it changes the guest's own state for a moment."""

    def __init__(self) -> None:
        """Make this while the guest is root: afterwards it cannot open its own /proc entries."""
        self._oom_score = os.open("/proc/self/oom_score_adj", os.O_WRONLY)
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
        cwd: str = "",
        user: str = "user",
        login: bool = False,
        sealed: bool = False,
    ) -> int:
        """Start a process in a session of its own, and return its id.

        `command` is a script for bash, or a program and its arguments. `stdio` is three
        descriptors, or one for a terminal. `mark` names the process's family, and `cwd` may be
        relative to the home directory. With `login`, a script follows the user's start-up files.
        With `sealed`, the process cannot write files.
        """
        as_root = user == "root"
        if as_root and not privileges.root_allowed():
            raise Refused("forbidden", "This sandbox was made from a template that forbids root.")
        with ExitStack() as clean_up:
            argv, actions = _arguments_and_actions(command, stdio, login, clean_up)
            clean_up.callback(os.chdir, "/")
            try:
                os.chdir(os.path.join(HOME, cwd))
            except PermissionError:
                if not as_root:
                    raise
                enter = 'cd -- "$0" && exec -- "$@"'  # The guest has the user's permissions only.
                argv = ["/bin/bash", "-c", enter, os.path.join(HOME, cwd), *argv]
            env = self._environments[user] | env
            os.putenv("PATH", env["PATH"])  # posix_spawnp searches its caller's PATH.
            families.set_mark(0, mark)
            os.write(self._oom_score, b"1000")  # Inherited, so the OOM killer spares the guest.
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
                with privileges.real_ids_of_root() if as_root else nullcontext():
                    pid = sealing.sealed(spawn) if sealed else spawn()
            except OSError as error:
                raise CannotRun(argv[0], error) from None
            finally:
                os.write(self._oom_score, b"0")
        with suppress(OSError):  # It has ended already, or is root's.
            os.setpriority(os.PRIO_PGRP, pid, _NICENESS)
        return pid
