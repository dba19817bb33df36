"""An entry is what a checkpoint knows of one path.

A working file's path is relative, and that of a file outside the working files is absolute. A path
that begins with two slashes names an extra: something saved that is not a file of the sandbox.
"""

from typing import Annotated, Literal, NamedTuple

from pydantic import Field

from sandboxd.protocol.layout import DELETED_FROM_IMAGE, SCRATCH

MAX_ENTRIES = 1_000_000

VARIABLES = "//variables"
"""The extra that has the saved Python variables."""
DELETED = DELETED_FROM_IMAGE
"""The extra that lists the image's files which have been deleted in the sandbox."""
SYSTEM_TAR = "//system"
"""The extra, only in a checkpoint of format 1, that is a tar archive of what root had installed."""

Int64 = Annotated[int, Field(ge=-(1 << 63), lt=1 << 63)]
Owner = Annotated[int, Field(ge=0, lt=1 << 32)]
Name = Annotated[str, Field(pattern=r"^[\x01-\xff]+$", max_length=8192)]


class Entry(NamedTuple):
    """One version of one path. `mtime` is in nanoseconds, and `digest` names a file's blob."""

    path: Name
    """The path's bytes, decoded as Latin-1. `readable` makes it fit to show."""
    kind: Literal["file", "directory", "symlink", "other"] | None = None
    """None stands for a removal. `other`, such as a socket, is neither saved nor restored."""
    mode: Annotated[int, Field(ge=0, le=0o7777)] = 0
    mtime: Int64 = 0
    size: Annotated[Int64, Field(ge=0)] = 0
    digest: str | None = None
    target: Name | None = None
    """Where a symbolic link leads."""
    stamp: Int64 = 0
    """A number from the guest, by which it can tell later that the file has not changed."""
    sparse: bool = False
    """Whether the file has holes. sandboxd/guest/checkpoints/sparse.py describes its blob then."""
    link: Int64 = 0
    """Hard links to one file have the same number here. Other files have 0."""
    uid: Owner = 1000
    gid: Owner = 1000

    def same_as(self, other: "Entry | None") -> bool:
        """Return whether the two entries are equal, apart from their stamps."""
        return other is not None and self._replace(stamp=other.stamp) == other


class Difference(NamedTuple):
    """One path in two checkpoints, of which at least one has it."""

    before: Entry | None
    after: Entry | None

    @property
    def entry(self) -> Entry:
        """The later entry or, if the path was removed, the earlier one."""
        entry = self.after or self.before
        assert entry
        return entry

    @property
    def needs_new_container(self) -> bool:
        """Whether the change brings back an image's file, which only a new container has."""
        path = self.entry.path
        return path in (DELETED, SYSTEM_TAR) or (may_be_in_image(path) and not self.after)


def is_extra(path: str) -> bool:
    return path.startswith("//")


def is_outside(path: str) -> bool:
    """Return whether the path is a file of the container that is not among the working files."""
    return path[0] == "/" and not is_extra(path)


def may_be_in_image(path: str) -> bool:
    """Return whether the image could have a file here: not among working or temporary files."""
    return is_outside(path) and not path.startswith(tuple(f"{top}/" for top in SCRATCH))


def is_shown(entry: Entry) -> bool:
    """Return whether the entry counts in a checkpoint's number of files and list of changes.

    Extras do not. Nor do directories outside the working files, because one has an entry as soon as
    anything in it changes.
    """
    return entry.path[0] != "/" or (is_outside(entry.path) and entry.kind != "directory")


def readable(path: str) -> str:
    """Return an entry's path as text for people, taking its bytes for UTF-8."""
    return path.encode("latin-1").decode(errors="replace")
