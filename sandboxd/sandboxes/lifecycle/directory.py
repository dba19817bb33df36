"""Finds the daemon's sandboxes in memory: by thread, by id, by workspace and by project."""

from bisect import bisect_right, insort
from collections.abc import Iterable

from .record import Key
from .sandbox import Sandbox

PROJECT_PREFIX = "project-"
"""The start of a project's id. No sandbox's id has it."""


class Directory:
    def __init__(self) -> None:
        self.by_id: dict[str, Sandbox] = {}
        """Every sandbox, also one that is being made, is in the pool, or is being removed."""
        self.by_key: dict[Key, Sandbox] = {}
        """The sandboxes that belong to a thread."""
        self._sorted_keys: list[Key] = []

    def add(self, sandbox: Sandbox) -> None:
        """Let the sandbox's thread find it."""
        self.by_id[sandbox.id] = self.by_key[sandbox.key] = sandbox
        insort(self._sorted_keys, sandbox.key)

    def has(self, sandbox: Sandbox) -> bool:
        """Whether this sandbox is still the one that its thread finds."""
        return self.by_key.get(sandbox.key) is sandbox

    def remove(self, sandbox: Sandbox) -> None:
        """Hide the sandbox from its thread. It can still be found by its id."""
        del self.by_key[sandbox.key]
        self._sorted_keys.remove(sandbox.key)

    def all(self) -> Iterable[Sandbox]:
        """Return the sandboxes of the threads in all workspaces."""
        return self.by_key.values()

    def in_workspace(self, name: str, after: str = "", limit: int | None = None) -> list[Sandbox]:
        """Return a workspace's sandboxes in the order of their thread ids, from `after` on."""
        start = bisect_right(self._sorted_keys, (name, after))
        keys = self._sorted_keys[start : start + limit if limit else None]
        return [self.by_key[key] for key in keys if key[0] == name]

    def sharing_project_with(self, sandbox: Sandbox) -> list[Sandbox]:
        project = sandbox.template.project
        return [s for s in self.all() if s.template.project == project and s is not sandbox]

    def uses(self, id: str) -> bool:
        """Whether a sandbox has this id, or belongs to the project with this id."""
        if id.startswith(PROJECT_PREFIX):
            return any(sandbox.template.project == id for sandbox in self.by_id.values())
        return id in self.by_id
