"""A small file system of the test's own, which it may fill."""

import os
import sqlite3
import subprocess
from contextlib import closing, contextmanager, suppress

from . import require_root

_SIZE = 1500 << 20  # Checkpoints want 1 GiB free. The image is sparse.


@contextmanager
def small_disk(place):
    """Mount a new, empty file system at the path `place`, until the block ends."""
    require_root("mount a small disk on a loop device")
    image = place.with_suffix(".image")
    place.mkdir()
    with image.open("wb") as file:
        file.truncate(_SIZE)
    subprocess.run(["mkfs.ext4", "-q", "-m0", image], check=True)
    subprocess.run(["mount", "-o", "loop", image, place], check=True)
    try:
        yield place
    finally:
        subprocess.run(["umount", "--lazy", place], check=True)
        image.unlink()


@contextmanager
def full(directory):
    """Fill the disk of `directory` until the block ends, so even its databases cannot write."""
    for database in directory.glob("*.db"):
        with closing(sqlite3.connect(database)) as connection:
            connection.execute("pragma wal_checkpoint(truncate)")
    with (filler := directory / "filler").open("wb", buffering=0) as file:
        with suppress(OSError):
            os.posix_fallocate(file.fileno(), 0, _SIZE)
        with suppress(OSError):
            file.seek(0, os.SEEK_END)
            while file.write(bytes(4096)):
                pass
    try:
        yield
    finally:
        filler.unlink()
