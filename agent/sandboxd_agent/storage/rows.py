"""Helpers for reading and writing the rows of any table."""

from dataclasses import fields
from datetime import UTC, datetime
from typing import Any, TypeVar

T = TypeVar("T")


def record_of(kind: type[T], row: Any) -> T:
    """From a row, or a mapping, that has more columns."""
    values = getattr(row, "_mapping", row)
    return kind(**{field.name: values[field.name] for field in fields(kind)})  # type: ignore[arg-type]


def now() -> datetime:
    return datetime.now(UTC)
