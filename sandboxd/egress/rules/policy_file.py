"""Parses a policy or a bundle from TOML. Every error names its file and line.

A bundle is a file of allow and deny rules that policies can include.
"""

import re
import tomllib
from bisect import bisect_left
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from ipaddress import ip_address
from pathlib import Path
from typing import Any, Literal

from sandboxd.errors import Invalid, SetupError, suggestion

from .names import Pattern, address_of, parse_allowed
from .policy import HostsEntry, Policy, Rule

MAX_FILE_SIZE = 256 * 1024
_MAX_LABELS = 127  # The most that a host name has, and no other key needs dots.
_TEXT_OR_COMMENT = re.compile(r""""(?:[^"\\\n]|\\.)*"?|'[^'\n]*'?|#.*""")
_WORD = re.compile(r"""[^\s"'=,\[\]{}]+""")
_BUNDLE_KEYS = ("allow", "deny")
_POLICY_KEYS = ("unknown", "include", "hosts", *_BUNDLE_KEYS)


class BrokenPolicy(SetupError):
    """A policy or bundle cannot be used. The message starts with the file and the line."""


def _parse_without_port(entry: str) -> Pattern:
    pattern = Pattern.parse(entry)
    if pattern.port:
        raise Invalid(f"{entry!r} has a port, but this entry holds for every port. Leave it out.")
    return pattern


def _check_keys(text: str) -> None:
    """Refuse a long dotted key, as tomllib's time and memory grow with the square of its length."""
    pieces = re.split(r"[=,\n]", _TEXT_OR_COMMENT.sub("", text))
    if any(piece.count(".") >= _MAX_LABELS for piece in pieces):
        raise ValueError(f"A key has more than {_MAX_LABELS} parts")


class _File:
    """A parsed TOML file that can tell on which line each of its keys and entries stands."""

    def __init__(self, path: Path, content: bytes, keys: Collection[str]) -> None:
        self._path = path
        try:
            if len(content) > MAX_FILE_SIZE:
                raise ValueError(f"It is larger than {MAX_FILE_SIZE // 1024} KiB")
            text = content.decode("utf-8-sig")
            _check_keys(text)
            table = tomllib.loads(text)
        except UnicodeDecodeError as error:
            line = content.count(b"\n", 0, error.start) + 1
            raise self.error(line, "This is not UTF-8. Save the file as UTF-8.") from None
        except RecursionError:
            raise BrokenPolicy(f"{path}: It is nested too deeply.") from None
        except ValueError as error:
            raise BrokenPolicy(f"{path}{_line_suffix(error, content)}: {error}.") from None
        self._lines = [line.partition("#")[0] for line in text.split("\n")]
        self._word_lines: dict[str, list[int]] = {}
        for number, words in enumerate(map(_WORD.findall, self._lines), 1):
            for word in words:
                self._word_lines.setdefault(word, []).append(number)
        self._values: dict[str, tuple[Any, int]] = {}
        for typed, value in table.items():
            key, line = typed.strip().lower(), self._line_of_key(typed)
            if key not in keys:
                raise self.error(line, f"Unknown key {typed!r}. {suggestion(key, keys)}")
            if key in self._values:
                raise self.error(line, f"The key {key!r} is there twice.")
            self._values[key] = value, line

    def _line_of_key(self, key: str) -> int:
        """Search the text for a top-level key, since tomllib keeps no positions."""
        match = re.compile(rf"""[\s\["']*{re.escape(key[:200])}["'\s]*[=\].]""").match
        return next((number for number, line in enumerate(self._lines, 1) if match(line)), 1)

    def _line_of_entry(self, entry: str, start: int) -> int:
        """Return the first line from `start` on that has the entry's first word, or `start`."""
        word = _WORD.search(entry)
        lines = self._word_lines.get(word[0], []) if word else []
        at = bisect_left(lines, start)
        return lines[at] if at < len(lines) else start

    def get(self, key: str, default: object) -> tuple[Any, int]:
        """Return a top-level key's value and line. A missing key has the default, on line 1."""
        return self._values.get(key, (default, 1))

    def error(self, line: int, message: str) -> BrokenPolicy:
        return BrokenPolicy(f"{self._path}:{line}: {message}")

    @contextmanager
    def at(self, line: int) -> Iterator[None]:
        """Turn an `Invalid` from the block into a `BrokenPolicy` that names this line."""
        try:
            yield
        except Invalid as error:
            raise self.error(line, str(error)) from None

    def entries(self, key: str) -> Iterator[tuple[str, int]]:
        """Yield each string of a list with its line. A single string counts as a list of one."""
        value, line = self.get(key, [])
        for entry in value if isinstance(value, list) else [value]:
            if not isinstance(entry, str):
                raise self.error(line, f'{key} must be a list of quoted text, such as ["a", "b"].')
            line = self._line_of_entry(entry, line)
            yield entry, line

    def rules(self, key: str) -> Iterator[Rule]:
        """Yield the rules of the `allow` or the `deny` list."""
        for entry, line in self.entries(key):
            with self.at(line):
                pattern = parse_allowed(entry) if key == "allow" else _parse_without_port(entry)
            yield Rule(pattern, f"{self._path}:{line}", allows=key == "allow")

    def hosts(self) -> dict[str, HostsEntry]:
        """Return the `[hosts]` table."""
        table, line = self.get("hosts", {})
        if not isinstance(table, dict):
            raise self.error(line, 'hosts must be a table: [hosts], then "name" = "address" lines.')
        hosts: dict[str, HostsEntry] = {}
        for name, value in _flatten(table):
            with self.at(line := self._line_of_entry(name, line)):
                if name.lower() in _POLICY_KEYS:
                    raise Invalid(f"{name} belongs above [hosts], which takes in all that follows.")
                host, entry = _parse_without_port(name).host, _hosts_entry(name, value)
                if host == "*" or address_of(host):
                    raise Invalid(f"{name!r} is not a host name, so it cannot be in [hosts].")
                if hosts.setdefault(host, entry) != entry:
                    raise Invalid(f"{host} is in [hosts] twice.")
        return hosts


def _line_suffix(error: Exception, content: bytes) -> str:
    """Return `:LINE` for a TOML error. Before Python 3.14, only its message has the line."""
    if found := re.search(r"at line (\d+)", str(error)):
        return f":{found[1]}"
    return f":{len(content.splitlines())}" if "at end of document" in str(error) else ""


def _flatten(table: dict[str, Any]) -> Iterator[tuple[str, object]]:
    """Yield each value with its dotted key. TOML reads an unquoted `db.corp` as nested tables."""
    pending: list[tuple[str, object]] = list(reversed(table.items()))
    while pending:
        name, value = pending.pop()
        if isinstance(value, dict):
            pending += [(f"{name}.{key}", inner) for key, inner in reversed(value.items())]
        else:
            yield name, value


def _hosts_entry(name: str, value: object) -> HostsEntry:
    text = str(value).strip().lower()
    with suppress(ValueError):
        return "private" if text == "private" else ip_address(text)
    raise Invalid(f'{name} must be given an IP address, without a port, or "private".')


def parse_bundle(path: Path, content: bytes) -> Policy:
    """Parse a bundle into a policy that has only rules, or raise `BrokenPolicy`."""
    file = _File(path, content, _BUNDLE_KEYS)
    allow, deny = tuple(file.rules("allow")), tuple(file.rules("deny"))
    return Policy(path.stem.lower(), str(path), allow=allow, deny=deny)


def parse_policy(path: Path, content: bytes, find_bundle: Callable[[str], Policy]) -> Policy:
    """Parse a policy, or raise `BrokenPolicy`.

    `find_bundle` returns the bundle of a name that the policy includes, or raises `Invalid`.
    """
    file = _File(path, content, _POLICY_KEYS)
    allow, deny = list(file.rules("allow")), list(file.rules("deny"))
    included: dict[str, Policy] = {}  # A bundle that is named twice counts once.
    for entry, line in file.entries("include"):
        name = entry.strip().lower().removesuffix(".toml")
        with file.at(line):
            included[name] = find_bundle(name)
    for bundle in included.values():
        allow += bundle.allow
        deny += bundle.deny
    value, line = file.get("unknown", "ask")
    if (typed := str(value).strip().lower()) not in ("ask", "deny"):
        raise file.error(line, f'unknown must be "ask" or "deny", not {typed!r}.')
    unknown: Literal["ask", "deny"] = "ask" if typed == "ask" else "deny"
    source = f"{path}:{line}"
    return Policy(path.stem.lower(), source, unknown, tuple(allow), tuple(deny), file.hosts())
