"""The state directory. One daemon uses it at a time, and it is closed to other users."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sandboxd.access.tokens import new_secret
from sandboxd.errors import SetupError
from sandboxd.protocol import discovery
from sandboxd.transfer.disk import replacing, temporary_beside


@contextmanager
def claim(state: Path) -> Iterator[None]:
    """Make the directory if need be, and keep other daemons out of it within the block."""
    try:
        state.mkdir(parents=True, exist_ok=True)
        state.chmod(0o700)
        lock = (state / discovery.LOCK).open("ab")
    except OSError as error:
        raise SetupError(f"Cannot use {state} for state: {error.strerror}.") from None
    with lock:
        try:
            os.lockf(lock.fileno(), os.F_TLOCK, 0)
        except (BlockingIOError, PermissionError):
            raise SetupError(f"A daemon is already serving {state}. Stop it first.") from None
        (state / discovery.URL).unlink(missing_ok=True)
        yield


def admin_token(state: Path) -> str:
    """Return the secret of the first token, which is made at the first start."""
    path = state / discovery.TOKEN
    if not path.exists() or not path.read_text().strip():
        with replacing(str(path), 0o600) as file:
            file.write(new_secret().encode())
    path.chmod(0o600)
    return path.read_text().strip()


def announce(state: Path, url: str) -> None:
    """Leave word for local clients of where this daemon is serving."""
    with replacing(str(state / discovery.URL), 0o600) as file:
        file.write(url.encode())
    with suppress(OSError):  # A service's account may have no home.
        link = discovery.latest_state()
        link.parent.mkdir(parents=True, exist_ok=True)
        os.symlink(state, temporary := temporary_beside(str(link)))
        os.replace(temporary, link)
