"""Reads one policy or bundle from TOML. Every complaint names its file and line."""

import re
import tomllib
from bisect import bisect_left
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from ipaddress import ip_address
from pathlib import Path
from typing import Any

from sandboxd.addresses import objection
from sandboxd.errors import Invalid, SetupError, suggestion

from .names import Pattern, address_of
from .policy import Place, Policy, Rule

MAX_FILE_SIZE = 256 * 1024
_MAX_LABELS = 127  # Of a host name, which is the only key that needs dots.
_TEXT_OR_COMMENT = re.compile(r""""(?:[^"\\\n]|\\.)*"?|'[^'\n]*'?|#.*""")
_WORD = re.compile(r"""[^\s"'=,\[\]{}]+""")
_BUNDLE_KEYS = ("allow", "deny")
_POLICY_KEYS = ("unknown", "include", "hosts", *_BUNDLE_KEYS)


class BrokenPolicy(SetupError):
    """Its text starts with the file and the line."""


def allowed_pattern(entry: str) -> Pattern:
    """An entry of an allow list, or a grant."""
    pattern = Pattern.parse_allowed(entry)
    if (address := address_of(pattern.host)) and (kind := objection(address)):
        raise Invalid(f"{pattern.host} is {kind}. Only a name in the policy's [hosts] opens that.")
    return pattern


def _portless(entry: str) -> Pattern:
    pattern = Pattern.parse(entry)
    if pattern.port:
        raise Invalid(f"{entry!r} has a port, but this entry holds for every port. Leave it out.")
    return pattern


def _check_keys(text: str) -> None:
    """tomllib takes time and memory by the square of a dotted key's length."""
    pieces = re.split(r"[=,\n]", _TEXT_OR_COMMENT.sub("", text))
    if any(piece.count(".") >= _MAX_LABELS for piece in pieces):
        raise ValueError(f"A key has more than {_MAX_LABELS} parts")


class _File:
    def __init__(self, path: Path, content: bytes, keys: Collection[str]) -> None:
        self._path, self._content = path, content
        try:
            if len(content) > MAX_FILE_SIZE:
                raise ValueError(f"It is larger than {MAX_FILE_SIZE // 1024} KiB")
            text = content.decode("utf-8-sig")
            _check_keys(text)
            table = tomllib.loads(text)
        except UnicodeDecodeError as error:
            line = content.count(b"\n", 0, error.start) + 1
            raise BrokenPolicy(
                f"{path}:{line}: This is not UTF-8. Save the file as UTF-8."
            ) from None
        except RecursionError:
            raise BrokenPolicy(f"{path}: It is nested too deeply.") from None
        except ValueError as error:
            raise BrokenPolicy(f"{self._place_of(error)}: {error}.") from None
        self._lines = [line.partition("#")[0] for line in text.split("\n")]
        self._word_lines: dict[str, list[int]] = {}
        for number, words in enumerate(map(_WORD.findall, self._lines), 1):
            for word in words:
                self._word_lines.setdefault(word, []).append(number)
        self.values: dict[str, Any] = {}
        self._key_lines: dict[str, int] = {}
        for typed, value in table.items():
            key = typed.strip().lower()
            line = self._find_key(typed)
            with self.at(line):
                if key not in keys:
                    raise Invalid(f"Unknown key {typed!r}. {suggestion(key, keys)}")
                if key in self.values:
                    raise Invalid(f"The key {key!r} is there twice.")
            self.values[key], self._key_lines[key] = value, line

    def _place_of(self, error: Exception) -> str:
        """Before Python 3.14, tomllib gives the line only in its message."""
        if found := re.search(r"at line (\d+)", str(error)):
            return f"{self._path}:{found[1]}"
        if "at end of document" in str(error):
            return f"{self._path}:{len(self._content.splitlines())}"
        return str(self._path)

    def _find_key(self, key: str) -> int:
        """tomllib keeps no positions, so look for the text."""
        match = re.compile(rf"""[\s\["']*{re.escape(key[:200])}["'\s]*[=\].]""").match
        return next((number for number, line in enumerate(self._lines, 1) if match(line)), 1)

    def _find(self, entry: str, start: int) -> int:
        """The first line from `start` on that has the entry's first word, or else `start`."""
        word = _WORD.search(entry)
        lines = self._word_lines.get(word[0], []) if word else []
        at = bisect_left(lines, start)
        return lines[at] if at < len(lines) else start

    def line_of(self, key: str) -> int:
        return self._key_lines.get(key, 1)

    @contextmanager
    def at(self, line: int) -> Iterator[str]:
        try:
            yield f"{self._path}:{line}"
        except Invalid as error:
            raise BrokenPolicy(f"{self._path}:{line}: {error}") from None

    def entries(self, key: str) -> Iterator[tuple[str, int]]:
        line, value = self.line_of(key), self.values.get(key, [])
        for entry in value if isinstance(value, list) else [value]:
            with self.at(line):
                if not isinstance(entry, str):
                    raise Invalid(f'{key} must be a list of quoted text, such as ["a", "b"].')
            line = self._find(entry, line)
            yield entry, line

    def rules(self, key: str) -> list[Rule]:
        rules = []
        for entry, line in self.entries(key):
            with self.at(line) as source:
                pattern = allowed_pattern(entry) if key == "allow" else _portless(entry)
                rules.append(Rule(pattern, source, allows=key == "allow"))
        return rules

    def hosts(self) -> dict[Pattern, Place]:
        line, table = self.line_of("hosts"), self.values.get("hosts", {})
        with self.at(line):
            if not isinstance(table, dict):
                raise Invalid('hosts must be a table: [hosts], then "name" = "address" lines.')
        places: dict[Pattern, Place] = {}
        for name, value in _flatten(table):
            with self.at(line := self._find(name, line)):
                if name.lower() in _POLICY_KEYS:
                    raise Invalid(f"{name} belongs above [hosts], which takes in all that follows.")
                pattern, place = _portless(name), _place(name, value)
                if pattern.host == "*" or address_of(pattern.host):
                    raise Invalid(f"{name!r} is not a name.")
                if places.setdefault(pattern, place) != place:
                    raise Invalid(f"{pattern} is there twice.")
        return places


def _flatten(table: dict[str, Any]) -> Iterator[tuple[str, object]]:
    """TOML reads an unquoted `db.corp = ...` as nested tables."""
    pending: list[tuple[str, object]] = list(reversed(table.items()))
    while pending:
        name, value = pending.pop()
        if isinstance(value, dict):
            pending += [(f"{name}.{key}", inner) for key, inner in reversed(value.items())]
        else:
            yield name, value


def _place(name: str, value: object) -> Place:
    text = str(value).strip().lower()
    try:
        return "private" if text == "private" else ip_address(text)
    except ValueError:
        raise Invalid(
            f'{name} must be given an IP address, without a port, or "private".'
        ) from None


def read_bundle(path: Path, content: bytes) -> Policy:
    file = _File(path, content, _BUNDLE_KEYS)
    allow, deny = file.rules("allow"), file.rules("deny")
    return Policy(path.stem.lower(), str(path), allow=tuple(allow), deny=tuple(deny))


def read_policy(path: Path, content: bytes, bundle: Callable[[str], Policy]) -> Policy:
    """`bundle` finds one by name, or raises `Invalid`."""
    file = _File(path, content, _POLICY_KEYS)
    allow, deny = file.rules("allow"), file.rules("deny")
    included: dict[str, Policy] = {}  # One that is named twice counts once.
    for entry, line in file.entries("include"):
        name = entry.strip().lower().removesuffix(".toml")
        with file.at(line):
            included[name] = bundle(name)
    for each in included.values():
        allow += each.allow
        deny += each.deny
    unknown = str(file.values.get("unknown", "ask")).strip().lower()
    with file.at(file.line_of("unknown")) as source:
        if unknown not in ("ask", "deny"):
            raise Invalid(f'unknown must be "ask" or "deny", not {unknown!r}.')
    return Policy(
        path.stem.lower(),
        source,
        "ask" if unknown == "ask" else "deny",
        tuple(allow),
        tuple(deny),
        tuple(file.hosts().items()),
    )
