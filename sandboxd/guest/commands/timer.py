"""A command's timeout, which stands still during a checkpoint or a wait for a person's answer."""

import time
from collections.abc import Callable

MAX_PAUSE = 600
"""The most seconds by which pauses can delay one command's timeout, in all."""


class Timer:
    """A deadline that can be paused. Pauses nest: it runs again once each has been resumed."""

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
        """Stop the clock, by moving the deadline back by all the pause that is still allowed.

        `resume` takes back what was not used. So the bound holds even if no `resume` comes.
        """
        self._pauses += 1
        if self._pauses == 1 and self.deadline is not None:
            self._paused_at = self._clock()
            self.deadline += self._allowance

    def resume(self) -> None:
        self._pauses -= 1
        if not self._pauses and self.deadline is not None:
            self._allowance = max(0, self._allowance - (self._clock() - self._paused_at))
            self.deadline -= self._allowance
