"""Reads and changes the outputs that are tables. They are stored as CSV, and cells are text."""

import csv
import io
import re
from collections.abc import Iterable
from itertools import islice

from pydantic import BaseModel, ConfigDict, Field

from sandboxd.errors import Invalid, TooLarge, suggestion

MAX_TABLE = 10 << 20
MAX_ROWS, MAX_COLUMNS = 1_000_000, 2000  # Tiny cells cost far more in memory than on disk.
Rows = list[list[str]]
"""A table's cells, row by row. The header is row 0."""

_FORMULA = re.compile(r"\s*[=+@\-\uff1d\uff0b\uff20\uff0d]|[\t\r]")
_NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|\.\d+)([eE][+-]?\d+)?%?")


class RowChange(BaseModel):  # A docstring here would be sent to the model.
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    row: int | None = Field(default=None, ge=1, description="From 1. Leave it out to add a row.")
    values: dict[str, str] | None = Field(description="By column. null deletes the row.")


def parse(content: bytes, delimiter: str = ",") -> Rows:
    """Read CSV as a table. Raise `Invalid` if it is not a regular one, or `TooLarge`."""
    if len(content) > MAX_TABLE:
        raise TooLarge(f"A table holds {MAX_TABLE >> 20} MiB at most. Compress a larger one.")
    try:
        lines = io.StringIO(content.decode("utf-8-sig"), newline="")
        filled = filter(None, csv.reader(lines, delimiter=delimiter, strict=True))
        rows = list(islice(filled, MAX_ROWS + 2))
    except (UnicodeDecodeError, csv.Error) as error:
        raise Invalid(f"A table must be UTF-8 CSV: {error}.") from None
    if len(rows) - 1 > MAX_ROWS or (rows and len(rows[0]) > MAX_COLUMNS):
        raise TooLarge(f"A table holds {MAX_ROWS:,} rows and {MAX_COLUMNS:,} columns at most.")
    if not rows or len(set(rows[0])) < len(rows[0]):
        raise Invalid("A table must begin with a header of distinct names.")
    for number, row in enumerate(rows):
        if len(row) != len(rows[0]):
            raise Invalid(f"Row {number} has {len(row)} cells, and the header has {len(rows[0])}.")
    return rows


def normalized(content: bytes) -> bytes:
    """Return a file as the CSV to store, or raise as `parse` does.

    Its delimiter is whichever of comma, semicolon and tab its header has most of, outside quotes.
    """
    header = re.sub(rb'"[^"]*"', b"", content[:65536]).partition(b"\n")[0]
    delimiter = max(",;\t", key=lambda mark: header.count(mark.encode()))
    return dump_checked(parse(content, delimiter))


def dump(rows: Iterable[Iterable[str]], quote_all: bool = False, encoding: str = "utf-8") -> bytes:
    """Return the table as CSV."""
    text = io.StringIO(newline="")
    csv.writer(text, quoting=csv.QUOTE_ALL if quote_all else csv.QUOTE_MINIMAL).writerows(rows)
    return text.getvalue().encode(encoding)


def dump_checked(rows: Rows) -> bytes:
    """Return the CSV to store, after checking that `parse` can read it again.

    It may be larger than the CSV that the rows came from.
    """
    parse(content := dump(rows))
    return content


def for_spreadsheet(rows: Rows) -> bytes:
    """Return the table as CSV that is safe to open in a spreadsheet.

    A cell that would be taken for a formula gets an apostrophe. A byte order mark says it is UTF-8.
    """

    def safe(cell: str) -> str:
        return f"'{cell}" if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell

    return dump((map(safe, row) for row in rows), quote_all=True, encoding="utf-8-sig")


def changed(rows: Rows, changes: list[RowChange]) -> Rows:
    """Return the table with the changes made. Their row numbers are those from before any."""
    header = rows[0]
    kept = dict(enumerate(rows))
    for offset, change in enumerate(changes):
        if change.row and change.row not in kept:
            raise Invalid(f"There is no row {change.row}.")
        if change.values is None:
            kept.pop(change.row or -1, None)
            continue
        if unknown := sorted(change.values.keys() - header):
            raise Invalid(f"There is no column {unknown[0]!r}. {suggestion(unknown[0], header)}")
        number = change.row or len(rows) + offset
        cells = zip(header, kept.get(number, [""] * len(header)), strict=True)
        kept[number] = [change.values.get(name, cell) for name, cell in cells]
    return list(kept.values())
