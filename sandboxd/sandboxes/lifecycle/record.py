"""The part of a sandbox's state that outlasts the daemon, and how a loss changes it."""

from dataclasses import dataclass
from typing import Self

from sqlalchemy import select

from sandboxd.storage.database import Database
from sandboxd.storage.tables import checkpoints

from .container import Loss

Key = tuple[str, str]
"""What callers name a sandbox by: a workspace, and a thread's id in it."""

RESTARTED = (
    "The sandbox was restarted. Its files are intact, but its processes have ended and its Python"
    " variables are gone."
)
_REMADE = (
    "The sandbox's container was removed or broken, and was made again. Its working files are"
    " intact. Its processes and Python variables are gone, and files outside /home/user are those"
    " of its latest checkpoint."
)
_EMPTIED = "The sandbox was made anew, as its files had been removed or its daemon was restored."


@dataclass(frozen=True)
class Record:
    """The columns of a sandbox's row that must be on disk before the daemon acts on them."""

    policy: str | None = None
    """The network policy that was chosen for the sandbox. None means its template's."""
    notices: list[str] | None = None
    """What the next result must tell its caller.

    The column also marks a stop that the daemon knows of: it is a list, perhaps empty, from then
    until the sandbox is ready again. `has_noted_stop` reads that.
    """
    restoring: bool = False
    """Whether the working files are yet to be filled from a checkpoint."""
    restoring_outside: bool = False
    """Whether the files outside the working files are yet to be filled, in a new container."""
    restoring_to: int | None = None
    """The checkpoint that a restore is going to. The latest one has the files from before it."""
    saved_start: str | None = None
    """The container's `last_start`, if a backup has saved all that was done since that start."""

    @classmethod
    def for_copy(cls, policy: str | None, notices: list[str] | None = None) -> Self:
        """Make the record of a fork or an import, all of whose files come from a checkpoint."""
        return cls(policy, notices, restoring=True, restoring_outside=True)

    @property
    def is_restoring(self) -> bool:
        return self.restoring or self.restoring_outside or bool(self.restoring_to)

    @property
    def has_noted_stop(self) -> bool:
        return self.notices is not None

    async def changes_for(self, loss: Loss, database: Database, id: str) -> dict[str, object]:
        """Return the columns to set, so that the loss is made good and the next caller is told."""
        if loss is Loss.PROCESSES:
            return {} if self.has_noted_stop else {"notices": [RESTARTED]}
        if loss is Loss.CONTAINER and self.is_restoring:  # Then it has nothing more to lose.
            return {"restoring_outside": True}
        if loss is Loss.CONTAINER:
            return {"notices": [_REMADE], "restoring_outside": True}
        notice = f"{_EMPTIED} It has no checkpoint, and starts empty."
        times = select(checkpoints.c.created_at).filter_by(sandbox=id)
        if rows := await database.read(times.order_by(checkpoints.c.id.desc()).limit(1)):
            notice = f"{_EMPTIED} It has those of its latest checkpoint, of {rows[0][0]:%F %T} UTC."
        return {"notices": [notice], "restoring": True, "restoring_outside": True}
