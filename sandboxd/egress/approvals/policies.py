"""Reads, saves and watches the policy directory, which holds NAME.toml and bundles/NAME.toml.

A file there takes the place of the one of the same name that sandboxd ships.
"""

import asyncio
import hashlib
import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from sandboxd.config import shipped
from sandboxd.config.files import toml_files
from sandboxd.egress.rules import policy_file
from sandboxd.egress.rules.names import Pattern
from sandboxd.egress.rules.policy import Policy, Rule
from sandboxd.egress.rules.policy_file import BrokenPolicy
from sandboxd.errors import Conflict, Invalid, NotFound, suggestion
from sandboxd.protocol.records import PolicyFile, PolicyKind, check_id
from sandboxd.transfer.disk import writing

log = logging.getLogger(__name__)

DEFAULT = "default"
_POLL_SECONDS = 0.2
_FOLDERS: dict[PolicyKind, str] = {"policies": "", "bundles": "bundles"}


class PolicySet:
    """The policies and bundles in the directory, as read at one moment.

    `drafts` stand in for files, to try an edit before it is saved. `paths` has every file by kind
    and name, `policies` and `bundles` the good ones, and `problems` the errors of the others.
    """

    def __init__(self, directory: Path, drafts: dict[Path, bytes] | None = None) -> None:
        self._directory, self._drafts = directory, drafts or {}
        self.problems: dict[Path, str] = {}
        self.paths = {kind: self._find(folder) for kind, folder in _FOLDERS.items()}
        # Falling back to the shipped default would silently drop the operator's denials.
        if self.paths["policies"][DEFAULT].parent != directory:
            self.paths["policies"][DEFAULT] = directory / f"{DEFAULT}.toml"
        self.bundles = self._read("bundles", policy_file.parse_bundle)
        parse = partial(policy_file.parse_policy, find_bundle=self._bundle)
        self.policies = self._read("policies", parse)

    def _find(self, folder: str) -> dict[str, Path]:
        """Return a folder's files by lower-case name, with the shipped ones that it lacks."""
        own: dict[str, Path] = {}
        drafts = [path for path in self._drafts if path.parent == self._directory / folder]
        for path in [*toml_files(self._directory / folder), *drafts]:
            if (first := own.setdefault(path.stem.lower(), path)) != path:
                self.problems[first] = f"{first} and {path.name} differ only in letter case."
        return {path.stem: path for path in toml_files(shipped.POLICIES / folder)} | own

    def content(self, path: Path) -> bytes:
        if path in self._drafts:
            return self._drafts[path]
        try:
            with path.open("rb") as file:
                return file.read(policy_file.MAX_FILE_SIZE + 1)
        except OSError as error:
            raise BrokenPolicy(f"{path}: {error.strerror}.") from None

    def _read(self, kind: PolicyKind, read: Callable[[Path, bytes], Policy]) -> dict[str, Policy]:
        good = {}
        for name, path in self.paths[kind].items():
            try:
                if path not in self.problems:
                    good[name] = read(path, self.content(path))
            except BrokenPolicy as error:
                self.problems[path] = str(error)
        return good

    def _bundle(self, name: str) -> Policy:
        if name not in self.paths["bundles"]:
            raise Invalid(f"There is no bundle {name!r}. {suggestion(name, self.paths['bundles'])}")
        if name not in self.bundles:
            raise Invalid(f"The bundle {name!r} is broken.")
        return self.bundles[name]

    def require_good(self) -> None:
        """Raise `BrokenPolicy` with every problem, if there are any."""
        if self.problems:
            raise BrokenPolicy("\n".join(self.problems.values()))

    def describe(self, kind: PolicyKind, name: str) -> PolicyFile:
        """Return a file's present text and version, and the problem found when it was parsed."""
        paths = self.paths[kind]
        if not (path := paths.get(name.lower())):
            raise NotFound(f"{name!r} is not among the {kind}. {suggestion(name, paths)}")
        content = b""
        with suppress(BrokenPolicy):
            content = self.content(path)
        text, version = content.decode(errors="replace"), hashlib.sha256(content).hexdigest()[:16]
        return PolicyFile(name.lower(), str(path), text, version, self.problems.get(path))


class Policies:
    """The policies in force. When a policy's file breaks, its last good form stays in force."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._applied = self._fingerprint()
        self.files = PolicySet(directory)
        self.files.require_good()
        self._good = self.files.policies
        self._saving = asyncio.Lock()

    def in_force(self, name: str) -> Policy:
        """Return the policy of this name. If its file is gone, return one that denies all hosts."""
        if policy := self._good.get(name):
            return policy
        source = f"there is no policy {name!r}"
        return Policy(name, source, "deny", deny=(Rule(Pattern("*"), source, allows=False),))

    def get(self, name: str) -> Policy:
        """Return the policy that a person names, or raise `NotFound`."""
        if not (policy := self._good.get(name.strip().lower())):
            raise NotFound(f"There is no policy {name!r}. {suggestion(name, self._good)}")
        return policy

    async def save(
        self, kind: PolicyKind, name: str, content: bytes, version: str | None, dry_run: bool
    ) -> PolicyFile:
        """Check a policy or a bundle and, unless this is a `dry_run`, write and load it.

        `version` is that of the file which the edit started from, or None for a new file.
        """
        name = check_id(name, "name").lower()
        async with self._saving:
            before = await asyncio.to_thread(PolicySet, self.directory)
            path = before.paths[kind].get(name)
            if version != (before.describe(kind, name).version if path else None):
                raise Conflict(f"{name!r} {'has changed meanwhile' if version else 'exists'}.")
            if not path or not path.is_relative_to(self.directory):
                path = self.directory / _FOLDERS[kind] / f"{name}.toml"
            after = await asyncio.to_thread(PolicySet, self.directory, {path: content})
            if problem := after.problems.get(path):
                raise Invalid(problem)
            if not dry_run:
                try:
                    with writing(str(path)) as file:
                        file.write(content)
                except OSError as error:
                    raise Conflict(f"Cannot write {path}: {error.strerror}.") from None
                await self._reload()
            return after.describe(kind, name)

    def _fingerprint(self) -> list[object]:
        """Return a value that changes whenever a file in the directory does."""
        found: list[object] = []
        for folder in _FOLDERS.values():
            with suppress(OSError):
                for path in toml_files(self.directory / folder):
                    with suppress(OSError):
                        status = path.stat()
                        found.append((path, status.st_ino, status.st_size, status.st_ctime_ns))
        return found

    async def watch(self, on_reload: Callable[[], None]) -> None:
        """Load the files whenever they change and then call `on_reload`, until cancelled.

        A change must look the same in two polls, so that a half-saved file is not applied.
        """
        last = self._applied
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            before, last = last, self._fingerprint()
            if last == before != self._applied:
                async with self._saving:
                    await self._reload()
                    on_reload()

    async def _reload(self) -> None:
        self._applied = self._fingerprint()
        try:
            files = await asyncio.to_thread(PolicySet, self.directory)
        except OSError as error:
            log.error("Cannot read the policies, so the last good ones stay in force: %s", error)
            return
        for problem in files.problems.values():
            log.error("%s The last good policy stays in force.", problem)
        kept = {name: old for name, old in self._good.items() if name in files.paths["policies"]}
        self.files, self._good = files, kept | files.policies
