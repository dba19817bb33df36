"""Queries on the content store's index. Each function runs inside a transaction."""

import json
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

from sqlalchemy import Connection, CursorResult

from .packs import Pack, Packs

_GIVEN = "(SELECT value FROM json_each(?))"


class Piece(NamedTuple):
    digest: str
    size: int
    length: int
    """Compressed."""


class Large(NamedTuple):
    """A blob of more than one piece."""

    digest: str
    size: int
    pieces: list[str]


def _among(db: Connection, query: str, values: Iterable[object]) -> CursorResult[*tuple[Any, ...]]:
    """Run a query whose `{}` stands for these values, however many they are."""
    return db.exec_driver_sql(query.format(_GIVEN), (json.dumps(list(values)),))


def sizes(db: Connection, digests: Iterable[str]) -> dict[str, int]:
    """Of those that are stored."""
    rows = _among(db, "SELECT digest, size FROM blobs WHERE digest IN {}", digests)
    return dict(rows.tuples().all())


def pieces(db: Connection, digests: Iterable[str]) -> dict[str, list[Piece]]:
    """What each stored blob is made of, in order."""
    query = """
        SELECT blob.digest, piece.digest, piece.size, piece.length FROM blobs AS blob
        LEFT JOIN parts ON parts.blob = blob.id
        JOIN blobs AS piece ON piece.id = coalesce(parts.piece, blob.id)
        WHERE blob.digest IN {} ORDER BY blob.id, parts.number
    """
    found: dict[str, list[Piece]] = {}
    for blob, digest, size, length in _among(db, query, digests).all():
        found.setdefault(blob, []).append(Piece(digest, size, length))
    return found


def stored_size(db: Connection, digests: Iterable[str]) -> int:
    """What these blobs take on disk together."""
    query = """
        SELECT sum(length) FROM blobs WHERE id IN (
            SELECT coalesce(piece, id) FROM blobs LEFT JOIN parts ON blob = id WHERE digest IN {}
        )
    """
    return _among(db, query, digests).scalar() or 0


def read(db: Connection, packs: Packs, digests: Iterable[str]) -> dict[str, bytes]:
    """These pieces, still compressed. Within a transaction, none can move to another pack."""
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
    id = _add_pack(db, pack)
    rows = [(*piece, id, *place) for piece, place in zip(sizes.items(), pack.places, strict=True)]
    insert = "INSERT OR IGNORE INTO blobs (digest, size, pack, start, length) VALUES (?,?,?,?,?)"
    if db.exec_driver_sql(insert, rows).rowcount < len(rows):  # Another intake was quicker.
        db.exec_driver_sql("UPDATE packs SET has_garbage = true WHERE id = ?", (id,))


def add_large(db: Connection, blob: Large) -> None:
    insert = "INSERT OR IGNORE INTO blobs (digest, size) VALUES (?, ?) RETURNING id"
    if id := db.exec_driver_sql(insert, (blob.digest, blob.size)).scalar():
        db.exec_driver_sql(
            "INSERT INTO parts SELECT ?, ?, id FROM blobs WHERE digest = ?",
            [(id, number, digest) for number, digest in enumerate(blob.pieces)],
        )


def claim(db: Connection, holder: str, digests: Iterable[str]) -> None:
    insert = f"INSERT OR IGNORE INTO claims SELECT id, ? FROM blobs WHERE digest IN {_GIVEN}"
    db.exec_driver_sql(insert, (holder, json.dumps(list(digests))))


def claimed(db: Connection, holder: str, after: int, limit: int) -> dict[str, int]:
    """A page of a holder's blobs, with their ids."""
    query = """
        SELECT digest, id FROM claims JOIN blobs ON id = blob
        WHERE holder = ? AND blob > ? ORDER BY blob LIMIT ?
    """
    return {row.digest: row.id for row in db.exec_driver_sql(query, (holder, after, limit))}


def release(db: Connection, holder: str, ids: Collection[int]) -> None:
    delete = f"DELETE FROM claims WHERE holder = ? AND blob IN {_GIVEN}"
    db.exec_driver_sql(delete, (holder, json.dumps(list(ids))))


def hand_over(db: Connection, holder: str, to: str, ids: Collection[int]) -> None:
    update = f"UPDATE OR REPLACE claims SET holder = ? WHERE holder = ? AND blob IN {_GIVEN}"
    db.exec_driver_sql(update, (to, holder, json.dumps(list(ids))))


def unused(db: Connection, before: int, limit: int) -> tuple[dict[str, int], int]:
    """The blobs that nothing refers to in one page, newest first, and the page's lowest id."""
    query = """
        SELECT digest, id, EXISTS (SELECT 1 FROM claims WHERE blob = id)
            OR EXISTS (SELECT 1 FROM parts WHERE piece = id) AS is_used
        FROM blobs WHERE id < ? ORDER BY id DESC LIMIT ?
    """
    rows = db.exec_driver_sql(query, (before, limit)).all()
    return {row.digest: row.id for row in rows if not row.is_used}, rows[-1].id if rows else 0


def delete(db: Connection, ids: Collection[int]) -> None:
    mark = "UPDATE packs SET has_garbage = true WHERE id IN (SELECT pack FROM blobs WHERE id IN {})"
    _among(db, mark, ids)
    _among(db, "DELETE FROM blobs WHERE id IN {}", ids)


def blobs_in(db: Connection, pack_names: list[str]) -> list[str]:
    """Those that have a piece in one of these packs."""
    query = """
        WITH piece AS (SELECT blobs.id FROM blobs JOIN packs ON packs.id = pack WHERE name IN {})
        SELECT digest FROM blobs
        WHERE id IN piece OR id IN (SELECT blob FROM parts WHERE parts.piece IN piece)
    """
    return list(_among(db, query, pack_names).scalars())


def packs_with_garbage(db: Connection) -> dict[int, str]:
    """Those that hold nothing else come first, as removing them takes no room."""
    query = """
        SELECT id, name FROM packs WHERE has_garbage
        ORDER BY EXISTS (SELECT 1 FROM blobs WHERE pack = packs.id)
    """
    return {row.id: row.name for row in db.exec_driver_sql(query)}


def places_in(db: Connection, pack: int) -> dict[int, tuple[int, int]]:
    """By the id of each piece."""
    rows = db.exec_driver_sql("SELECT id, start, length FROM blobs WHERE pack = ?", (pack,))
    return {row.id: (row.start, row.length) for row in rows}


def move_pieces(db: Connection, pack: Pack, ids: Iterable[int]) -> None:
    new = _add_pack(db, pack)
    rows = [(new, start, id) for id, (start, _) in zip(ids, pack.places, strict=True)]
    db.exec_driver_sql("UPDATE blobs SET pack = ?, start = ? WHERE id = ?", rows)
