"""Joins two sockets, moving the bytes inside the kernel. The daemon uses this too."""

from __future__ import annotations

import fcntl
import os
import socket
from collections.abc import Callable
from contextlib import suppress

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Protocol

    class Loop(Protocol):
        """The daemon passes asyncio's event loop, and the guest its own."""

        def add_reader(self, fd: int, callback: Callable[[], object]) -> None: ...
        def add_writer(self, fd: int, callback: Callable[[], object]) -> None: ...
        def remove_reader(self, fd: int) -> object: ...
        def remove_writer(self, fd: int) -> object: ...


_PIPE_SIZE = 1 << 20
_FLAGS = os.SPLICE_F_MOVE | os.SPLICE_F_NONBLOCK

# A flow holds a pipe only while bytes are stuck in it, so an idle tunnel costs no descriptors.
_spare_pipes: list[tuple[int, int]] = []
_MAX_SPARE_PIPES = 2


def _take_pipe() -> tuple[int, int]:
    if _spare_pipes:
        return _spare_pipes.pop()
    pipe = os.pipe()
    with suppress(PermissionError):  # Past fs.pipe-user-pages-soft, pipes stay small.
        fcntl.fcntl(pipe[0], fcntl.F_SETPIPE_SZ, _PIPE_SIZE)
    return pipe


class Flow:
    """One direction. It calls `on_end` when the source has ended or the sink has gone.

    With a length it moves that much and no more, and leaves the sink open.
    """

    def __init__(
        self,
        loop: Loop,
        source: socket.socket,
        sink: socket.socket,
        on_end: Callable[[], object],
        length: int | None = None,
    ) -> None:
        self._loop, self._source, self._sink, self._on_end = loop, source.fileno(), sink, on_end
        self._length = length
        self._pipe: tuple[int, int] | None = None
        self._stuck = 0
        self.moved = 0
        self._started = self.done = False

    def start(self) -> None:
        self._started = True
        self._loop.add_reader(self._source, self._fill)

    def _fill(self) -> None:
        try:
            self._pipe = _take_pipe()
            size = _PIPE_SIZE if self._length is None else self._length - self.moved
            self._stuck = os.splice(self._source, self._pipe[1], size, flags=_FLAGS)
            if not self._stuck:
                self._end()
            elif not self._drain():
                self._loop.remove_reader(self._source)
                self._loop.add_writer(self._sink.fileno(), self._resume)
            elif self.moved == self._length:
                self._end()
        except BlockingIOError:
            self._release_pipe()
        except OSError:
            self._end()

    def _drain(self) -> bool:
        assert self._pipe
        with suppress(BlockingIOError):
            sent = os.splice(self._pipe[0], self._sink.fileno(), self._stuck, flags=_FLAGS)
            self._stuck -= sent
            self.moved += sent
        if not self._stuck:
            self._release_pipe()
        return not self._stuck

    def _resume(self) -> None:
        try:
            if self._drain():
                self._loop.remove_writer(self._sink.fileno())
                self._loop.add_reader(self._source, self._fill)
                if self.moved == self._length:
                    self._end()
        except OSError:
            self._end()

    def _release_pipe(self) -> None:
        pipe, self._pipe = self._pipe, None
        if pipe and not self._stuck and len(_spare_pipes) < _MAX_SPARE_PIPES:
            _spare_pipes.append(pipe)
        elif pipe:
            os.close(pipe[0])
            os.close(pipe[1])

    def _end(self) -> None:
        self.stop()
        if self._length is None:  # So half-close works.
            with suppress(OSError):
                self._sink.shutdown(socket.SHUT_WR)
        self._on_end()

    def stop(self) -> None:
        if self._started and not self.done:
            self.done = True
            self._loop.remove_reader(self._source)
            self._loop.remove_writer(self._sink.fileno())
            self._release_pipe()


class Relay:
    """Calls `on_end` once both directions have ended. The caller closes the sockets."""

    def __init__(
        self,
        loop: Loop,
        client: socket.socket,
        server: socket.socket,
        on_end: Callable[[], object],
    ) -> None:
        self._on_end = on_end
        self.up = Flow(loop, client, server, self._on_flow_end)
        self.down = Flow(loop, server, client, self._on_flow_end)

    def _on_flow_end(self) -> None:
        if self.up.done and self.down.done:
            self._on_end()

    def start(self) -> None:
        self.up.start()
        self.down.start()

    def stop(self) -> None:
        self.up.stop()
        self.down.stop()
