"""Makes a program's output fit for a model to read."""

import re

_ESCAPE = r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[()][0-B]|[78=>])"
_NEEDS_DRAWING = re.compile(r"[\x1b\x08]|\r(?!\n)")
_CONTROL = re.compile(rf"(\r?\n|\r|\x08+|{_ESCAPE})")
_CURSOR = re.compile(r"\x1b\[(\d{0,4})([AFG])")


def both_ends(text: str, most: int, where: str = "") -> str:
    """Up to `most` characters of the text. `where` says how to get the rest."""
    if len(text) <= most:
        return text
    middle = f"\n[... {len(text) - most:,} characters cut.{where} ...]\n"
    return text[: most // 2] + middle + text[len(text) - most // 2 :]


def fenced(text: str) -> str:
    """As a block of code in Markdown, which nothing in the text can end."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}\n{text.rstrip()}\n{fence}"


class _Line:
    def __init__(self) -> None:
        self.pieces: list[str] = []
        self.ending = ""
        self.redraws = 0

    def erase(self, count: int) -> None:
        if self.pieces:
            self.pieces[-1] = self.pieces[-1][:-count]

    def __str__(self) -> str:
        # Said, because some old files end their lines with a carriage return alone.
        note = f" [redrawn {self.redraws:,} times]" if self.redraws > 1 else ""
        return "".join(self.pieces) + note + self.ending


def as_last_drawn(output: str) -> str:
    """What a terminal would show in the end: no colours, and each progress bar's last state."""
    if not _NEEDS_DRAWING.search(output):
        return output
    lines, row, at_start = [_Line()], 0, False
    for piece in filter(None, _CONTROL.split(output)):
        line, cursor = lines[row], _CURSOR.fullmatch(piece)
        if piece.endswith("\n"):
            line.ending, row, at_start = piece, row + 1, True
            if row == len(lines):
                lines.append(_Line())
        elif cursor and cursor[2] != "G":  # Up, to draw several bars again.
            row, at_start = max(0, row - int(cursor[1] or 1)), True
        elif piece == "\r" or (cursor and int(cursor[1] or 1) <= 1):
            at_start = True
        elif piece[0] == "\x08":
            line.erase(len(piece))
        elif not _CONTROL.fullmatch(piece):
            if at_start and line.pieces:
                line.pieces, line.redraws = [], line.redraws + 1
            line.pieces.append(piece)
            at_start = False
    return "".join(map(str, lines))
