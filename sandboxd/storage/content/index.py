"""Queries on the content store's index. Each function runs inside a transaction."""

import json
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

from sqlalchemy import Connection, CursorResult

from .packs import Pack, Packs


class Piece(NamedTuple):
    """One piece of a blob, with its size before compression."""

    digest: str
    size: int


class LargeBlob(NamedTuple):
    """A blob of more than one piece, with the digests of its pieces in order."""

    digest: str
    size: int
    pieces: list[str]


def _among(
    db: Connection, query: str, values: Iterable[object], *before: object
) -> CursorResult[*tuple[Any, ...]]:
    """Run a query whose `{}` stands for the values, however many they are.

    `before` has a value for each `?` that comes before the `{}`.
    """
    sql = query.format("(SELECT value FROM json_each(?))")
    return db.exec_driver_sql(sql, (*before, json.dumps(list(values))))


def sizes(db: Connection, digests: Iterable[str]) -> dict[str, int]:
    """Return the size of each of these blobs that is stored."""
    rows = _among(db, "SELECT digest, size FROM blobs WHERE digest IN {}", digests)
    return dict(rows.tuples().all())


def pieces(db: Connection, digests: Iterable[str]) -> dict[str, list[Piece]]:
    """Return the pieces, in order, of each of these blobs that is stored."""
    query = """
        SELECT blob.digest, piece.digest, piece.size FROM blobs AS blob
        LEFT JOIN parts ON parts.blob = blob.id
        JOIN blobs AS piece ON piece.id = coalesce(parts.piece, blob.id)
        WHERE blob.digest IN {} ORDER BY blob.id, parts.number
    """
    found: dict[str, list[Piece]] = {}
    for blob, digest, size in _among(db, query, digests).all():
        found.setdefault(blob, []).append(Piece(digest, size))
    return found


def stored_size(db: Connection, digests: Iterable[str]) -> int:
    """Return how many bytes these blobs take on disk together."""
    query = """
        SELECT sum(length) FROM blobs WHERE id IN (
            SELECT coalesce(piece, id) FROM blobs LEFT JOIN parts ON blob = id WHERE digest IN {}
        )
    """
    return _among(db, query, digests).scalar() or 0


def read(db: Connection, packs: Packs, digests: Iterable[str]) -> dict[str, bytes]:
    """Return these pieces, still compressed. During a transaction, none moves to another pack."""
    query = """
        SELECT name, digest, start, length FROM blobs JOIN packs ON packs.id = pack
        WHERE digest IN {}
    """
    places: dict[str, dict[str, tuple[int, int]]] = {}
    for name, digest, start, length in _among(db, query, digests).all():
        places.setdefault(name, {})[digest] = start, length
    found: dict[str, bytes] = {}
    for name, wanted in places.items():
        found.update(zip(wanted, packs.read(name, wanted.values()), strict=True))
    return found


def _add_pack(db: Connection, pack: Pack) -> int:
    insert = "INSERT INTO packs (name, size, has_garbage) VALUES (?, ?, false)"
    return db.exec_driver_sql(insert, (pack.name, pack.size)).lastrowid


def add_pieces(db: Connection, pack: Pack, sizes: dict[str, int]) -> None:
    """Record a new pack. `sizes` has the digest and size of each of its pieces, in their order."""
    id = _add_pack(db, pack)
    rows = [(*piece, id, *place) for piece, place in zip(sizes.items(), pack.places, strict=True)]
    insert = "INSERT OR IGNORE INTO blobs (digest, size, pack, start, length) VALUES (?,?,?,?,?)"
    if db.exec_driver_sql(insert, rows).rowcount < len(rows):  # Another intake stored one first.
        db.exec_driver_sql("UPDATE packs SET has_garbage = true WHERE id = ?", (id,))


def add_large(db: Connection, blob: LargeBlob) -> None:
    """Record a large blob whose pieces are stored, unless it is known already."""
    insert = "INSERT OR IGNORE INTO blobs (digest, size) VALUES (?, ?) RETURNING id"
    if id := db.exec_driver_sql(insert, (blob.digest, blob.size)).scalar():
        db.exec_driver_sql(
            "INSERT INTO parts SELECT ?, ?, id FROM blobs WHERE digest = ?",
            [(id, number, digest) for number, digest in enumerate(blob.pieces)],
        )


def claim(db: Connection, holder: str, digests: Iterable[str]) -> None:
    """Record that the holder has stored these blobs."""
    insert = "INSERT OR IGNORE INTO claims SELECT id, ? FROM blobs WHERE digest IN {}"
    _among(db, insert, digests, holder)


def claimed(db: Connection, holder: str, after: int, limit: int) -> dict[str, int]:
    """Return the digests and ids of up to `limit` of a holder's blobs, above the id `after`."""
    query = """
        SELECT digest, id FROM claims JOIN blobs ON id = blob
        WHERE holder = ? AND blob > ? ORDER BY blob LIMIT ?
    """
    return {row.digest: row.id for row in db.exec_driver_sql(query, (holder, after, limit))}


def release(db: Connection, holder: str, ids: Collection[int]) -> None:
    """Record that the holder no longer needs the blobs with these ids."""
    _among(db, "DELETE FROM claims WHERE holder = ? AND blob IN {}", ids, holder)


def hand_over(db: Connection, holder: str, to: str, ids: Collection[int]) -> None:
    """Move the holder's claims on the blobs with these ids to the holder `to`."""
    update = "UPDATE OR REPLACE claims SET holder = ? WHERE holder = ? AND blob IN {}"
    _among(db, update, ids, to, holder)


def unused(db: Connection, before: int, limit: int) -> tuple[dict[str, int], int]:
    """Look through up to `limit` blobs, newest first, from below the id `before`.

    Returns the digests and ids of those that nothing refers to, and the lowest id that was looked
    at, which is 0 if no blob was left.
    """
    query = """
        SELECT digest, id, EXISTS (SELECT 1 FROM claims WHERE blob = id)
            OR EXISTS (SELECT 1 FROM parts WHERE piece = id) AS is_used
        FROM blobs WHERE id < ? ORDER BY id DESC LIMIT ?
    """
    rows = db.exec_driver_sql(query, (before, limit)).all()
    return {row.digest: row.id for row in rows if not row.is_used}, rows[-1].id if rows else 0


def delete(db: Connection, ids: Collection[int]) -> None:
    """Forget the blobs with these ids, and mark their packs as having garbage."""
    mark = "UPDATE packs SET has_garbage = true WHERE id IN (SELECT pack FROM blobs WHERE id IN {})"
    _among(db, mark, ids)
    _among(db, "DELETE FROM blobs WHERE id IN {}", ids)


def blobs_in(db: Connection, pack_names: list[str]) -> list[str]:
    """Return the digests of the blobs that have a piece in one of these packs."""
    query = """
        WITH piece AS (SELECT blobs.id FROM blobs JOIN packs ON packs.id = pack WHERE name IN {})
        SELECT digest FROM blobs
        WHERE id IN piece OR id IN (SELECT blob FROM parts WHERE parts.piece IN piece)
    """
    return list(_among(db, query, pack_names).scalars())


def packs_with_garbage(db: Connection) -> dict[int, str]:
    """Return the ids and names of the packs that have a piece which nothing needs.

    Those that have only garbage come first, because removing them takes no free space.
    """
    query = """
        SELECT id, name FROM packs WHERE has_garbage
        ORDER BY EXISTS (SELECT 1 FROM blobs WHERE pack = packs.id)
    """
    return {row.id: row.name for row in db.exec_driver_sql(query)}


def places_in(db: Connection, pack: int) -> dict[int, tuple[int, int]]:
    """Return the start and length of each piece in the pack, by the piece's id."""
    rows = db.exec_driver_sql("SELECT id, start, length FROM blobs WHERE pack = ?", (pack,))
    return {row.id: (row.start, row.length) for row in rows}


def move_pieces(db: Connection, pack: Pack, ids: Iterable[int]) -> None:
    """Record a new pack that has the pieces with these ids, in this order."""
    new = _add_pack(db, pack)
    rows = [(new, start, id) for id, (start, _) in zip(ids, pack.places, strict=True)]
    db.exec_driver_sql("UPDATE blobs SET pack = ?, start = ? WHERE id = ?", rows)
