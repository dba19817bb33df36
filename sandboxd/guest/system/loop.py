"""A minimal event loop on epoll. Importing asyncio would double the guest's start-up time."""

import select
import threading

from ...transfer.relay import Callback

_BROKEN = select.EPOLLERR | select.EPOLLHUP


class EpollLoop:
    """Calls a function when a descriptor can be read or written.

    Any thread may add and remove callbacks, so a callback may be called with nothing to do.
    """

    def __init__(self) -> None:
        self._epoll = select.epoll()
        self._readers: dict[int, Callback] = {}
        self._writers: dict[int, Callback] = {}
        self._lock = threading.Lock()

    def add_reader(self, fd: int, callback: Callback) -> None:
        self._set(self._readers, fd, callback)

    def add_writer(self, fd: int, callback: Callback) -> None:
        self._set(self._writers, fd, callback)

    def remove_reader(self, fd: int) -> None:
        self._set(self._readers, fd, None)

    def remove_writer(self, fd: int) -> None:
        self._set(self._writers, fd, None)

    def _mask(self, fd: int) -> int:
        mask = select.EPOLLIN if fd in self._readers else 0
        return mask | select.EPOLLOUT if fd in self._writers else mask

    def _set(self, callbacks: dict[int, Callback], fd: int, callback: Callback | None) -> None:
        """Set or remove one callback, and tell epoll which events of `fd` are wanted now."""
        with self._lock:  # One thread may add a socket's reader while another adds its writer.
            before = self._mask(fd)
            if callback:
                callbacks[fd] = callback
            else:
                callbacks.pop(fd, None)
            if (after := self._mask(fd)) == before:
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
