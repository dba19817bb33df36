"""Joins two sockets with `splice`, so that the bytes move inside the kernel."""

from __future__ import annotations

import fcntl
import os
from collections.abc import Callable
from contextlib import suppress
from socket import SHUT_WR, socket

Callback = Callable[[], object]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Protocol

    class EventLoop(Protocol):
        """The daemon passes asyncio's event loop, and the guest its own."""

        def add_reader(self, fd: int, callback: Callback) -> None: ...
        def add_writer(self, fd: int, callback: Callback) -> None: ...
        def remove_reader(self, fd: int) -> object: ...
        def remove_writer(self, fd: int) -> object: ...


_PIPE_SIZE = 1 << 20
_FLAGS = os.SPLICE_F_MOVE | os.SPLICE_F_NONBLOCK

_spare_pipes: list[tuple[int, int]] = []
"""A flow holds a pipe only while bytes wait in it, so an idle tunnel needs no pipes."""
_MAX_SPARE_PIPES = 2


def _take_pipe() -> tuple[int, int]:
    if _spare_pipes:
        return _spare_pipes.pop()
    pipe = os.pipe()
    with suppress(PermissionError):  # Past fs.pipe-user-pages-soft, pipes stay small.
        fcntl.fcntl(pipe[0], fcntl.F_SETPIPE_SZ, _PIPE_SIZE)
    return pipe


class Flow:
    """Moves bytes in one direction, and calls `on_end` when the source ends or the sink has gone.

    It then shuts down the sink for writing. With a `length` it moves that many bytes and no more,
    and leaves the sink open. Both sockets must be non-blocking.
    """

    def __init__(
        self,
        loop: EventLoop,
        source: socket,
        sink: socket,
        on_end: Callback,
        length: int | None = None,
    ) -> None:
        self._loop, self._source, self._sink, self._on_end = loop, source.fileno(), sink, on_end
        self._length = length
        self._pipe: tuple[int, int] | None = None
        self._in_pipe = 0
        self.moved = 0
        """How many bytes have reached the sink."""
        self._started = self.done = False

    def start(self) -> None:
        self._started = True
        self._loop.add_reader(self._source, self._fill)

    def _fill(self) -> None:
        """Move bytes from the source into a pipe and on. If the sink is full, wait for it."""
        try:
            self._pipe = _take_pipe()
            size = _PIPE_SIZE if self._length is None else self._length - self.moved
            self._in_pipe = os.splice(self._source, self._pipe[1], size, flags=_FLAGS)
            if not self._in_pipe:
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
        """Move what is in the pipe to the sink, and return whether the pipe is now empty."""
        assert self._pipe
        with suppress(BlockingIOError):
            sent = os.splice(self._pipe[0], self._sink.fileno(), self._in_pipe, flags=_FLAGS)
            self._in_pipe -= sent
            self.moved += sent
        if not self._in_pipe:
            self._release_pipe()
        return not self._in_pipe

    def _resume(self) -> None:
        """Write on to a sink that was full, and read the source again once the pipe is empty."""
        try:
            if self._drain():
                self._loop.remove_writer(self._sink.fileno())
                self._loop.add_reader(self._source, self._fill)
                if self.moved == self._length:
                    self._end()
        except OSError:
            self._end()

    def _release_pipe(self) -> None:
        """Keep the pipe for another flow if it is empty and few are spare, or else close it."""
        pipe, self._pipe = self._pipe, None
        if pipe and not self._in_pipe and len(_spare_pipes) < _MAX_SPARE_PIPES:
            _spare_pipes.append(pipe)
        elif pipe:
            os.close(pipe[0])
            os.close(pipe[1])

    def _end(self) -> None:
        self.stop()
        if self._length is None:  # So half-close works.
            with suppress(OSError):
                self._sink.shutdown(SHUT_WR)
        self._on_end()

    def stop(self) -> None:
        """Stop moving bytes, without calling `on_end` or shutting down the sink."""
        if self._started and not self.done:
            self.done = True
            self._loop.remove_reader(self._source)
            self._loop.remove_writer(self._sink.fileno())
            self._release_pipe()


class Relay:
    """Moves bytes both ways, and calls `on_end` once both flows have ended.

    `up` is the flow from the client to the server. The caller closes the sockets.
    """

    def __init__(self, loop: EventLoop, client: socket, server: socket, on_end: Callback) -> None:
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
