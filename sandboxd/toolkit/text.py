"""Makes a program's output fit for a model or a person to read."""

import re

_ESCAPE = r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[()][0-B]|[78=>])"
_NEEDS_DRAWING = re.compile(r"[\x1b\x08]|\r(?!\n)")
_CONTROL = re.compile(rf"(\r?\n|\r|\x08+|{_ESCAPE})")
_CURSOR = re.compile(r"\x1b\[(\d{0,4})([AFG])")
_SCREEN_SIZE = 500  # The cursor goes back over no more rows or columns than this.


def both_ends(text: str, most: int, where: str = "") -> str:
    """Cut the middle out of a text of over `most` characters. `where` says how to get the rest."""
    if len(text) <= most:
        return text
    middle = f"\n[... {len(text) - most:,} characters cut.{where} ...]\n"
    return text[: most // 2] + middle + text[len(text) - most // 2 :]


def fenced(text: str) -> str:
    """Return the text as a Markdown code block, which nothing in the text can end."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}\n{text.rstrip()}\n{fence}"


def as_plain_lines(output: str) -> str:
    """Return the output without colours, and with each state of a progress bar on its own line."""
    return re.sub(r"\r\n?", "\n", re.sub(_ESCAPE, "", output))


class _Line:
    """A line of output. Each carriage return or cursor movement begins a new draft of it."""

    def __init__(self) -> None:
        self.drafts: list[list[str]] = [[]]
        self.ending = ""
        self.cursor_returned = False

    def erase(self, count: int) -> None:
        """Remove the last characters, as backspaces do."""
        pieces = self.drafts[-1]
        if pieces and len(pieces[-1]) <= _SCREEN_SIZE:
            pieces[-1] = pieces[-1][:-count]

    def __str__(self) -> str:
        drafts = ["".join(pieces) for pieces in self.drafts]
        written = [draft for draft in drafts if draft.strip()]
        if len(written) > 1 and (self.cursor_returned or _is_progress(drafts, written)):
            return f"{written[-1]} [redrawn {len(written) - 1:,} times]{self.ending}"
        return "\r".join(drafts).strip("\r") + self.ending


def _is_progress(drafts: list[str], written: list[str]) -> bool:
    """Guess whether a line's drafts are a progress bar. `written` are those that are not blank.

    Data has carriage returns too: from Windows inside a line, and from old Macs after each.
    """
    if len(written) < 3:
        return False
    one, other = written[len(written) // 2 - 1 : len(written) // 2 + 1]
    is_table = re.search(r"[,;\t]\S", one)
    only_counts = re.sub(r"[\d\s]", "", one) == re.sub(r"[\d\s]", "", other)
    return not drafts[0] or (not is_table and ("%" in one or only_counts))


def as_last_drawn(output: str) -> str:
    """Return the output without colours, and with each progress bar in its last state."""
    if not _NEEDS_DRAWING.search(output):
        return output
    scrolled_off, lines, row, at_start = list[str](), [_Line()], 0, False
    for piece in filter(None, _CONTROL.split(output)):
        line, cursor = lines[row], _CURSOR.fullmatch(piece)
        if piece.endswith("\n"):
            line.ending, row = piece, row + 1
            at_start = row < len(lines)
            if not at_start:
                lines.append(_Line())
            if row == 2 * _SCREEN_SIZE:
                scrolled_off.append("".join(map(str, lines[:_SCREEN_SIZE])))
                lines, row = lines[_SCREEN_SIZE:], _SCREEN_SIZE
        elif cursor and cursor[2] != "G":  # Up, to draw several bars again.
            row, at_start = max(0, row - int(cursor[1] or 1)), True
        elif cursor and int(cursor[1] or 1) <= 1:
            at_start = True
        elif piece == "\r":
            line.drafts.append([])
        elif piece[0] == "\x08":
            line.erase(len(piece))
        elif not _CONTROL.fullmatch(piece):
            if at_start:
                line.drafts.append([])
                line.cursor_returned, at_start = True, False
            line.drafts[-1].append(piece)
    return "".join([*scrolled_off, *map(str, lines)])
