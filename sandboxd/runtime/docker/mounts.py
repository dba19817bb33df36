"""What containers mount from the state directory: the guest's code, and each sandbox's socket."""

import compileall
import hashlib
import shutil
from contextlib import suppress
from pathlib import Path
from py_compile import PycInvalidationMode

from sandboxd.protocol.layout import CA_BUNDLE_NAME

_MOUNTED = "mounted"
_PACKAGE = Path(__file__).parents[2]
_GUEST_SOURCES = ("guest/**/*.py", "transfer/*.py", "protocol/frames.py", "protocol/layout.py")


def _guest_files() -> dict[str, bytes]:
    """Return the part of this package that a sandbox runs. There, the package is named `guest`."""
    paths = sorted(path for pattern in _GUEST_SOURCES for path in _PACKAGE.glob(pattern))
    files = {str(path.relative_to(_PACKAGE)): path.read_bytes() for path in paths}
    entry = b"from .guest.main import main\n"
    return files | {"__init__.py": b"", "protocol/__init__.py": b"", "main.py": entry}


class Mounts:
    def __init__(self, state: Path, ca_bundle: bytes, state_for_engine: Path) -> None:
        """`state_for_engine` differs from `state` if the daemon itself runs in a container."""
        self._state, self._state_for_engine = state, state_for_engine
        self.guest = state / "guest"
        self._links = state / "links"
        self._links.mkdir(exist_ok=True)
        self.guest_version = self._install_guest(ca_bundle)

    def _install_guest(self, ca_bundle: bytes) -> str:
        """Copy the guest's code and the CA bundle into the state, and return their version.

        Containers cannot mount the package itself: it may move, or be closed to their user.
        """
        files = _guest_files()
        version = hashlib.sha256(b"".join([ca_bundle, *files.values()])).hexdigest()[:16]
        stamp = self.guest / "VERSION"
        if not stamp.exists() or stamp.read_text() != version:
            for name, content in files.items():
                (self.guest / name).parent.mkdir(parents=True, exist_ok=True)
                (self.guest / name).write_bytes(content)
            (self.guest / CA_BUNDLE_NAME).unlink(missing_ok=True)
            if ca_bundle:
                (self.guest / CA_BUNDLE_NAME).write_bytes(ca_bundle)
            # A sandbox with the daemon's version of Python then starts without compiling.
            mode = PycInvalidationMode.CHECKED_HASH
            compileall.compile_dir(self.guest, quiet=1, force=True, invalidation_mode=mode)
            for path in [self.guest, *self.guest.rglob("*")]:
                path.chmod(0o755 if path.is_dir() else 0o644)
            stamp.write_text(version)
            stamp.chmod(0o644)
        return version

    def link(self, id: str) -> Path:
        """Return the directory that holds a sandbox's socket."""
        return self._links / id

    def for_engine(self, path: Path) -> str:
        """Return a path in the state directory as the engine sees it."""
        return str(self._state_for_engine / path.relative_to(self._state))

    def note_start(self, id: str) -> None:
        """Remember which directory a container is about to mount as that of its socket."""
        with suppress(OSError):
            (self.link(id) / _MOUNTED).write_text(str(self.link(id).stat().st_ino))

    def link_was_replaced(self, id: str) -> bool:
        """Whether the socket's directory is another one than the container mounted at its start.

        That happens when the state directory is replaced by a copy while containers run.
        """
        try:
            mounted = (self.link(id) / _MOUNTED).read_text()
        except FileNotFoundError:
            return True
        return mounted not in ("", str(self.link(id).stat().st_ino))

    def link_ids(self) -> set[str]:
        return {path.name for path in self._links.iterdir()}

    def remove_link(self, id: str) -> None:
        shutil.rmtree(self.link(id), ignore_errors=True)
