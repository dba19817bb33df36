"""Tools that save outputs, and work on tables by row.

The docstrings of tools are sent to the model. A docstring on a class of arguments would be too.
"""

import posixpath

from pydantic import Field
from pydantic_core import to_jsonable_python

from sandboxd.toolkit import files
from sandboxd_agent.records import OutputInfo
from sandboxd_agent.threads.sources import check_name
from sandboxd_agent.workspace import table_outputs
from sandboxd_agent.workspace.library import MAX_OUTPUT

from . import Arguments, Outcome, ToolUse, tool


class SaveOutput(Arguments):
    path: str
    title: str = Field(default="", max_length=200)


class ReadRows(Arguments):
    table: str = Field(description="Its file name.")
    first_row: int = Field(default=1, ge=1)
    rows: int = Field(default=100, ge=1)


class WriteRows(Arguments):
    table: str
    changes: list[table_outputs.RowChange] = Field(max_length=1000)


def _saved(output: OutputInfo) -> Outcome:
    """Return the outcome that tells the model, and by an event people, of a saved output."""
    text = f"Saved {output.name} as version {output.version} of this {output.kind}."
    return Outcome(text, events=[("output", to_jsonable_python(output))])


async def _find_table(use: ToolUse, name: str) -> OutputInfo:
    if not (found := await use.library.named(use.thread, name)):
        raise ValueError(f"There is no table {name!r}. Save a CSV file as an output to make one.")
    return found


@tool()
async def save_output(use: ToolUse, given: SaveOutput) -> Outcome:
    """Give the user a finished file, in the team's Library. A regular CSV is a table."""
    name = check_name(posixpath.basename(given.path))
    content = await files.whole(use.thread.box, given.path, MAX_OUTPUT)
    return _saved(await use.library.save(use.thread, name, given.title, content))


@tool()
async def read_rows(use: ToolUse, given: ReadRows) -> Outcome:
    """Read rows of a saved table, as CSV with their numbers."""
    rows = await use.library.rows(await _find_table(use, given.table))
    numbers = range(given.first_row, min(len(rows), given.first_row + given.rows))
    shown = table_outputs.dump([["row", *rows[0]], *([str(n), *rows[n]] for n in numbers)])
    return Outcome(f"{shown.decode()}[{len(rows) - 1} rows in all.]")


@tool(repeatable=False)
async def write_rows(use: ToolUse, given: WriteRows) -> Outcome:
    """Change, add or delete rows of a saved table."""
    thread, table = use.thread, await _find_table(use, given.table)
    origin = {"by": None, "thread": thread.id, "run": thread.current_run().id}
    return _saved(await use.library.change_rows(thread.workspace, table.id, given.changes, origin))
