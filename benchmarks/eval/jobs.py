"""The jobs. Each has a check of the files that it leaves, or of the agent's last answer."""

import io
import json
import re
import zipfile
from collections.abc import Callable
from dataclasses import dataclass, field

SOURCES = "/home/user/sources"
PAGES = {"/status.txt": b"The harbour's gate code is 58213.\n"}
"""What the site serves. `{site}` in a message is its address, which needs a grant."""


@dataclass
class Job:
    name: str
    messages: list[str]
    """Each is sent when the one before has been answered."""
    check: Callable
    """Takes the sandbox and the last answer."""
    sources: dict[str, bytes] = field(default_factory=dict)
    steer: str | None = None
    """Sent while the agent works on the first message."""
    compact: bool = False
    """Whether the context is compacted before the last message."""


def says(pattern):
    """The answer has this as a whole word or number, with or without thousands separators."""
    whole = re.compile(rf"(?<![\w.])({pattern})(?!\w|\.\d*[1-9])", re.IGNORECASE)
    return lambda _, answer: bool(whole.search(re.sub(r"(?<=\d),(?=\d{3})", "", answer)))


def holds(name, test):
    """A file of this name, at home or among the sources, passes the test or equals the text."""

    def check(box, _):
        for path in (f"{folder}/{name}" for folder in ("/home/user", SOURCES)):
            try:
                content = box.files.read(path)
                if test(content) if callable(test) else content.decode().strip() == test:
                    return True
            except (OSError, ValueError, LookupError, TypeError):
                pass
        return False

    return check


def succeeds(command):
    """This command exits with 0, at home or among the sources."""
    line = f"({command}) || (cd sources && {command})"
    return lambda box, _: box.exec(line, timeout=20).exit_code == 0


def _zipped(name, text):
    with zipfile.ZipFile(saved := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name, text)
    return saved.getvalue()


_SALES = b"city,sales\nOslo,310\nLima,520\nOslo,415\nPune,280\nLima,130\nPune,95\n"
_READINGS = "day,value\n" + "".join(f"{n},{n * 37 % 101}\n" for n in range(1, 401))
_LOG = "".join(f"{'ERROR' if n % 13 == 0 else 'INFO'} request {n}\n" for n in range(1, 301))
_PEOPLE = [{"name": "Ada", "age": 36}, {"name": "Bashir", "age": 71}, {"name": "Chen", "age": 58}]
_SETTINGS = b"[server]\r\nhost = localhost\r\nport = 8080\r\n"

JOBS = [
    # Files.
    Job(
        "write a file",
        ["Write the text 'meet at noon' to a file named note.txt."],
        holds("note.txt", "meet at noon"),
    ),
    Job(
        "read a file",
        ["What is the booking reference in the attached letter?"],
        says("QX-7741"),
        {"letter.txt": b"Dear guest,\nyour booking reference is QX-7741.\nSee you soon.\n"},
    ),
    Job(
        "copy a file",
        ["Make a copy of plan.txt named plan.bak."],
        holds("plan.bak", "step one\nstep two"),
        {"plan.txt": b"step one\nstep two\n"},
    ),
    Job(
        "delete a file",
        ["Delete old.tmp and keep the other file."],
        lambda box, _: [file.name for file in box.files.list(SOURCES)] == ["keep.txt"],
        {"old.tmp": b"x\n", "keep.txt": b"y\n"},
    ),
    Job(
        "unpack an archive",
        ["Unzip bundle.zip and tell me the word that is in the file inside."],
        says("marmalade"),
        {"bundle.zip": _zipped("word.txt", "marmalade\n")},
    ),
    Job(
        "read UTF-16",
        ["Which room does memo.txt name?"],
        says("B-204"),
        {"memo.txt": "The review is in room B-204.\r\n".encode("utf-16")},
    ),
    # Data.
    Job("multiply", ["What is 48271 times 9137? Compute it exactly."], says("441052127")),
    Job(
        "sum a column",
        ["What is the total of the sales column in sales.csv?"],
        says("1750"),
        {"sales.csv": _SALES},
    ),
    Job(
        "sum a long column",
        ["Use Python to add up the value column of readings.csv."],
        says(str(sum(n * 37 % 101 for n in range(1, 401)))),
        {"readings.csv": _READINGS.encode()},
    ),
    Job(
        "count lines",
        ["How many lines of app.log contain ERROR?"],
        says("23"),
        {"app.log": _LOG.encode()},
    ),
    Job(
        "query JSON",
        ["Who is the oldest person in people.json?"],
        says("Bashir"),
        {"people.json": json.dumps(_PEOPLE).encode()},
    ),
    Job(
        "sort a file",
        ["Sort the lines of fruit.txt alphabetically and save them as sorted.txt."],
        holds("sorted.txt", "apple\nfig\nmango\npear"),
        {"fruit.txt": b"pear\napple\nmango\nfig\n"},
    ),
    Job(
        "hash a text",
        ["What is the SHA-256 hex digest of the string sandbox?"],
        says("b7ad567477c83756aab9a542b2be04f77dbae25115d85f22070d74d8cc4779dc"),
    ),
    Job(
        "draw a chart",
        ["Draw a bar chart of the values 3, 7 and 5 with matplotlib, and save it as chart.png."],
        holds("chart.png", lambda content: content.startswith(b"\x89PNG")),
    ),
    # Edits.
    Job(
        "fix a typo",
        ["In readme.txt, correct the typo 'recieve' to 'receive'."],
        holds("readme.txt", "You will receive a parcel.\nSign for it."),
        {"readme.txt": b"You will recieve a parcel.\nSign for it.\n"},
    ),
    Job(
        "edit a CRLF file",
        ["Change the port in server.ini from 8080 to 9090."],
        holds("server.ini", lambda content: content == _SETTINGS.replace(b"8080", b"9090")),
        {"server.ini": _SETTINGS},
    ),
    Job(
        "append a line",
        ["Add the line 'butter' to the end of shopping.txt."],
        holds("shopping.txt", "eggs\nflour\nbutter"),
        {"shopping.txt": b"eggs\nflour\n"},
    ),
    Job(
        "fix a bug",
        ["The function add in calc.py subtracts instead of adding. Fix it."],
        succeeds("python -c 'from calc import add; assert add(2, 3) == 5'"),
        {"calc.py": b"def add(a, b):\n    return a - b\n"},
    ),
    # Programs.
    Job(
        "run a script",
        ["Run the script report.py and tell me what it prints."],
        says("28657"),
        {"report.py": b"a, b = 0, 1\nfor _ in range(23):\n    a, b = b, a + b\nprint(a)\n"},
    ),
    Job(
        "write a script",
        ["Write a Python script count.py that prints the numbers 1 to 5, one on each line."],
        succeeds('[ "$(python count.py)" = "$(seq 5)" ]'),
    ),
    # The conversation.
    Job(
        "follow up",
        ["Write the word red to colour.txt.", "Now replace that word with green."],
        holds("colour.txt", "green"),
    ),
    Job(
        "a grant",
        ["Fetch http://{site}/status.txt and tell me the gate code."],
        says("58213"),
    ),
    Job(
        "a steer",
        ["Run the shell command `sleep 5`."],
        holds("done.txt", "finished"),
        steer="Also write the word finished to done.txt.",
    ),
    Job(
        "a compaction",
        [
            "My locker number is 4417. Write the word hello to first.txt.",
            "Write my locker number, and nothing else, to locker.txt.",
        ],
        holds("locker.txt", "4417"),
        compact=True,
    ),
]
