"""The tables of the content store's index. A change here needs a step in migrations/versions/."""

from sqlalchemy import BigInteger, Boolean, Column, ForeignKey, Integer, MetaData, String, Table

metadata = MetaData()

packs = Table(
    "packs",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("name", String, nullable=False),
    Column("size", Integer, nullable=False),
    Column("has_garbage", Boolean, nullable=False),
)
"""One row for each pack file. `has_garbage` says that it has a piece which nothing needs."""

blobs = Table(
    "blobs",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("digest", String, nullable=False, index=True, unique=True),
    Column("size", BigInteger, nullable=False),
    Column("pack", ForeignKey("packs.id"), index=True),
    Column("start", Integer),
    Column("length", Integer),
    sqlite_autoincrement=True,
)
"""One row for each blob. A piece is a blob too.

A piece lies compressed in `pack`, in `length` bytes from `start`. A blob that is larger than a
piece has rows in `parts` instead. `size` is the size before compression.
"""

parts = Table(
    "parts",
    metadata,
    Column("blob", ForeignKey("blobs.id", ondelete="CASCADE"), primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("piece", ForeignKey("blobs.id"), nullable=False, index=True),
    sqlite_with_rowid=False,
)
"""The pieces of each large blob, numbered in their order."""

claims = Table(
    "claims",
    metadata,
    Column("blob", ForeignKey("blobs.id"), primary_key=True),
    Column("holder", String, primary_key=True),
    sqlite_with_rowid=False,
)
"""Which holders have stored each blob. A blob stays until none of them needs it any more."""

holders = Table(
    "holders",
    metadata,
    Column("name", String, primary_key=True),
    Column("epoch", String, nullable=False),
)
"""The latest epoch of each holder. An epoch is a random name for one start of the daemon.

The holder's own database has the epoch too, unless that database has been lost or replaced by an
older one. That is how the collector knows not to trust it.
"""
