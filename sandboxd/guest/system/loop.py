"""A minimal event loop on epoll. Importing asyncio would double the guest's start-up time."""

import select
from collections.abc import Callable

_BROKEN = select.EPOLLERR | select.EPOLLHUP


class EpollLoop:
    """Calls a function when a descriptor can be read or written.

    Any thread may add and remove callbacks, so a callback may be called with nothing to do.
    """

    def __init__(self) -> None:
        self._epoll = select.epoll()
        self._readers: dict[int, Callable[[], object]] = {}
        self._writers: dict[int, Callable[[], object]] = {}

    def add_reader(self, fd: int, callback: Callable[[], object]) -> None:
        before = self._mask(fd)
        self._readers[fd] = callback
        self._update(fd, before)

    def add_writer(self, fd: int, callback: Callable[[], object]) -> None:
        before = self._mask(fd)
        self._writers[fd] = callback
        self._update(fd, before)

    def remove_reader(self, fd: int) -> None:
        before = self._mask(fd)
        self._readers.pop(fd, None)
        self._update(fd, before)

    def remove_writer(self, fd: int) -> None:
        before = self._mask(fd)
        self._writers.pop(fd, None)
        self._update(fd, before)

    def _mask(self, fd: int) -> int:
        mask = select.EPOLLIN if fd in self._readers else 0
        return mask | select.EPOLLOUT if fd in self._writers else mask

    def _update(self, fd: int, before: int) -> None:
        """Tell epoll which events of `fd` are wanted now. `before` is what it was last told."""
        after = self._mask(fd)
        if after == before:
            return
        if not before:
            self._epoll.register(fd, after)
        elif not after:
            self._epoll.unregister(fd)
        else:
            self._epoll.modify(fd, after)

    def run(self) -> None:
        while True:
            for fd, events in self._epoll.poll():
                if events & (select.EPOLLIN | _BROKEN) and (reader := self._readers.get(fd)):
                    reader()
                if events & (select.EPOLLOUT | _BROKEN) and (writer := self._writers.get(fd)):
                    writer()
