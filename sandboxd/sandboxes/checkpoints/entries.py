"""An entry is what a checkpoint knows of one path.

A working file's path is relative, and that of a file outside them is absolute. A path that begins
with two slashes names something that is no file of the sandbox.
"""

from typing import Annotated, Literal, NamedTuple

from pydantic import Field

from sandboxd.protocol.layout import DELETED_FROM_IMAGE, SCRATCH

MAX_ENTRIES = 1_000_000

VARIABLES = "//variables"
DELETED = DELETED_FROM_IMAGE
ROOTS_TAR = "//system"
"""In a checkpoint of format 1: a tar archive of what root had installed."""

Number = Annotated[int, Field(ge=-(1 << 63), lt=1 << 63)]
Owner = Annotated[int, Field(ge=0, lt=1 << 32)]
Name = Annotated[str, Field(pattern=r"^[\x01-\xff]+$", max_length=8192)]


class Entry(NamedTuple):
    path: Name
    """Its bytes, read as Latin-1."""
    kind: Literal["file", "directory", "symlink", "other"] | None = None
    """None stands for a removal. `other` is what cannot be kept, and is never touched."""
    mode: Annotated[int, Field(ge=0, le=0o7777)] = 0
    mtime: Number = 0
    size: Annotated[Number, Field(ge=0)] = 0
    digest: str | None = None
    target: Name | None = None
    stamp: Number = 0
    """By which the guest knows that the file is unchanged."""
    sparse: bool = False
    """The file has holes, and its blob is in the form that guest/sparse.py describes."""
    link: Number = 0
    """Hard links to one file have the same number here. Other files have 0."""
    uid: Owner = 1000
    gid: Owner = 1000

    def same_as(self, other: "Entry | None") -> bool:
        return other is not None and self._replace(stamp=other.stamp) == other


class Difference(NamedTuple):
    """One path in two checkpoints, of which at least one has it."""

    before: Entry | None
    after: Entry | None

    @property
    def entry(self) -> Entry:
        entry = self.after or self.before
        assert entry
        return entry


def is_special(path: str) -> bool:
    return path.startswith("//")


def is_outside(path: str) -> bool:
    """Whether it is a file of the container, and not one of the working files."""
    return path[0] == "/" and not is_special(path)


def may_be_the_images(path: str) -> bool:
    return is_outside(path) and not path.startswith(tuple(f"{top}/" for top in SCRATCH))


def is_shown(entry: Entry) -> bool:
    """Outside the working files, a directory has an entry as soon as anything in it changes."""
    return entry.path[0] != "/" or (is_outside(entry.path) and entry.kind != "directory")


def readable(path: str) -> str:
    return path.encode("latin-1").decode(errors="replace")
