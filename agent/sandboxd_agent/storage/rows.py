"""Helpers for reading and writing the rows of any table."""

from dataclasses import fields
from datetime import UTC, datetime
from typing import Any, TypeVar

T = TypeVar("T")


def record_of(kind: type[T], row: Any) -> T:
    """Make a `kind`, which is a dataclass, from a row or a mapping. Other columns are ignored."""
    values = getattr(row, "_mapping", row)
    return kind(**{field.name: values[field.name] for field in fields(kind)})  # type: ignore[arg-type]


def now() -> datetime:
    """Return the present time in UTC, as every table stores it."""
    return datetime.now(UTC)
