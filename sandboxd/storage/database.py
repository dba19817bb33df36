"""Opens a SQLite database, migrates it, and runs its transactions off the event loop."""

import asyncio
import shutil
import sqlite3
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

import alembic.command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy import URL, Connection, Delete, Executable, Row, Update, create_engine, event
from sqlalchemy.exc import DatabaseError, OperationalError

from sandboxd.errors import DiskFull, SetupError

from .urgent import UrgentStatements

P = ParamSpec("P")
T = TypeVar("T")

DATABASE = "sandboxd.db"

_DISK_FULL_CODES = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_SHMSIZE)
_MIN_FREE_BYTES = 16 << 20  # With less, a disk counts as full.


def _configure(connection: sqlite3.Connection, _: object) -> None:
    connection.isolation_level = None  # sqlite3 would leave schema changes out of a transaction.
    for pragma in ("journal_mode = WAL", "synchronous = FULL", "foreign_keys = ON"):
        connection.execute(f"PRAGMA {pragma}")


def _migrate(package: str, connection: Connection) -> None:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", f"{package}:migrations")
    alembic.command.upgrade(config, "head")


class Database:
    """One SQLite file in WAL mode, used on one thread so that the event loop never waits."""

    def __init__(
        self, path: Path, package: str = "sandboxd.storage", takes_urgent: bool = False
    ) -> None:
        """Open or create the database, and migrate it to today's schema.

        `package` is the Python package that has its `migrations` directory. `takes_urgent` reserves
        the file that `write_urgently` needs.
        """
        engine = create_engine(URL.create("sqlite", database=str(path)))
        event.listen(engine, "connect", _configure)
        # SQLite waits for another program's lock only at the start of a transaction, not midway.
        event.listen(engine, "begin", lambda db: db.exec_driver_sql("BEGIN IMMEDIATE"))
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="store")
        self._directory = path.parent
        self.refused = asyncio.Event()
        """Is set when a transaction has failed because the disk is full."""
        self._urgent = UrgentStatements(path.with_suffix(".db-urgent")) if takes_urgent else None
        try:
            self._connection = engine.connect()
            self._write_overdue()
            self._transact(partial(_migrate, package))
        except CommandError as error:
            raise SetupError(f"A newer sandboxd wrote {path}: {error}") from None
        except DatabaseError as error:
            raise SetupError(f"Cannot open {path}: {error.orig}") from None

    def _write_overdue(self) -> None:
        """Run the urgent statements that had to wait while the disk was full."""
        if self._urgent and (statements := self._urgent.statements):
            self._commit(lambda db: [db.exec_driver_sql(statement) for statement in statements])
            self._urgent.clear()

    def _transact(self, work: Callable[[Connection], T]) -> T:
        with suppress(DiskFull):  # Reading still works.
            self._write_overdue()
        return self._commit(work)

    def _commit(self, work: Callable[[Connection], T]) -> T:
        try:
            with self._connection.begin():
                return work(self._connection)
        except OperationalError as error:
            if getattr(error.orig, "sqlite_errorcode", None) in _DISK_FULL_CODES:
                raise DiskFull from None
            raise

    def has_room(self) -> bool:
        """Return whether the database's disk has enough free space to write again."""
        return shutil.disk_usage(self._directory).free > _MIN_FREE_BYTES

    async def transact(
        self, work: Callable[Concatenate[Connection, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Call `work` with a connection and these arguments in one transaction. Return its result.

        Transactions run in the order they were asked for, and are on disk when this returns.
        """
        future = self._thread.submit(self._transact, lambda db: work(db, *args, **kwargs))
        try:
            return await asyncio.wrap_future(future)
        except DiskFull:
            self.refused.set()
            raise

    async def write(self, *statements: Executable) -> None:
        """Run the statements in one transaction."""
        await self.transact(lambda connection: [connection.execute(s) for s in statements])

    async def write_urgently(self, statement: Delete | Update) -> None:
        """Run the statement or, if the disk is full, keep it to be run when there is room.

        Either way it outlasts a restart. The statement's values must be strings.
        """

        def write() -> None:
            try:
                self._write_overdue()
                self._commit(lambda db: db.execute(statement))
            except DiskFull:
                assert self._urgent
                sql = statement.compile(self._connection, compile_kwargs={"literal_binds": True})
                self._urgent.add(str(sql))

        await asyncio.shield(asyncio.wrap_future(self._thread.submit(write)))

    def write_soon(self, *statements: Executable) -> None:
        """Queue the statements without waiting. Use this only where losing them does no harm."""
        self._thread.submit(self._transact, lambda db: [db.execute(s) for s in statements])

    async def read(self, query: Executable) -> Sequence[Row[Any]]:
        return await self.transact(lambda connection: connection.execute(query).all())

    def close(self) -> None:
        self._thread.shutdown()
        self._connection.close()
        self._connection.engine.dispose()
        if self._urgent:
            self._urgent.close()
