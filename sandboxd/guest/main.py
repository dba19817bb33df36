"""Start-up: do the little that needs root, give root up, then serve."""

from __future__ import annotations

import _thread
import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress

from ..protocol.layout import GUEST_DIR, LINK_DIR, OWNER_NOTE, SCRATCH, UNUSED_MARK
from .calls.checkpoints import CheckpointCalls
from .calls.commands import CommandCalls
from .calls.files import FileCalls
from .calls.lifecycle import LifeCalls
from .calls.network import NetworkCalls
from .commands.interpreter import Interpreter
from .commands.supervisor import Supervisor
from .limits import allocation
from .limits.monitor import Monitor
from .limits.quota import Quota
from .link.link import Link, Server
from .network.redirect import Redirect
from .network.tunnels import Tunnels
from .system import privileges, trust
from .system.loop import Loop
from .system.stillness import Stillness

_FILE_CLOCK = 5  # CLOCK_REALTIME_COARSE
_OWN_DIR = os.path.dirname(LINK_DIR)


def _first_start() -> int:
    """When this container first started, in nanoseconds."""
    with open(os.path.join(_OWN_DIR, "born"), "a") as mark:
        return os.fstat(mark.fileno()).st_mtime_ns


def _mark_as_unused() -> Callable[[], None]:
    """Return the function that takes the mark away, which needs no root and no room on the disk."""
    is_first_start = not os.path.exists(UNUSED_MARK)
    mark = os.open(UNUSED_MARK, os.O_WRONLY | os.O_CREAT, 0o600)
    if is_first_start:
        os.write(mark, b"yes")
    return lambda: os.ftruncate(mark, 0)


def _touch_what_we_write() -> None:
    """A first write also changes the overlay's directories above, and must not count as work."""
    for path in (*SCRATCH, "/etc/resolv.conf"):
        with suppress(OSError):
            os.utime(path)


def _write_hosts() -> None:
    """The engine leaves this empty in a container without a network."""
    with open("/etc/hosts", "w") as hosts:
        hosts.write(f"127.0.0.1 localhost {os.uname().nodename}\n::1 localhost\n")


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Without a handler, PID 1 never sees it.
    os.umask(0o022)
    redirect = Redirect()
    with open(os.path.join(GUEST_DIR, "VERSION")) as file:
        version = file.read()
    trust.install()
    _write_hosts()
    privileges.prepare_user()
    _touch_what_we_write()
    born, mark_as_used = _first_start(), _mark_as_unused()
    owner_note = os.open(OWNER_NOTE, os.O_WRONLY | os.O_CREAT, 0o600)
    loop, link = Loop(), Link()
    options = dict(argument.split("=") for argument in sys.argv[1:])
    supervisor = Supervisor(loop, os.path.join(_OWN_DIR, "journal"))
    quota, python = Quota(int(options["disk"]), born), Interpreter(loop, supervisor)
    stillness = Stillness()
    monitor, network = Monitor(supervisor, stillness, quota), NetworkCalls(supervisor)
    Tunnels(loop, link, redirect.destination, network.release)
    redirect.finish(loop)
    privileges.become_user(allow_root=options["root"] == "True")
    allocation.guard(quota.allows_allocation)

    life = LifeCalls(loop, supervisor, python, monitor, quota, owner_note)
    checkpoints = CheckpointCalls(supervisor, stillness, quota, born)
    groups = (network, life, FileCalls(stillness, quota), checkpoints)
    calls = {call.__name__: call for group in groups for call in group.calls()}
    commands = CommandCalls(supervisor, python, stillness)
    calls |= {name: getattr(commands, name) for name in vars(CommandCalls) if name[0] != "_"}
    server = Server(link, calls, supervisor.end_largest_family, mark_as_used)
    hello = {"version": version, "redirect_problem": redirect.problem}
    while time.clock_gettime_ns(_FILE_CLOCK) <= born < time.time_ns():
        time.sleep(0.001)  # A file that changed now could be taken for the image's.
    _thread.start_new_thread(server.run, (hello,))
    _thread.start_new_thread(monitor.run, ())
    loop.run()
