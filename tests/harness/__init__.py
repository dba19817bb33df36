"""What tests and benchmarks start for themselves: daemons, engines and origin servers."""

import os
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
"""The top of the repository."""


def until(condition, seconds=30, complaint="The condition never came true."):
    """Wait for a state that sends no event, and return the first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, complaint() if callable(complaint) else complaint
        time.sleep(0.02)
    return value


def require_root(purpose):
    """Skip the test unless it runs as root. `purpose` completes "Only root can ..."."""
    __tracebackhide__ = True  # So pytest names the caller as the place of the skip.
    if os.geteuid() != 0:
        pytest.skip(f"Only root can {purpose}.")
