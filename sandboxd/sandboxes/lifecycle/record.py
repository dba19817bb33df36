"""The part of a sandbox's state that outlasts the daemon."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Record:
    """What must be on disk before we act on it."""

    policy: str | None = None
    """Unless it is the template's."""
    notices: list[str] | None = None
    """For the next result. From a deep sleep until its waking it is a list, if an empty one."""
    restoring: bool = False
    """The working files are yet to be filled from a checkpoint."""
    restoring_outside: bool = False
    """So are the files outside them, because the container is new."""
    restoring_to: int | None = None
    """The checkpoint that a restore is going to. The latest one has the files from before it."""
    saved_start: str | None = None
    """A start of its container, if a backup has saved all that came of it."""

    @classmethod
    def for_copy(cls, policy: str | None, notices: list[str] | None = None) -> Record:
        return cls(policy, notices, restoring=True, restoring_outside=True)

    @property
    def is_restoring(self) -> bool:
        return self.restoring or self.restoring_outside or bool(self.restoring_to)
