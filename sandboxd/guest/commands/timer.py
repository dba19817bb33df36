"""A command's timeout, which stands still while one of its connections waits for a person."""

from __future__ import annotations

import time
from collections.abc import Callable

MAX_PAUSE = 600


class Timer:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self.deadline: float | None = None
        self._allowance: float = MAX_PAUSE
        self._pauses = 0
        self._paused_at = 0.0

    @property
    def paused(self) -> bool:
        return self._pauses > 0

    def start(self, seconds: float) -> None:
        self.deadline = self._clock() + seconds

    def pause(self) -> None:
        """The whole allowance is lent at once, so the bound holds even if no `resume` comes."""
        self._pauses += 1
        if self._pauses == 1 and self.deadline is not None:
            self._paused_at = self._clock()
            self.deadline += self._allowance

    def resume(self) -> None:
        self._pauses -= 1
        if not self._pauses and self.deadline is not None:
            self._allowance = max(0, self._allowance - (self._clock() - self._paused_at))
            self.deadline -= self._allowance
