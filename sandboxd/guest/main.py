"""Start-up: do the little that needs root, give root up, then serve."""

import _thread
import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress

from ..protocol.layout import GUEST_DIR, LINK_DIR, SCRATCH, UNUSED_MARK
from .calls.checkpoints import CheckpointCalls
from .calls.commands import CommandCalls
from .calls.files import FileCalls
from .calls.lifecycle import LifecycleCalls
from .calls.network import NetworkCalls
from .checkpoints.stillness import Stillness
from .commands.interpreter import Interpreter
from .commands.supervisor import Supervisor
from .limits import allocation
from .limits.activity import WorkMeter
from .limits.quota import Quota
from .link.link import CallServer, Dialer
from .monitor import Monitor
from .network import trust, tunnels
from .network.redirect import Redirect
from .system import privileges
from .system.cgroup import Cgroup
from .system.loop import EpollLoop

_FILE_CLOCK = 5
"""CLOCK_REALTIME_COARSE, from which files get their times."""
_OWN_DIR = os.path.dirname(LINK_DIR)


def _time_of_first_start() -> int:
    """Return when this container first started, in nanoseconds."""
    with open(os.path.join(_OWN_DIR, "born"), "a") as mark:
        return os.fstat(mark.fileno()).st_mtime_ns


def _mark_as_unused() -> Callable[[], None]:
    """Mark a new container as unused, and return the function that takes the mark away.

    That function needs neither root nor room on the disk.
    """
    is_first_start = not os.path.exists(UNUSED_MARK)
    mark = os.open(UNUSED_MARK, os.O_WRONLY | os.O_CREAT, 0o600)
    if is_first_start:
        os.write(mark, b"yes")
    return lambda: os.ftruncate(mark, 0)


def _touch_what_we_write() -> None:
    """Touch the paths that the guest writes later, before the time of the first start is taken.

    A first write also changes the overlay's directories above it, which must not count as the
    sandbox's own work.
    """
    for path in (*SCRATCH, "/etc/resolv.conf"):
        with suppress(OSError):
            os.utime(path)


def _write_hosts() -> None:
    """Write /etc/hosts, which the engine leaves empty in a container without a network."""
    with open("/etc/hosts", "w") as hosts:
        hosts.write(f"127.0.0.1 localhost {os.uname().nodename}\n::1 localhost\n")


def main() -> None:
    """Run the guest for ever. Its arguments are `disk=BYTES`, and `root=True` or `root=False`."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Without a handler, PID 1 never sees it.
    os.umask(0o022)
    redirect = Redirect()
    with open(os.path.join(GUEST_DIR, "VERSION")) as file:
        version = file.read()
    trust.install()
    _write_hosts()
    privileges.prepare_user()
    _touch_what_we_write()
    first_start = _time_of_first_start()
    mark_as_used = _mark_as_unused()
    options = dict(argument.split("=") for argument in sys.argv[1:])
    loop = EpollLoop()
    dialer = Dialer()
    cgroup = Cgroup()
    stillness = Stillness()
    activity = WorkMeter(cgroup)
    quota = Quota(int(options["disk"]), first_start)
    supervisor = Supervisor(loop, cgroup, quota, activity, os.path.join(_OWN_DIR, "journal"))
    python = Interpreter(loop, supervisor)
    tunnels.serve(loop, dialer, redirect, on_close=supervisor.resume_timeouts)
    calls = [
        CheckpointCalls(supervisor, stillness, quota, first_start),
        CommandCalls(supervisor, python, stillness),
        FileCalls(stillness, quota),
        LifecycleCalls(supervisor, python, activity, quota),
        NetworkCalls(loop, supervisor),
    ]
    redirect.finish(loop)
    privileges.become_user(allow_root=options["root"] == "True")
    allocation.guard(quota.allows_allocation)

    server = CallServer(dialer, calls, supervisor.end_largest_family, mark_as_used)
    hello = {"version": version, "redirect_problem": redirect.problem}
    while time.clock_gettime_ns(_FILE_CLOCK) <= first_start < time.time_ns():
        time.sleep(0.001)  # A file that changed now could be taken for the image's.
    _thread.start_new_thread(server.run, (hello,))
    _thread.start_new_thread(Monitor(supervisor, stillness, quota, activity).run, ())
    loop.run()
