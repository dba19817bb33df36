"""Finds what has changed in a tree of files, by comparing each file's stamp with its last."""

import errno
import os
import stat
from contextlib import suppress

from ...protocol.layout import HOME, PROJECT, SCRATCH
from ...transfer.disk import descriptor
from ..limits.quota import untouched_before
from ..network import trust
from ..system import privileges, processes

UNSURE = 0
"""A stamp that matches no file, so that the file is sent again next time."""

Stamps = dict[str, dict[str, int]]
"""The stamp of each file, by its directory and then by its name."""

_GONE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.EACCES, errno.ENAMETOOLONG)
_NOT_KEPT = {
    *(HOME, "/dev", "/opt/sandboxd", "/proc", "/run", "/sys", "/tmp/.ipython"),
    *("/etc/hostname", "/etc/hosts", "/etc/resolv.conf", *trust.FILES),
}
"""What `OutsideFiles` skips: the working files, and what is made anew in each container."""


def stamp_of(status: os.stat_result) -> int:
    """Return a file's stamp: a number that changes whenever the file is changed or replaced."""
    return hash((status.st_ctime_ns, status.st_ino))


def _list(path: str) -> list[tuple[str, os.stat_result]]:
    """Return a directory's names with their status. This is nearly all of a checkpoint's time."""
    listing = []
    fd = os.open(path, os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        for name in os.listdir(fd):
            try:
                listing.append((name, os.lstat(name, dir_fd=fd)))
            except FileNotFoundError:
                continue
    finally:
        os.close(fd)
    return listing


def _list_if_there(path: str) -> list[tuple[str, os.stat_result]]:
    """List a directory as `_list` does, but take one that cannot be reached as empty."""
    try:
        return _list(path)
    except OSError as error:
        if error.errno not in _GONE:
            raise
        return []


def scan(root: str) -> Stamps:
    """Return the stamps of all that is below `root`. The directories are relative to `root`."""
    found: Stamps = {}
    pending = [""]
    while pending:
        directory = pending.pop()
        stamps = found[directory] = {}
        for name, status in _list_if_there(f"{root}/{directory}") if directory else _list(root):
            stamps[name] = stamp_of(status)
            if stat.S_ISDIR(status.st_mode):
                pending.append(os.path.join(directory, name))
    return found


class OutsideFiles:
    """The container's files outside its volumes. Those older than `first_start` are the image's."""

    def __init__(self, first_start: int) -> None:
        self._first_start = first_start
        self._names: dict[str, list[str]] = {}
        """The names in each directory that has changed, as of the last scan."""

    def scan(self) -> Stamps:
        """Return the stamps of all that has changed since the container's first start."""
        first_start = self._first_start
        root = os.lstat("/")
        self._names = {}
        not_kept = _NOT_KEPT | ({PROJECT} if os.path.ismount(PROJECT) else set())
        found: Stamps = {"/": {"": stamp_of(root)} if root.st_ctime_ns > first_start else {}}
        untouched = untouched_before(first_start)
        pending = [("/", root)]
        while pending:
            directory, own_status = pending.pop()
            stamps = found.setdefault(directory, {})
            listing = _list_if_there(directory)
            if own_status.st_ctime_ns > first_start and directory not in SCRATCH:
                self._names[directory] = [name for name, _ in listing]
            for name, status in listing:
                if (path := os.path.join(directory, name)) in not_kept:
                    continue
                if status.st_ctime_ns > first_start and path not in SCRATCH:
                    stamps[name] = stamp_of(status)
                # `untouched_before` says nothing of a volume that the image declares, so scan it.
                may_hold_changes = status.st_ctime_ns >= untouched or status.st_dev != root.st_dev
                if stat.S_ISDIR(status.st_mode) and may_hold_changes:
                    pending.append((path, status))
        return found

    def deleted(self, image: bytes) -> list[str]:
        """Return the paths of the image that the last scan did not find.

        `image` lists each directory of the image: its path, NUL, its names joined by `/`, NUL.
        """
        fields = os.fsdecode(image).split("\0")
        paths = []
        for directory, names in zip(fields[::2], fields[1::2], strict=False):
            if directory in self._names:
                missing = set(filter(None, names.split("/"))).difference(self._names[directory])
                paths += [os.path.join(directory, name) for name in missing]
        return sorted(paths)


def differences(old: Stamps, new: Stamps) -> tuple[list[tuple[str, str]], list[str]]:
    """Return the directory and name of each new or changed file, and the paths that have gone."""
    changed, gone = [], []
    for directory in new.keys() | old.keys():
        before, after = old.get(directory, {}), new.get(directory, {})
        if before != after:
            changed += [(directory, name) for name in after if before.get(name) != after[name]]
            gone += [os.path.join(directory, name) for name in before if name not in after]
    return changed, gone


def flush_memory_maps() -> bool:
    """Write out the files that are mapped for writing. Return False if some may have been missed.

    A write through a map changes a file's ctime only if the page had been written out before. So
    after this call, the next write to any of these files changes its stamp.
    """
    paths = set()
    is_complete = True
    for pid in processes.pids():
        try:
            with open(f"/proc/{pid}/maps", "rb") as maps:
                shared = [line for line in maps if b" rw-s " in line or b" rwxs " in line]
        except PermissionError:
            is_complete = False
        except OSError:
            pass
        else:
            paths |= {line[line.find(b"/") : -1] for line in shared if b"/" in line}
    for path in paths:
        if not path.startswith((b"/dev/", b"/memfd:", b"/SYSV")):
            is_complete &= _flush(path)
    return is_complete


def _flush(path: bytes) -> bool:
    """Write out a mapped file. Return False if it cannot be, as when it now has another name."""
    flags = os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW
    with suppress(OSError), privileges.reading_any_file(), descriptor(path, flags) as fd:
        os.fdatasync(fd)
        return True
    return False
