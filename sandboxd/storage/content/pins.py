"""Keeps the collector away from blobs that are in use but that no record may name."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Pins:
    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._pinned_lately: set[str] = set()
        self._watching = False

    @contextmanager
    def pinning(self) -> Iterator[Callable[[str], None]]:
        """Gives a function that pins a digest until the block ends."""
        mine: set[str] = set()

        def pin(digest: str) -> None:
            if digest not in mine:
                mine.add(digest)
                self._counts[digest] += 1

        try:
            yield pin
        finally:
            if self._watching:
                self._pinned_lately |= mine
            for digest in mine:
                self._counts[digest] -= 1
                if not self._counts[digest]:
                    del self._counts[digest]

    @contextmanager
    def watching(self) -> Iterator[Callable[[str], bool]]:
        """Gives a function that tells whether a digest has been pinned during the block."""
        self._watching = True
        try:
            yield lambda digest: digest in self._counts or digest in self._pinned_lately
        finally:
            self._watching = False
            self._pinned_lately = set()
