"""Reads and writes checkpoints in the database. Each function runs inside a transaction.

A row of `entries` is one version of one path. It belongs to every checkpoint from its `first` to
just before its `until`, so a checkpoint adds rows only for what changed. Throughout, `sandbox` is a
sandbox's id, and `number` is a checkpoint's id within that sandbox.
"""

from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Annotated, NamedTuple

from pydantic import Field
from sqlalchemy import ColumnElement, Connection, bindparam, case, exists, func, literal, select

from sandboxd.errors import NotFound, TooLarge
from sandboxd.protocol.records import Change, Checkpoint
from sandboxd.storage.tables import checkpoints, entries, sandboxes

from .entries import MAX_ENTRIES, Difference, Entry, is_extra, is_shown, readable

HOLDER = "checkpoints"
"""The name under which checkpoints hold blobs in the content store."""
RESERVE = 1 << 30
"""How many bytes a checkpoint must leave free on the disk that has the daemon's state."""


@dataclass(frozen=True)
class CheckpointOptions:
    """How a checkpoint is to be taken."""

    label: str
    full: bool = False
    """Whether to save the Python variables too."""
    if_changed: bool = False
    """Whether to return the latest checkpoint instead, if nothing has changed since."""
    automatic: bool = False
    """Whether it may be deleted when the sandbox's history is over its budget."""


class Version(NamedTuple):
    """An entry, which the checkpoints have from `first` to just before `until`, if that is set."""

    first: Annotated[int, Field(ge=1, lt=1 << 31)]
    until: Annotated[int, Field(ge=1, lt=1 << 31)] | None
    entry: Entry


_COLUMNS = entries.c[Entry._fields]
_IS_CURRENT = entries.c.until.is_(None)
"""The condition that a row of `entries` belongs to the latest checkpoint."""
_INSERT = "INSERT INTO entries (sandbox, first, until, {}) VALUES (?, ?, ?{})".format(
    ", ".join(Entry._fields), ", ?" * len(Entry._fields)
)


def _in_checkpoint(number: object) -> ColumnElement[bool]:
    """Return the condition that a row of `entries` belongs to this checkpoint."""
    return (entries.c.first <= number) & (_IS_CURRENT | (entries.c.until > number))


def _select(db: Connection, sandbox: str, *conditions: ColumnElement[bool]) -> dict[str, Entry]:
    """Return the sandbox's entries that meet the conditions, by path."""
    query = select(*_COLUMNS).where(entries.c.sandbox == sandbox, *conditions)
    return {row[0]: Entry._make(row) for row in db.execute(query)}


def listed(db: Connection, sandbox: str, *conditions: ColumnElement[bool]) -> list[Checkpoint]:
    """Return the sandbox's checkpoints that meet the conditions, oldest first."""
    columns = [column for column in checkpoints.c if column.name != "sandbox"]
    query = select(*columns).where(checkpoints.c.sandbox == sandbox, *conditions)
    return [Checkpoint(**row._mapping) for row in db.execute(query.order_by(checkpoints.c.id))]


def get(db: Connection, sandbox: str, number: int) -> Checkpoint:
    if not (found := listed(db, sandbox, checkpoints.c.id == number)):
        raise NotFound(f"There is no checkpoint {number} in this sandbox.")
    return found[0]


def latest(db: Connection, sandbox: str, before: int = 1 << 62) -> int:
    """Return the number of the latest checkpoint below `before`, or 0 if there is none."""
    mine = checkpoints.c.sandbox == sandbox, checkpoints.c.id < before
    return db.scalar(select(func.max(checkpoints.c.id)).where(*mine)) or 0


def contents(db: Connection, sandbox: str, number: int, only_absolute: bool) -> dict[str, Entry]:
    """Return a checkpoint's entries by path. `only_absolute` leaves out the working files."""
    absolute = [entries.c.path >= "/", entries.c.path < "0"]  # "0" comes next after "/".
    return _select(db, sandbox, _in_checkpoint(number), *(absolute if only_absolute else []))


def linked(db: Connection, sandbox: str, number: int, links: set[int]) -> list[Entry]:
    """Return a checkpoint's entries for all hard links that have one of these `link` numbers."""
    found = _select(db, sandbox, _in_checkpoint(number), entries.c.link != 0) if links else {}
    return [entry for entry in found.values() if entry.link in links]


class StoredFile(NamedTuple):
    """The blob and size of a file in a checkpoint."""

    digest: str
    size: int
    is_current: bool
    """Whether the latest checkpoint has this version of the file too."""


def files(db: Connection, sandbox: str, number: int) -> list[StoredFile]:
    """Return each file in a checkpoint. One with several hard links is there only once."""
    query = select(entries.c.digest, func.max(entries.c.size), func.min(_IS_CURRENT))
    query = query.filter_by(sandbox=sandbox, kind="file").where(_in_checkpoint(number))
    file = case((entries.c.link == 0, entries.c.path), else_=entries.c.link)
    return [StoredFile._make(row) for row in db.execute(query.group_by(file, entries.c.digest))]


def digests_and_rows(db: Connection, sandbox: str) -> tuple[set[str], int]:
    """Return the digests in all of the sandbox's checkpoints, and how many rows those have."""
    digests = db.scalars(select(entries.c.digest).filter_by(sandbox=sandbox)).all()
    return set(filter(None, digests)), len(digests)


def removable(db: Connection, sandbox: str) -> list[int]:
    """Return the numbers of the automatic checkpoints, oldest first, but never the latest."""
    earlier = checkpoints.c.id < latest(db, sandbox)
    return [found.id for found in listed(db, sandbox, checkpoints.c.automatic, earlier)]


def stamps(db: Connection, sandbox: str) -> list[tuple[str, int]]:
    """Return the path and `Entry.stamp` of each real file in the latest checkpoint."""
    query = select(entries.c.path, entries.c.stamp).filter_by(sandbox=sandbox).where(_IS_CURRENT)
    return [(path, stamp) for path, stamp in db.execute(query) if not is_extra(path)]


def current(db: Connection, sandbox: str, paths: list[str]) -> dict[str, Entry]:
    """Return the latest checkpoint's entries for those of the paths that it has."""
    found: dict[str, Entry] = {}
    for start in range(0, len(paths), 500):
        among = entries.c.path.in_(paths[start : start + 500])
        found |= _select(db, sandbox, among, _IS_CURRENT)
    return found


def add(
    db: Connection,
    sandbox: str,
    seen: dict[str, Entry],
    options: CheckpointOptions,
    notices: list[str],
) -> Checkpoint:
    """Record a new checkpoint and return it or, with `options.if_changed`, perhaps the latest.

    `seen` has an entry for each path that may have changed. `notices` say which Python variables
    could not be saved.
    """
    last = latest(db, sandbox)
    before = current(db, sandbox, list(seen)) if last else {}
    differing = (entry for path, entry in seen.items() if not entry.same_as(before.get(path)))
    changed = [entry for entry in differing if entry.kind or entry.path in before]
    update = entries.update().filter_by(sandbox=sandbox, path=bindparam("name")).where(_IS_CURRENT)
    if unchanged := [e for p, e in seen.items() if e.same_as(before.get(p))]:
        db.execute(update, [{"name": e.path, "stamp": e.stamp} for e in unchanged])
    if options.if_changed and last and not changed:
        return _reuse_latest(db, sandbox, get(db, sandbox, last), options, notices)

    count = sandboxes.update().where(sandboxes.c.id == sandbox)
    count = count.values(checkpoints=sandboxes.c.checkpoints + 1)  # A number is never reused.
    if not (number := db.scalar(count.returning(sandboxes.c.checkpoints))):
        raise NotFound("The sandbox has been deleted.")
    if ended := [{"name": e.path, "until": number} for e in changed if e.path in before]:
        db.execute(update, ended)
    _add_versions(db, sandbox, [Version(number, None, entry) for entry in changed if entry.kind])
    files = get(db, sandbox, last).files if last else 0
    files += sum(is_shown(e) for e in changed if e.kind)
    files -= sum(is_shown(before[e.path]) for e in changed if e.path in before)
    if files > MAX_ENTRIES:
        raise TooLarge(f"A checkpoint holds {MAX_ENTRIES:,} files at most.")
    others = select(entries.c.path).filter_by(sandbox=sandbox, kind="other").where(_IS_CURRENT)
    skipped = [readable(path) for path in db.scalars(others.limit(20))]
    now = datetime.now(UTC)
    made = Checkpoint(number, options.label, now, files, skipped, options.automatic, notices)
    db.execute(checkpoints.insert(), {"sandbox": sandbox, **vars(made)})
    return made


def _reuse_latest(
    db: Connection, sandbox: str, last: Checkpoint, options: CheckpointOptions, notices: list[str]
) -> Checkpoint:
    """Return the latest checkpoint in place of a new one.

    If a person asked for the new one, the latest stops being automatic, so that it is kept.
    """
    again = replace(last, automatic=last.automatic and options.automatic)
    if options.full:
        again = replace(again, notices=notices)
    if again != last:
        db.execute(checkpoints.update().filter_by(sandbox=sandbox, id=last.id).values(vars(again)))
    return again


def _add_versions(db: Connection, sandbox: str, versions: list[Version]) -> None:
    if versions:
        db.exec_driver_sql(_INSERT, [(sandbox, v.first, v.until, *v.entry) for v in versions])


def versions(db: Connection, sandbox: str) -> list[Version]:
    """Return every version of every path in the sandbox's checkpoints."""
    query = select(entries.c.first, entries.c.until, *_COLUMNS).where(entries.c.sandbox == sandbox)
    return [Version(row[0], row[1], Entry._make(row[2:])) for row in db.execute(query)]


def difference(db: Connection, sandbox: str, old: int, new: int) -> list[Difference]:
    """Return the paths that differ between two checkpoints, sorted."""
    before = _select(db, sandbox, _in_checkpoint(old), ~_in_checkpoint(new))
    after = _select(db, sandbox, _in_checkpoint(new), ~_in_checkpoint(old))
    pairs = ((before.get(path), after.get(path)) for path in sorted(before.keys() | after.keys()))
    return [Difference(a, b) for a, b in pairs if not (a and a.same_as(b))]


def compare(db: Connection, sandbox: str, old: int | None, new: int) -> list[Change]:
    """Return the changes from checkpoint `old`, or else the one before, to `new`.

    A new modification time or hard link alone does not count as a change.
    """
    get(db, sandbox, new)
    old = latest(db, sandbox, before=new) if old is None else get(db, sandbox, old).id
    changes = []
    for found in difference(db, sandbox, old, new):
        before, after, entry = found.before, found.after, found.entry
        assert entry.kind
        if before and after and before._replace(mtime=after.mtime, link=after.link).same_as(after):
            continue
        if is_shown(entry):
            change = "modified" if before and after else "added" if after else "removed"
            changes.append(Change(readable(entry.path), change, entry.kind, entry.size))
    return changes


def delete(db: Connection, sandbox: str, numbers: list[int]) -> None:
    """Delete these checkpoints, and the versions that no other checkpoint has."""
    mine = checkpoints.c.sandbox == sandbox
    db.execute(checkpoints.delete().where(mine, checkpoints.c.id.in_(numbers)))
    is_needed = exists().where(mine, _in_checkpoint(checkpoints.c.id))
    db.execute(entries.delete().where(entries.c.sandbox == sandbox, ~is_needed))
    if (last := latest(db, sandbox)) < max(numbers):  # An earlier one is the latest again.
        reopen = entries.update().filter_by(sandbox=sandbox).values(until=None, stamp=0)
        db.execute(reopen.where(entries.c.until > last))


def copy(db: Connection, sandbox: str, source: str, last: int) -> None:
    """Give a new sandbox the checkpoints of `source` up to `last`. The two share the content."""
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
    """Give a new sandbox the checkpoints and versions from an archive."""
    db.execute(checkpoints.insert(), [{"sandbox": sandbox, **vars(each)} for each in listed])
    _add_versions(db, sandbox, versions)
    last = max(each.id for each in listed)
    db.execute(sandboxes.update().where(sandboxes.c.id == sandbox).values(checkpoints=last))
