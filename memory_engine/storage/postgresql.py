"""PostgreSQL connections with a timeout on every operation.

They use no prepared statements and no session state, so they work through a pooler in transaction mode.
"""

from typing import Any

import psycopg
from sqlalchemy import Engine, create_engine, event, make_url
from sqlalchemy.exc import DisconnectionError

_LOCK_TIMEOUT_SECONDS = 120
_STATEMENT_TIMEOUT_SECONDS = 600
_SET_TIMEOUTS = (
    f"SET LOCAL lock_timeout = '{_LOCK_TIMEOUT_SECONDS}s'; "
    f"SET LOCAL idle_in_transaction_session_timeout = '{_LOCK_TIMEOUT_SECONDS}s'; "
    f"SET LOCAL statement_timeout = '{_STATEMENT_TIMEOUT_SECONDS}s'"
)
BEGIN_READ = f"BEGIN ISOLATION LEVEL REPEATABLE READ; {_SET_TIMEOUTS}"
BEGIN_WRITE = f"BEGIN; {_SET_TIMEOUTS}"


class _TimeoutConnection(psycopg.Connection[Any]):
    """A connection with a client-side timeout, since server-side ones do not fire if the server hangs."""

    timeout_seconds: float

    def wait(self, gen: Any, interval: float = 0.1, timeout: float | None = None) -> Any:
        try:
            return super().wait(gen, interval, timeout or self.timeout_seconds)
        except Exception as error:
            if self.pgconn.transaction_status != psycopg.pq.TransactionStatus.ACTIVE:
                raise
            self.close()
            raise psycopg.OperationalError(
                f"the server did not respond within {timeout or self.timeout_seconds:g} seconds"
            ) from error

    def ping_server(self, timeout: float) -> None:
        """Execute an empty statement within `timeout` seconds, then restore the timeout for ordinary statements."""
        self.timeout_seconds = timeout
        self.execute("")
        self.timeout_seconds = _STATEMENT_TIMEOUT_SECONDS + timeout


def create_postgresql_engine(url: str, timeout: float, **options: Any) -> Engine:
    """Return an engine whose connection attempts and checkout pings time out after `timeout` seconds."""
    engine = create_engine(make_url(url).set(drivername="postgresql+psycopg"), **options)
    default_parameters = {
        "connect_timeout": max(2, round(timeout)),
        "tcp_user_timeout": round(timeout * 1000),
        "keepalives_idle": max(1, round(timeout)),
    }

    @event.listens_for(engine, "do_connect")
    def open_connection(
        _dialect: object, _record: object, _arguments: object, parameters: Any
    ) -> _TimeoutConnection:
        connection = _TimeoutConnection.connect(
            **(default_parameters | parameters), autocommit=True, prepare_threshold=None
        )
        connection.timeout_seconds = timeout
        return connection

    @event.listens_for(engine, "checkout")
    def ping_connection(connection: _TimeoutConnection, *_: object) -> None:
        try:
            connection.ping_server(timeout)
        except psycopg.Error as error:
            raise DisconnectionError from error  # makes the pool reconnect

    return engine
