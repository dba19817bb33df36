"""How a client finds its daemon. One on its own machine is found through the state directory.

A daemon writes its address to the file `URL`, keeps its first token in `TOKEN`, and locks `LOCK`
for as long as it runs.
"""

import os
from contextlib import suppress
from pathlib import Path

from ..errors import ConnectionFailed, Invalid

LOCK, TOKEN, URL = "lock", "token", "url"


def _home() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state")


def default_state() -> Path:
    """Return the state directory that a daemon uses unless it is given another."""
    return _home() / "sandboxd"


def latest_state() -> Path:
    """Return the path of the link to the state directory of the daemon that started last."""
    return _home() / "sandboxd-latest"


def is_served(state: Path) -> bool:
    """Return whether a running daemon holds the lock of this state directory.

    A URL that a dead daemon left there must not be sent the token: anyone may have that port now.
    """
    with suppress(OSError), open(state / LOCK, "rb") as lock:
        try:
            os.lockf(lock.fileno(), os.F_TEST, 0)
        except (PermissionError, BlockingIOError):
            return True
    return False


def _find_local(url: str) -> tuple[str, str] | None:
    """Return the URL and the first token of a running local daemon, or None if there is none.

    Unless `url` is empty, only the daemon at that address counts. With SANDBOXD_STATE, only that
    directory is searched.
    """
    chosen = os.environ.get("SANDBOXD_STATE")
    for state in [Path(chosen).expanduser()] if chosen else [default_state(), latest_state()]:
        with suppress(OSError):
            found = (state / URL).read_text().strip()
            if url in ("", found, found.replace("127.0.0.1", "localhost")) and is_served(state):
                return found, (state / TOKEN).read_text().strip()
    return None


def locate(url: str | None, token: str | None) -> tuple[str, str]:
    """Return the URL and the token: as given, or from the environment, or of the local daemon."""
    url = (url or os.environ.get("SANDBOXD_URL", "")).strip().rstrip("/")
    token = (token or os.environ.get("SANDBOXD_TOKEN", "")).strip()
    if url and not url.startswith(("http://", "https://")):
        raise Invalid(f"The daemon's URL must start with http:// or https://, unlike {url!r}.")
    if not (token.isascii() and token.isprintable()):
        raise Invalid("The token must consist of printable ASCII characters.")
    if url and token:
        return url, token
    if found := _find_local(url):
        return found[0], token or found[1]
    raise ConnectionFailed(
        f"No local daemon is serving {url}. For another daemon, set SANDBOXD_TOKEN too."
        if url
        else "No local daemon is running. Start one with `sandboxd serve`, or set SANDBOXD_URL"
        " and SANDBOXD_TOKEN."
    )
