"""A sandbox's checkpoints in the database. Each function runs inside a transaction.

A row of `entries` is one version of one path. It belongs to every checkpoint from its `first` to
just before its `until`. So a checkpoint adds rows only for what changed.
"""

from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Annotated, NamedTuple

from pydantic import Field
from sqlalchemy import ColumnElement, Connection, bindparam, case, exists, func, literal, select

from sandboxd.errors import NotFound, TooLarge
from sandboxd.protocol.records import Change, Checkpoint
from sandboxd.storage.tables import checkpoints, entries, sandboxes

from .entries import MAX_ENTRIES, Difference, Entry, is_shown, is_special, readable

HOLDER = "checkpoints"
"""Their name in the content store."""
RESERVE = 1 << 30
"""What they leave free of the disk that holds the state."""


@dataclass(frozen=True)
class Wanted:
    label: str
    full: bool = False
    """With the Python variables."""
    if_changed: bool = False
    """Without a change, the latest checkpoint will do."""
    automatic: bool = False


class Version(NamedTuple):
    first: Annotated[int, Field(ge=1, lt=1 << 31)]
    until: Annotated[int, Field(ge=1, lt=1 << 31)] | None
    entry: Entry


_COLUMNS = [entries.c[name] for name in Entry._fields]
_INSERT = "INSERT INTO entries (sandbox, first, until, {}) VALUES (?, ?, ?{})".format(
    ", ".join(Entry._fields), ", ?" * len(Entry._fields)
)


def _within(number: object) -> ColumnElement[bool]:
    return (entries.c.first <= number) & (entries.c.until.is_(None) | (entries.c.until > number))


def _select(db: Connection, sandbox: str, *conditions: ColumnElement[bool]) -> dict[str, Entry]:
    query = select(*_COLUMNS).where(entries.c.sandbox == sandbox, *conditions)
    return {row[0]: Entry._make(row) for row in db.execute(query)}


def listed(db: Connection, sandbox: str, *conditions: ColumnElement[bool]) -> list[Checkpoint]:
    columns = [column for column in checkpoints.c if column.name != "sandbox"]
    query = select(*columns).where(checkpoints.c.sandbox == sandbox, *conditions)
    return [Checkpoint(**row._mapping) for row in db.execute(query.order_by(checkpoints.c.id))]


def get(db: Connection, sandbox: str, number: int) -> Checkpoint:
    if not (found := listed(db, sandbox, checkpoints.c.id == number)):
        raise NotFound(f"There is no checkpoint {number} in this thread.")
    return found[0]


def latest(db: Connection, sandbox: str, before: int = 1 << 62) -> int:
    """0 if there is none."""
    mine = checkpoints.c.sandbox == sandbox, checkpoints.c.id < before
    return db.scalar(select(func.max(checkpoints.c.id)).where(*mine)) or 0


def contents(db: Connection, sandbox: str, number: int, only_absolute: bool) -> dict[str, Entry]:
    absolute = [entries.c.path >= "/", entries.c.path < "0"] if only_absolute else []
    return _select(db, sandbox, _within(number), *absolute)


def linked(db: Connection, sandbox: str, number: int, links: set[int]) -> list[Entry]:
    """All names that these files have in a checkpoint."""
    found = _select(db, sandbox, _within(number), entries.c.link != 0) if links else {}
    return [entry for entry in found.values() if entry.link in links]


class File(NamedTuple):
    digest: str
    size: int
    is_current: bool
    """The latest checkpoint has it too."""


def files(db: Connection, sandbox: str, number: int) -> list[File]:
    """Each file in a checkpoint, once for all of its names."""
    query = select(entries.c.digest, func.max(entries.c.size), func.min(entries.c.until.is_(None)))
    query = query.where(entries.c.sandbox == sandbox, _within(number), entries.c.kind == "file")
    file = case((entries.c.link == 0, entries.c.path), else_=entries.c.link)
    return [File._make(row) for row in db.execute(query.group_by(file, entries.c.digest))]


def extent(db: Connection, sandbox: str) -> tuple[set[str], int]:
    """The blobs of all its checkpoints, and how many rows they have."""
    digests = db.scalars(select(entries.c.digest).filter_by(sandbox=sandbox)).all()
    return set(filter(None, digests)), len(digests)


def spare(db: Connection, sandbox: str) -> list[int]:
    """The automatic checkpoints but the latest of all, oldest first."""
    earlier = checkpoints.c.id < latest(db, sandbox)
    return [found.id for found in listed(db, sandbox, checkpoints.c.automatic, earlier)]


def stamps(db: Connection, sandbox: str) -> list[tuple[str, int]]:
    current = entries.c.sandbox == sandbox, entries.c.until.is_(None)
    rows = db.execute(select(entries.c.path, entries.c.stamp).where(*current))
    return [(path, stamp) for path, stamp in rows if not is_special(path)]


def current(db: Connection, sandbox: str, paths: list[str]) -> dict[str, Entry]:
    found: dict[str, Entry] = {}
    for start in range(0, len(paths), 500):
        among = entries.c.path.in_(paths[start : start + 500])
        found |= _select(db, sandbox, among, entries.c.until.is_(None))
    return found


def add(
    db: Connection, sandbox: str, seen: dict[str, Entry], wanted: Wanted, notices: list[str]
) -> Checkpoint:
    last = latest(db, sandbox)
    before = current(db, sandbox, list(seen)) if last else {}
    changed = [
        e for p, e in seen.items() if not e.same_as(before.get(p)) and (e.kind or p in before)
    ]
    row = (entries.c.sandbox == sandbox) & (entries.c.path == bindparam("name"))
    update = entries.update().where(row, entries.c.until.is_(None))
    if touched := [e for p, e in seen.items() if e.same_as(before.get(p))]:
        db.execute(update, [{"name": e.path, "stamp": e.stamp} for e in touched])
    if wanted.if_changed and last and not changed:
        return _take_again(db, sandbox, get(db, sandbox, last), wanted, notices)

    count = sandboxes.update().where(sandboxes.c.id == sandbox)
    count = count.values(checkpoints=sandboxes.c.checkpoints + 1)  # So no number is used twice.
    if not (number := db.scalar(count.returning(sandboxes.c.checkpoints))):
        raise NotFound("The sandbox has been deleted.")
    if ended := [{"name": e.path, "until": number} for e in changed if e.path in before]:
        db.execute(update, ended)
    add_versions(db, sandbox, [Version(number, None, entry) for entry in changed if entry.kind])
    files = get(db, sandbox, last).files if last else 0
    files += sum(is_shown(e) for e in changed if e.kind)
    files -= sum(is_shown(before[e.path]) for e in changed if e.path in before)
    if files > MAX_ENTRIES:
        raise TooLarge(f"A checkpoint holds {MAX_ENTRIES:,} files at most.")
    others = select(entries.c.path).where(
        entries.c.sandbox == sandbox, entries.c.kind == "other", entries.c.until.is_(None)
    )
    skipped = [readable(path) for path in db.scalars(others.limit(20))]
    made = Checkpoint(
        number, wanted.label, datetime.now(UTC), files, skipped, wanted.automatic, notices
    )
    db.execute(checkpoints.insert(), {"sandbox": sandbox, **vars(made)})
    return made


def _take_again(
    db: Connection, sandbox: str, last: Checkpoint, wanted: Wanted, notices: list[str]
) -> Checkpoint:
    """If a person counts on it now, it is no longer automatic."""
    again = replace(last, automatic=last.automatic and wanted.automatic)
    again = replace(again, notices=notices) if wanted.full else again
    if again != last:
        db.execute(checkpoints.update().filter_by(sandbox=sandbox, id=last.id).values(vars(again)))
    return again


def add_versions(db: Connection, sandbox: str, versions: list[Version]) -> None:
    if versions:
        db.exec_driver_sql(_INSERT, [(sandbox, v.first, v.until, *v.entry) for v in versions])


def versions(db: Connection, sandbox: str) -> list[Version]:
    query = select(entries.c.first, entries.c.until, *_COLUMNS).where(entries.c.sandbox == sandbox)
    return [Version(row[0], row[1], Entry._make(row[2:])) for row in db.execute(query)]


def difference(db: Connection, sandbox: str, old: int, new: int) -> list[Difference]:
    """In the order of their paths."""
    before = _select(db, sandbox, _within(old), ~_within(new))
    after = _select(db, sandbox, _within(new), ~_within(old))
    pairs = ((before.get(path), after.get(path)) for path in sorted(before.keys() | after.keys()))
    return [Difference(a, b) for a, b in pairs if not (a and a.same_as(b))]


def compare(db: Connection, sandbox: str, old: int | None, new: int) -> list[Change]:
    """Without `old`, against the checkpoint before. A new time or hard link alone is no change."""
    get(db, sandbox, new)
    old = latest(db, sandbox, before=new) if old is None else get(db, sandbox, old).id
    changes = []
    for found in difference(db, sandbox, old, new):
        (before, after), entry = found, found.entry
        assert entry.kind
        if before and after and before._replace(mtime=after.mtime, link=after.link).same_as(after):
            continue
        if is_shown(entry):
            change = "modified" if before and after else "added" if after else "removed"
            changes.append(Change(readable(entry.path), change, entry.kind, entry.size))
    return changes


def delete(db: Connection, sandbox: str, numbers: list[int]) -> None:
    mine = checkpoints.c.sandbox == sandbox
    db.execute(checkpoints.delete().where(mine, checkpoints.c.id.in_(numbers)))
    is_needed = exists().where(mine, _within(checkpoints.c.id))
    db.execute(entries.delete().where(entries.c.sandbox == sandbox, ~is_needed))
    if (last := latest(db, sandbox)) < max(numbers):  # An earlier one is the latest again.
        reopened = entries.c.sandbox == sandbox, entries.c.until > last
        db.execute(entries.update().where(*reopened).values(until=None, stamp=0))


def copy(db: Connection, sandbox: str, source: str, last: int) -> None:
    """The checkpoints up to `last`. The content is shared."""
    get(db, source, last)
    until = case((entries.c.until <= last, entries.c.until))
    for table, column, changes in (
        (checkpoints, checkpoints.c.id, {}),
        (entries, entries.c.first, {"until": until, "stamp": literal(0)}),
    ):
        values = {**table.c, **changes, "sandbox": literal(sandbox)}
        rows = select(*values.values()).where(table.c.sandbox == source, column <= last)
        db.execute(table.insert().from_select(list(values), rows))
    db.execute(sandboxes.update().where(sandboxes.c.id == sandbox).values(checkpoints=last))


def load(db: Connection, sandbox: str, listed: list[Checkpoint], versions: list[Version]) -> None:
    db.execute(checkpoints.insert(), [{"sandbox": sandbox, **vars(each)} for each in listed])
    add_versions(db, sandbox, versions)
    last = max(each.id for each in listed)
    db.execute(sandboxes.update().where(sandboxes.c.id == sandbox).values(checkpoints=last))
