"""What the CLI prints. A sandbox's text may hold escape sequences, so it is never printed raw."""

import json
import sys
from collections.abc import Iterable
from dataclasses import asdict
from datetime import datetime
from typing import Any

Row = tuple[object, ...]


def escape(text: object) -> str:
    """Return the text with each unprintable character, even a newline, written as an escape."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def escape_lines(text: str) -> str:
    """Return the text as `escape` does, but with its newlines and tabs kept."""
    return "\n".join("\t".join(map(escape, line.split("\t"))) for line in text.split("\n"))


def tell(message: object) -> None:
    """Print a message on stderr, where it stays apart from the output that a script reads."""
    print("sandboxd:", escape_lines(str(message)), file=sys.stderr, flush=True)


def complain(error: Exception) -> None:
    """Print an error on stderr. An OSError is shown without its number."""
    if isinstance(error, OSError) and error.strerror:
        tell(f"{error.filename}: {error.strerror}" if error.filename else error.strerror)
    else:
        tell(error)


def _encode(value: Any) -> object:
    return value.isoformat() if isinstance(value, datetime) else asdict(value)


def print_json(value: object) -> None:
    print(json.dumps(value, default=_encode), flush=True)


def format_size(count: int | None) -> str:
    """Return a number of bytes in MiB or GiB, or "?" if it is unknown."""
    if count is None:
        return "?"
    return f"{count / (1 << 30):.1f} GiB" if count >= 1 << 30 else f"{count / (1 << 20):.1f} MiB"


def format_value(value: object) -> str:
    """Return a value as a table shows it: a time in the local zone, and None as "-"."""
    if isinstance(value, datetime):
        return f"{value.astimezone():%Y-%m-%d %H:%M:%S}"
    return "-" if value is None else escape(value)


def print_records(records: object, as_json: bool, headings: str, rows: Iterable[Row]) -> None:
    """Print whole records as JSON, or else `rows` as a table. Commas separate the `headings`."""
    if as_json:
        print_json(records)
        return
    table = [headings.upper().split(", "), *([format_value(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for cells in table:
        print("  ".join(map(str.ljust, cells, widths)).rstrip())
