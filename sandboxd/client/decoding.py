"""Turns the daemon's JSON into records, without pydantic, which takes long to import."""

from collections.abc import Callable
from dataclasses import is_dataclass
from datetime import datetime
from enum import EnumType
from functools import cache, partial
from types import UnionType
from typing import Any, TypeVar, cast, get_args, get_origin, get_type_hints

T = TypeVar("T")


def _converter(hint: Any) -> Callable[[Any], Any] | None:
    """Return a function that makes this type from its JSON form, or None if they are the same."""
    if get_origin(hint) in (list, UnionType):
        inner = _converter(get_args(hint)[0])
        if inner and get_origin(hint) is list:
            return lambda items: [inner(item) for item in items]
        return inner
    if is_dataclass(hint):
        return partial(record, cast(type, hint))
    if isinstance(hint, EnumType):
        return hint
    return datetime.fromisoformat if hint is datetime else None


@cache
def _converters(kind: Any) -> dict[str, Callable[[Any], Any] | None]:
    return {name: _converter(hint) for name, hint in get_type_hints(kind).items()}


def record(kind: type[T], members: dict[str, Any]) -> T:
    """Make a record from a JSON object, leaving out the members that a newer daemon has added."""
    known = {}
    for name, convert in _converters(cast(Any, kind)).items():
        if name in members:
            value = members[name]
            known[name] = convert(value) if convert and value is not None else value
    return kind(**known)
