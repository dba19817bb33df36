"""The schema of the content store's index. A change here needs a migration beside it."""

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

# A piece lies compressed in a pack. A blob that is larger than a piece has parts instead.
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

parts = Table(
    "parts",
    metadata,
    Column("blob", ForeignKey("blobs.id", ondelete="CASCADE"), primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("piece", ForeignKey("blobs.id"), nullable=False, index=True),
    sqlite_with_rowid=False,
)

# A blob stays until each holder that stored it has said that it no longer needs it.
claims = Table(
    "claims",
    metadata,
    Column("blob", ForeignKey("blobs.id"), primary_key=True),
    Column("holder", String, primary_key=True),
    sqlite_with_rowid=False,
)

# An epoch is a random name for one start of the daemon. The holder's own database has it too,
# unless that has been lost or replaced by an older one.
holders = Table(
    "holders",
    metadata,
    Column("name", String, primary_key=True),
    Column("epoch", String, nullable=False),
)
