"""The state directory's public face: how a daemon announces itself, and how clients find it."""

import os
from contextlib import suppress
from pathlib import Path

LOCK, TOKEN, URL = "lock", "token", "url"


def _home() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state")


def default_state() -> Path:
    return _home() / "sandboxd"


def latest_state() -> Path:
    """A link to the state directory of the daemon that started last."""
    return _home() / "sandboxd-latest"


def is_served(state: Path) -> bool:
    """A URL left by a dead daemon must not be sent the token: anyone may have that port now."""
    with suppress(OSError), open(state / LOCK, "rb") as lock:
        try:
            os.lockf(lock.fileno(), os.F_TEST, 0)
        except (PermissionError, BlockingIOError):
            return True
    return False


def find_daemon(url: str | None = None) -> tuple[str, str] | None:
    """The URL and token of a running local daemon: the one at `url`, if that is given."""
    chosen = os.environ.get("SANDBOXD_STATE")
    for state in [Path(chosen).expanduser()] if chosen else [default_state(), latest_state()]:
        with suppress(OSError):
            found = (state / URL).read_text().strip()
            if url in (None, found, found.replace("127.0.0.1", "localhost")) and is_served(state):
                return found, (state / TOKEN).read_text().strip()
    return None
