"""The daemon's calls that read and write files for checkpoints.

There are two trees. `sandbox` is the working files, by relative paths, and what has changed
outside them, by absolute ones. `project` is /project.
"""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from contextlib import nullcontext

from ...protocol.frames import DATA
from ...protocol.layout import HOME, PROJECT
from ..checkpoints import scanning
from ..checkpoints.saving import Tree
from ..commands.supervisor import Supervisor
from ..limits.quota import Quota, room_on_host
from ..link.connection import Connection
from ..system import privileges
from ..system.stillness import Stillness

_ROOTS = {"sandbox": HOME, "project": PROJECT}


class CheckpointCalls:
    def __init__(
        self, supervisor: Supervisor, stillness: Stillness, quota: Quota, born: int
    ) -> None:
        """`born` is when the container first started: older files are the image's."""
        self._supervisor, self._stillness, self._quota = supervisor, stillness, quota
        self._outside = scanning.Outside(born)
        self._trees = {
            "sandbox": Tree(HOME, lambda: scanning.scan(HOME) | self._outside.scan()),
            "project": Tree(PROJECT, lambda: scanning.scan(PROJECT), is_shared=True),
        }

    def calls(self) -> list[Callable[..., object]]:
        reading = self.hold, self.load_stamps, self.find_changes, self.send_changes
        return [*reading, self.send_deleted, self.room, self.apply]

    def hold(self, connection: Connection) -> object:
        """Keep the files still from our first frame until the daemon's next, or until it leaves."""
        with self._supervisor.timeouts_paused(), self._stillness.held():
            connection.send_json({})
            connection.flush()
            connection.receive()
        return {}

    def load_stamps(self, connection: Connection, tree: str, token: str) -> object:
        stamps = [stamp for batch in connection.data() for stamp in json.loads(batch)]
        self._trees[tree].load(stamps, token)
        return {}

    def find_changes(self, _: Connection, tree: str, since: str) -> object:
        """`few`, `many`, or `unknown` if `since` is not the state that we remember."""
        if since != self._trees[tree].token:
            return "unknown"
        with privileges.reading_all():
            return "few" if self._trees[tree].find_changes() else "many"

    def send_changes(self, connection: Connection, tree: str, token: str, is_held: bool) -> object:
        with privileges.reading_all():
            self._trees[tree].send_changes(connection, token, is_held)
        return {}

    def send_deleted(self, connection: Connection) -> object:
        """The image's paths that were gone at the last scan. The data is the image's listing."""
        for path in self._outside.deleted(b"".join(connection.data())):
            connection.send(DATA, os.fsencode(path) + b"\0")
        return {}

    def room(self, _: Connection) -> object:
        return max(0, room_on_host())

    def apply(self, connection: Connection, tree: str, clear: bool, as_root: bool) -> object:
        """The answer names what could not be put back."""
        from ..checkpoints.applying import Applier

        as_root = as_root and privileges.root_allowed()
        applier = Applier(_ROOTS[tree], sets_owners=as_root)
        rights = privileges.with_roots_rights() if as_root else nullcontext()
        with self._stillness.changing(), self._quota.lifted(), rights:
            if clear:
                applier.clear()
            applier.run(connection)
        return applier.failures
