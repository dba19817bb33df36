"""Keeps the collector away from blobs that are in use, though no holder's database names them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

Pin = Callable[[str], None]
"""A function that protects the blob with this digest from the collector."""


class Pins:
    """The digests that are pinned, which the collector must leave alone."""

    def __init__(self) -> None:
        self._open: dict[int, set[str]] = {}
        """The digests of each `pinning` block that has not ended, by the id of their set."""
        self._watched: list[set[str]] | None = None
        """During `watching`, the digests of each `pinning` block that has overlapped with it."""

    @contextmanager
    def pinning(self) -> Iterator[Pin]:
        """Give a function that pins a digest until the block ends."""
        pinned: set[str] = set()
        self._open[id(pinned)] = pinned
        if self._watched is not None:
            self._watched.append(pinned)
        try:
            yield pinned.add
        finally:
            del self._open[id(pinned)]

    @contextmanager
    def watching(self) -> Iterator[Callable[[str], bool]]:
        """Give a function that tells whether a digest has been pinned at any time in the block.

        The function may be called on the database's thread. Only one such block runs at a time.
        """
        self._watched = watched = list(self._open.values())
        try:
            yield lambda digest: any(digest in pinned for pinned in watched)
        finally:
            self._watched = None
