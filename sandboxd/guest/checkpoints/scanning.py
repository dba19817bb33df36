"""Finds what has changed in a tree of files, by a stamp for each."""

from __future__ import annotations

import errno
import os
import stat
from contextlib import suppress

from ...protocol.layout import HOME, PROJECT, SCRATCH
from ..limits.quota import untouched_before
from ..system import families, privileges, trust

UNSURE = 0
"""No file's stamp, so the file is looked at again next time."""

Stamps = dict[str, dict[str, int]]
"""By directory and name."""

_GONE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.EACCES, errno.ENAMETOOLONG)
# The engine and the guest make these anew in each container.
_NOT_KEPT = {
    *(HOME, "/dev", "/opt/sandboxd", "/proc", "/run", "/sys", "/tmp/.ipython"),
    *("/etc/hostname", "/etc/hosts", "/etc/resolv.conf", *trust.FILES),
}


def stamp_of(status: os.stat_result) -> int:
    return hash((status.st_ctime_ns, status.st_ino))


def _look(path: str) -> list[tuple[str, os.stat_result]]:
    """This is nearly all of a checkpoint's time."""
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


def _look_if_there(path: str) -> list[tuple[str, os.stat_result]]:
    try:
        return _look(path)
    except OSError as error:
        if error.errno not in _GONE:
            raise
        return []


def scan(root: str) -> Stamps:
    """All that is below `root`, by relative paths."""
    found: Stamps = {}
    pending = [""]
    while pending:
        directory = pending.pop()
        stamps = found[directory] = {}
        for name, status in _look_if_there(f"{root}/{directory}") if directory else _look(root):
            stamps[name] = stamp_of(status)
            if status.st_mode & 0o170000 == stat.S_IFDIR:
                pending.append(os.path.join(directory, name))
    return found


class Outside:
    """All outside the volumes that has changed since the container's first start."""

    def __init__(self, born: int) -> None:
        self._born = born
        self._names: dict[str, list[str]] = {}  # In each changed directory, at the last scan.

    def scan(self) -> Stamps:
        born, root, self._names = self._born, os.lstat("/"), {}
        not_kept = _NOT_KEPT | ({PROJECT} if os.path.ismount(PROJECT) else set())
        found: Stamps = {"/": {"": stamp_of(root)} if root.st_ctime_ns > born else {}}
        untouched, pending = untouched_before(born), [("/", root)]
        while pending:
            directory, own = pending.pop()
            stamps, listing = found.setdefault(directory, {}), _look_if_there(directory)
            if own.st_ctime_ns > born and directory not in SCRATCH:
                self._names[directory] = [name for name, _ in listing]
            for name, status in listing:
                if (path := os.path.join(directory, name)) in not_kept:
                    continue
                if status.st_ctime_ns > born and path not in SCRATCH:
                    stamps[name] = stamp_of(status)
                # A volume that the image declares is no part of the overlay.
                may_hold_changes = status.st_ctime_ns >= untouched or status.st_dev != root.st_dev
                if stat.S_ISDIR(status.st_mode) and may_hold_changes:
                    pending.append((path, status))
        return found

    def deleted(self, image: bytes) -> list[str]:
        """The image's paths that the last scan did not find. `image` is from `list_image`."""
        fields, paths = os.fsdecode(image).split("\0"), []
        for directory, names in zip(fields[::2], fields[1::2], strict=False):
            if directory in self._names:
                missing = set(filter(None, names.split("/"))).difference(self._names[directory])
                paths += [os.path.join(directory, name) for name in missing]
        return sorted(paths)


def differences(old: Stamps, new: Stamps) -> tuple[list[tuple[str, str]], list[str]]:
    """The directory and name of each file that is new or changed, and the paths that have gone."""
    changed, gone = [], []
    for directory in new.keys() | old.keys():
        before, after = old.get(directory, {}), new.get(directory, {})
        if before != after:
            changed += [(directory, name) for name in after if before.get(name) != after[name]]
            gone += [os.path.join(directory, name) for name in before if name not in after]
    return changed, gone


def flush_memory_maps() -> bool:
    """Write out the files that are mapped for writing. False if some may have been missed.

    A write through a map changes a file's ctime only if its page was clean. After this all are.
    """
    paths, is_complete = set(), True
    for pid in families.processes():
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
    """False for a file that no longer has this name. It may have another."""
    with suppress(OSError), privileges.reading_all():
        fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
        try:
            os.fdatasync(fd)
        finally:
            os.close(fd)
        return True
    return False
