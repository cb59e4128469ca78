"""Connections and transactions, on SQLite or PostgreSQL."""

import sqlite3
import stat
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock
from sqlalchemy import URL, Connection, Engine, StaticPool, Table, create_engine, event, inspect
from sqlalchemy.exc import SQLAlchemyError

from memory_engine.core.errors import StoreError
from memory_engine.core.extras import require_extra
from memory_engine.storage.permissions import PRIVATE_FILE_MODE, restrict_permissions
from memory_engine.storage.schema import FORMAT_VERSION

MAX_BIND_PARAMETERS = 5000  # per `IN` list; both databases limit the parameters of one statement
DATABASE_FILENAME = "record.sqlite3"
_LOCK_TIMEOUT_SECONDS = 120
_MIGRATION_LOCK_KEY = 0x6D656D6F7279
_SQLITE_PRAGMAS = (
    "synchronous = FULL",
    "fullfsync = ON",  # on macOS, a plain fsync leaves the data in the drive's cache
    "foreign_keys = ON",
    "secure_delete = ON",
    "journal_size_limit = 64000000",  # otherwise the WAL stays as large as the largest transaction
)
_ENGINE_OPTIONS = {"isolation_level": "AUTOCOMMIT", "hide_parameters": True}
_POOL_OPTIONS = {"pool_size": 8, "max_overflow": 8, "pool_timeout": _LOCK_TIMEOUT_SECONDS}

_alembic_lock = threading.Lock()  # Alembic keeps its context in globals
_creation_lock = threading.Lock()


class Database:
    """The SQL database: PostgreSQL at `url` if given, else SQLite in `directory`, else SQLite in memory."""

    def __init__(self, directory: Path | None, url: str | None, timeout: float) -> None:
        self._path = directory / DATABASE_FILENAME if directory and not url else None
        self._is_sqlite = url is None
        self._is_in_memory = self._is_sqlite and self._path is None
        self._is_closed = False
        self._reset_locks()
        with self._translate_errors():
            if url:
                with require_extra("postgres"):
                    from memory_engine.storage import postgresql
                self._engine = postgresql.create_postgresql_engine(
                    url, timeout, **_ENGINE_OPTIONS, **_POOL_OPTIONS
                )
                self._begin_read, self._begin_write = postgresql.BEGIN_READ, postgresql.BEGIN_WRITE
            else:
                self._engine = _create_sqlite_engine(self._path)
                self._begin_read, self._begin_write = "BEGIN", "BEGIN IMMEDIATE"
        try:
            self._migrate()
        except BaseException:
            self.close()
            raise

    def connect_autocommit(self) -> AbstractContextManager[Connection]:
        """Return a connection without a transaction, for a single statement."""
        return self._connect(None)

    def read_transaction(self) -> AbstractContextManager[Connection]:
        """Begin a transaction in which every statement reads the same snapshot."""
        return self._connect(self._begin_read)

    @contextmanager
    def write_transaction(self) -> Iterator[Connection]:
        """Begin a write transaction that commits durably when the block exits without an error."""
        # Threads block on this lock, because SQLite's busy handler polls with a growing backoff.
        with self._write_lock, self._connect(self._begin_write) as connection:
            yield connection

    def acquire_file_lock(self) -> AbstractContextManager[object]:
        """Return an exclusive lock on the SQLite file, across threads and processes. No-op without a file."""
        return FileLock(f"{self._path}.lock", mode=self._get_file_mode()) if self._path else nullcontext()

    def get_file_size(self) -> int:
        """Return the size of the SQLite file in bytes, or 0 if there is none."""
        return self._path.stat().st_size if self._path else 0

    def vacuum(self) -> None:
        """Run VACUUM and truncate the write-ahead log, so that no deleted row remains in the files.

        `secure_delete` zeroes a row, but not the stale copies left when the row moved between pages.
        """
        if self._path is None:
            return
        deadline = time.monotonic() + _LOCK_TIMEOUT_SECONDS
        with self._write_lock, self.connect_autocommit() as connection:
            connection.exec_driver_sql("VACUUM")
            while connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar():
                if time.monotonic() > deadline:
                    raise StoreError(
                        f"cannot truncate the write-ahead log of {self._path}: "
                        f"a reader blocked the checkpoint for {_LOCK_TIMEOUT_SECONDS} seconds"
                    )
                time.sleep(0.01)

    def backup_to(self, directory: Path) -> None:
        """Write a consistent copy of the SQLite database into `directory`."""
        # Renamed on success, so that a partial copy cannot be opened as a store.
        temporary_path = directory / f"{DATABASE_FILENAME}.unfinished"
        try:
            _create_private_file(temporary_path)
            with self.connect_autocommit() as connection, closing(sqlite3.connect(temporary_path)) as copy:
                _get_driver_connection(connection).backup(copy)
            temporary_path.rename(directory / DATABASE_FILENAME)
        finally:
            temporary_path.unlink(missing_ok=True)

    def close(self) -> None:
        """Reject new connections, wait for the active ones, and dispose of the pool."""
        with self._usage_condition:
            self._is_closed = True
            self._usage_condition.wait_for(lambda: not self._active_connection_count, _LOCK_TIMEOUT_SECONDS)
            self._engine.dispose()

    def before_fork(self) -> None:
        """Close all connections and block new ones: one that crosses a fork corrupts SQLite's locks."""
        self._usage_condition.acquire()
        self._is_forking = True
        self._usage_condition.wait_for(lambda: not self._active_connection_count, _LOCK_TIMEOUT_SECONDS)
        if not self._is_in_memory:
            self._engine.dispose()

    def after_fork(self, *, in_child: bool) -> None:
        """Allow connections again. The child process gets new locks."""
        if in_child:
            self._reset_locks()
        else:
            self._is_forking = False
            self._usage_condition.notify_all()
            self._usage_condition.release()

    def _get_file_mode(self) -> int:
        return stat.S_IMODE(self._path.stat().st_mode) if self._path else PRIVATE_FILE_MODE

    def _reset_locks(self) -> None:
        self._usage_condition = threading.Condition()
        self._active_connection_count = 0
        self._is_forking = False
        self._write_lock: AbstractContextManager[object] = (
            threading.RLock() if self._is_sqlite else nullcontext()
        )
        self._shared_connection_lock = self._write_lock if self._is_in_memory else nullcontext()

    @contextmanager
    def _connect(self, begin_statement: str | None) -> Iterator[Connection]:
        with (
            self._shared_connection_lock,
            self._track_connection(),
            self._translate_errors(),
            self._engine.connect() as connection,
        ):
            if begin_statement:
                _get_driver_connection(connection).execute(begin_statement)
            yield connection
            if begin_statement:
                _get_driver_connection(connection).commit()

    @contextmanager
    def _track_connection(self) -> Iterator[None]:
        """Count the block as an active connection, waiting first for any fork in progress."""
        with self._usage_condition:
            while self._is_forking:
                self._usage_condition.wait()
            if self._is_closed:
                raise StoreError("this Memory is closed. Open a new one.")
            self._active_connection_count += 1
        try:
            yield
        finally:
            with self._usage_condition:
                self._active_connection_count -= 1
                self._usage_condition.notify_all()

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        """Re-raise SQLAlchemy and driver errors as `StoreError`."""
        try:
            yield
        except Exception as error:
            if not isinstance(error, SQLAlchemyError | sqlite3.Error) and not _is_psycopg_error(error):
                raise
            # Later lines of the driver's message can quote a row.
            reason = str(getattr(error, "orig", error)).partition("\n")[0]
            raise StoreError(
                f"cannot use the database{f' {self._path}' if self._path else ''}: {reason}"
            ) from error

    def _migrate(self) -> None:
        """Upgrade the schema to `FORMAT_VERSION`. Raise `StoreError` if the stored format is newer."""
        with self.connect_autocommit() as connection:
            stored_version = _read_format_version(connection)
        if stored_version == FORMAT_VERSION:
            return
        from alembic import command
        from alembic.config import Config
        from alembic.script import ScriptDirectory

        config = Config()
        config.set_main_option("script_location", "memory_engine.storage:migrations")
        if stored_version and stored_version not in {
            script.revision for script in ScriptDirectory.from_config(config).walk_revisions()
        }:
            raise StoreError(
                f"this store has format {stored_version}, from a newer release; this one reads up to format "
                f"{FORMAT_VERSION}. Upgrade memory-engine. The store was not changed."
            )
        with _alembic_lock, self.acquire_file_lock():
            if self._path:
                with self.connect_autocommit() as connection:
                    connection.exec_driver_sql("PRAGMA journal_mode = WAL")
            with self.write_transaction() as connection:
                connection.begin()  # tells Alembic that the caller owns the transaction
                if not self._is_sqlite:
                    connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK_KEY})")
                config.attributes["connection"] = connection
                command.upgrade(config, "head")


def insert_or_ignore(connection: Connection, table: Table, rows: Sequence[Mapping[str, Any]]) -> None:
    """Insert `rows` into `table`, skipping those that violate a unique constraint."""
    if connection.dialect.name == "sqlite":
        connection.execute(table.insert().prefix_with("OR IGNORE"), rows)
    else:
        from sqlalchemy.dialects.postgresql import insert

        connection.execute(insert(table).on_conflict_do_nothing(), rows)


def _get_driver_connection(connection: Connection) -> Any:
    return connection.connection.driver_connection


def _is_psycopg_error(error: Exception) -> bool:
    return type(error).__module__.startswith("psycopg")


def _read_format_version(connection: Connection) -> str | None:
    if not inspect(connection).has_table("alembic_version"):
        return None
    return connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()


def _create_private_file(path: Path) -> None:
    """Create the SQLite file `path`, or restrict an existing one. SQLite copies its mode to the WAL files."""
    # Closing a descriptor releases the process's locks on the file, so no other thread may open it meanwhile.
    with _creation_lock, suppress(OSError):  # the file exists, or SQLite reports the error
        path.touch(PRIVATE_FILE_MODE, exist_ok=False)
    restrict_permissions(path, *(Path(f"{path}{suffix}") for suffix in ("-wal", "-shm", ".lock")))


def _create_sqlite_engine(path: Path | None) -> Engine:
    if path:
        _create_private_file(path)
    engine = create_engine(
        URL.create("sqlite", database=str(path) if path else None),
        connect_args={"timeout": _LOCK_TIMEOUT_SECONDS, "check_same_thread": False},
        **_ENGINE_OPTIONS,
        **(_POOL_OPTIONS if path else {"poolclass": StaticPool}),
    )

    @event.listens_for(engine, "connect")
    def apply_pragmas(connection: sqlite3.Connection, _: object) -> None:
        for pragma in _SQLITE_PRAGMAS:
            connection.execute(f"PRAGMA {pragma}")

    @event.listens_for(engine, "handle_error")
    def keep_connection(context: Any) -> None:
        # SQLAlchemy treats KeyboardInterrupt as a disconnect, which would discard an in-memory database.
        context.is_disconnect = False

    return engine
