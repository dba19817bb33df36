"""The daemon's database: SQLite in WAL mode, on one thread so that the event loop never waits."""

import asyncio
import shutil
import sqlite3
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import alembic.command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy import URL, Connection, Delete, Executable, Row, Update, create_engine, event
from sqlalchemy.exc import DatabaseError, OperationalError

from sandboxd.errors import DiskFull, SetupError

from .urgent import Urgent

T = TypeVar("T")

DATABASE = "sandboxd.db"

_NO_ROOM = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_SHMSIZE)
_ROOM = 16 << 20  # With less, a disk counts as full.


def _configure(connection: sqlite3.Connection, _: object) -> None:
    connection.isolation_level = None  # sqlite3 would leave schema changes out of a transaction.
    for pragma in ("journal_mode = WAL", "synchronous = FULL", "foreign_keys = ON"):
        connection.execute(f"PRAGMA {pragma}")


class Database:
    def __init__(
        self, path: Path, package: str = "sandboxd.storage", takes_urgent: bool = False
    ) -> None:
        """`package` has the migrations. `takes_urgent` prepares for `write_urgently`."""
        engine = create_engine(URL.create("sqlite", database=str(path)))
        event.listen(engine, "connect", _configure)
        # If another program has the file locked, SQLite waits at the start, but fails midway.
        event.listen(engine, "begin", lambda db: db.exec_driver_sql("BEGIN IMMEDIATE"))
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="store")
        self._directory = path.parent
        self.refused = asyncio.Event()
        """Set when a transaction has failed for lack of room."""
        self._urgent = Urgent(path.with_suffix(".db-urgent")) if takes_urgent else None
        try:
            self._connection = engine.connect()
            self._write_overdue()
            self._transact(partial(self._migrate, package))
        except CommandError as error:
            raise SetupError(f"A newer sandboxd wrote {path}: {error}") from None
        except DatabaseError as error:
            raise SetupError(f"Cannot open {path}: {error.orig}") from None

    @staticmethod
    def _migrate(package: str, connection: Connection) -> None:
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", f"{package}:migrations")
        alembic.command.upgrade(config, "head")

    def _write_overdue(self) -> None:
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
            if getattr(error.orig, "sqlite_errorcode", None) in _NO_ROOM:
                raise DiskFull from None
            raise

    def has_room(self) -> bool:
        return shutil.disk_usage(self._directory).free > _ROOM

    async def transact(self, work: Callable[[Connection], T]) -> T:
        """Transactions run in the order they were asked for, and are on disk when they return."""
        loop = asyncio.get_running_loop()
        try:
            return await loop.run_in_executor(self._thread, self._transact, work)
        except DiskFull:
            self.refused.set()
            raise

    async def write(self, *statements: Executable) -> None:
        await self.transact(lambda connection: [connection.execute(s) for s in statements])

    async def write_urgently(self, statement: Delete | Update) -> None:
        """As `write`, but also on a full disk. The statement's values must be strings."""

        def write() -> None:
            try:
                self._write_overdue()
                self._commit(lambda db: db.execute(statement))
            except DiskFull:
                assert self._urgent
                whole = statement.compile(self._connection, compile_kwargs={"literal_binds": True})
                self._urgent.add(str(whole))

        await asyncio.shield(asyncio.get_running_loop().run_in_executor(self._thread, write))

    def write_soon(self, *statements: Executable) -> None:
        """In its turn, for what does no harm if it is lost."""
        self._thread.submit(self._transact, lambda db: [db.execute(s) for s in statements])

    async def read(self, query: Executable) -> Sequence[Row[Any]]:
        return await self.transact(lambda connection: connection.execute(query).all())

    def close(self) -> None:
        self._thread.shutdown()
        self._connection.close()
        self._connection.engine.dispose()
        if self._urgent:
            self._urgent.close()
