"""The daemon's calls that read and write files for checkpoints.

There are two trees. `sandbox` is the working files, by relative paths, and what has changed
outside them, by absolute ones. `project` is /project.
"""

import json
import os
from contextlib import nullcontext

from ...protocol.frames import DATA
from ...protocol.layout import HOME, PROJECT
from ..checkpoints import scanning
from ..checkpoints.saving import TrackedTree
from ..checkpoints.stillness import Stillness
from ..commands.supervisor import Supervisor
from ..limits.quota import Quota, room_on_host
from ..link.connection import Connection
from ..system import privileges


class CheckpointCalls:
    """The calls that take and restore checkpoints."""

    def __init__(
        self, supervisor: Supervisor, stillness: Stillness, quota: Quota, first_start: int
    ) -> None:
        """`first_start` is when the container first started: older files are the image's."""
        self._supervisor, self._stillness, self._quota = supervisor, stillness, quota
        self._outside = scanning.OutsideFiles(first_start)
        self._trees = {
            "sandbox": TrackedTree(HOME, lambda: scanning.scan(HOME) | self._outside.scan()),
            "project": TrackedTree(PROJECT, lambda: scanning.scan(PROJECT), is_shared=True),
        }

    def hold(self, connection: Connection) -> None:
        """Hold the files still from our first frame until the daemon sends one or hangs up."""
        with self._supervisor.timeouts_paused(), self._stillness.held():
            connection.send_json({})
            connection.flush()
            connection.receive()

    def load_stamps(self, connection: Connection, tree: str, token: str) -> None:
        """Take the stamps in the call's data as the tree's last saved state, named `token`."""
        stamps = [stamp for batch in connection.data() for stamp in json.loads(batch)]
        self._trees[tree].load(stamps, token)

    def find_changes(self, _: Connection, tree: str, since: str) -> str:
        """Scan a tree, and answer whether its changes are "few" or "many".

        The answer is "unknown" if `since` is not the token of the state that the guest remembers.
        """
        if since != self._trees[tree].token:
            return "unknown"
        with privileges.reading_any_file():
            return "few" if self._trees[tree].find_changes() else "many"

    def send_changes(self, connection: Connection, tree: str, token: str, is_held: bool) -> None:
        """Send the changes that `find_changes` found. `token` names the state that results."""
        with privileges.reading_any_file():
            self._trees[tree].send_changes(connection, token, is_held)

    def send_deleted(self, connection: Connection) -> None:
        """Send the image's paths that were gone at the last scan. The data lists the image."""
        for path in self._outside.deleted(b"".join(connection.data())):
            connection.send(DATA, os.fsencode(path) + b"\0")

    def room(self, _: Connection) -> int:
        """Answer how many bytes the host's disk can still take."""
        return max(0, room_on_host())

    def apply(self, connection: Connection, tree: str, clear: bool, as_root: bool) -> list[str]:
        """Take the steps in the call's data, and answer with what could not be put back.

        With `clear`, the tree's directory is emptied first.
        """
        from ..checkpoints.applying import Applier

        as_root = as_root and privileges.root_allowed()
        applier = Applier(self._trees[tree].root, sets_owners=as_root)
        rights = privileges.root_capabilities() if as_root else nullcontext()
        with self._stillness.changing(), self._quota.lifted(), rights:
            if clear:
                applier.clear()
            applier.run(connection)
        return applier.failures
