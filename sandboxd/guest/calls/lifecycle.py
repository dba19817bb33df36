"""The daemon's calls about the sandbox as a whole: its notices, use of resources and deep sleep."""

import os
import time
from contextlib import suppress

from ...protocol.layout import OWNER_NOTE, SAVED_VARIABLES
from ..commands.interpreter import Interpreter
from ..commands.supervisor import Supervisor
from ..limits.activity import WorkMeter
from ..limits.quota import Quota
from ..link.connection import Connection, readable
from ..system import processes

_FRESH_SECONDS = 10
"""For this long, `usage` answers with the last measure of the disk."""
_MOST_SAVED, _SPARE = 3 << 30, 1 << 20
"""The most bytes that saved variables may take, and what they leave free below the disk limit."""


class LifecycleCalls:
    """The calls with which the daemon decides on sleep, and prepares for it."""

    def __init__(
        self, supervisor: Supervisor, python: Interpreter, activity: WorkMeter, quota: Quota
    ) -> None:
        """Make this while the guest is root, as only root can open OWNER_NOTE."""
        self._supervisor, self._python = supervisor, python
        self._activity, self._quota = activity, quota
        self._owner_note = os.open(OWNER_NOTE, os.O_WRONLY | os.O_CREAT, 0o600)
        self._owner = ""

    def announce(self, _: Connection, notices: list[str]) -> None:
        """Add these notices to the result of the next command."""
        for notice in notices:
            self._supervisor.announce(notice)

    def usage(self, _: Connection, disk: bool, owner: str) -> object:
        """Answer with the use of memory, CPU and disk, and how long the sandbox has been idle.

        With `disk`, the files are measured unless they were just now. `owner` is workspace/thread,
        and is noted in the container so that a daemon without its record can name it.
        """
        if owner != self._owner:
            with suppress(OSError):  # The disk is full.
                os.ftruncate(self._owner_note, os.pwrite(self._owner_note, owner.encode(), 0))
                self._owner = owner
        quota = self._quota
        is_fresh = quota.measured_at and time.monotonic() - quota.measured_at <= _FRESH_SECONDS
        if disk and not is_fresh:
            quota.measure()
        return {
            "memory": self._activity.cgroup.memory(),
            "cpu": self._activity.cpu,
            "disk": quota.used if quota.measured_at else None,
            "since_command": self._supervisor.idle_seconds(),
            "since_work": self._activity.seconds_at_rest(),
        }

    def _save(self, path: str) -> list[str] | None:
        """Save the Python variables as `Interpreter.save` does, within the disk limit.

        Passing the limit would harm the sandbox's other processes.
        """
        if not self._python.pid:
            return None
        return self._python.save(path, max(0, self._quota.room_for(_MOST_SAVED) - _SPARE))

    def save_variables(self, _: Connection, path: str) -> object:
        """Save the Python variables for a checkpoint, and answer with their path and notices.

        If no interpreter runs, the path is that of the variables from the last deep sleep, if any.
        """
        left_out = self._save(path)
        path = SAVED_VARIABLES if left_out is None else path
        return {"path": path if os.path.exists(path) else None, "notices": left_out or []}

    def hibernate(self, connection: Connection, cause: str) -> list[str]:
        """Save the variables, end all processes, and answer with the notices for the next result.

        `cause` is the subject of those notices, such as "Deep sleep".
        """
        notices = self._supervisor.take_notices() + self._python.take_notices()
        notices += self._save(SAVED_VARIABLES) or []
        others = (pid for pid in processes.pids() if pid != self._python.pid)
        lines = list(dict.fromkeys(filter(None, map(processes.command_line, others))))
        if lines:
            named = ", ".join(f"`{readable(line[:80])}`" for line in lines[:10])
            more = f" and {len(lines) - 10} more" if len(lines) > 10 else ""
            notices.append(f"{cause} ended these processes and their sockets: {named}{more}.")
        self._supervisor.end_all(f"{cause} ended this command.")
        self._python.take_notices()  # Drop the notice that the kernel has ended: it was saved.
        self.announce(connection, notices)  # In case the container is not stopped after all.
        return notices
