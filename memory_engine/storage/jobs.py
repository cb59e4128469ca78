"""Queues of scopes with pending background work, shared between processes.

A scope with pending work has a due time in the queue's column. A worker leases the scope by keeping that
time in the future, so the work of a dead worker becomes due again. After one batch the scope moves to the
end of the queue, so a large import cannot starve other scopes.
"""

import time
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Connection, Select, bindparam, select

from memory_engine.storage import leases, profile
from memory_engine.storage.database import Database
from memory_engine.storage.schema import passages, scopes, sources

_LEASE_SECONDS = 4
_ROWS_PER_BATCH_ID = 32
_MAX_BATCH_IDS_PER_SESSION = 10_000  # turn numbers may have very large gaps

_SELECT_EMBEDDING_BATCHES = (
    select(passages.c.id // _ROWS_PER_BATCH_ID).distinct().where(passages.c.chunk.is_(None))
)
_SELECT_SESSION_BATCHES = select(
    sources.c.id, sources.c.facts_through // _ROWS_PER_BATCH_ID, sources.c.last_turn // _ROWS_PER_BATCH_ID
).where(sources.c.digest_due.is_not(None))
_SELECT_PROFILE_BATCHES = select(
    sources.c.id, sources.c.profile_through // _ROWS_PER_BATCH_ID, sources.c.last_turn // _ROWS_PER_BATCH_ID
).where(profile.IS_PENDING)


class ScopeQueue:
    """The scopes ordered by `due_column`. A pending query returns a row if the scope `:scope` has work."""

    def __init__(self, due_column: ColumnElement[float], *pending_queries: Select[*tuple[Any, ...]]) -> None:
        self._due_column = due_column
        self._pending_queries = [query.limit(1) for query in pending_queries]
        self._next_query = (
            select(scopes.c.id).where(due_column <= bindparam("now")).order_by(due_column).limit(1)
        )

    def find_next_scope(self, database: Database) -> int | None:
        """Return the id of the most overdue scope, or None if no scope is due."""
        with database.connect_autocommit() as connection:
            scope_id = connection.scalar(self._next_query, {"now": time.time()})
        return None if scope_id is None else int(scope_id)

    def acquire_lease(self, database: Database, scope_id: int) -> AbstractContextManager[bool]:
        """Try to lease the scope. The block must end the lease with `reschedule_scope`, or raise."""
        row = _ScopeLeaseRow(self._due_column, scope_id)
        return leases.acquire_lease(database, row, _LEASE_SECONDS, release_on_success=False)

    def reschedule_scope(self, connection: Connection, scope_id: int) -> None:
        """Move the scope to the end of the queue, or remove it if it has no pending work.

        The caller must have locked the scope, so that no write commits between the check and the update.
        """
        has_pending_work = any(
            connection.scalar(query, {"scope": scope_id}) for query in self._pending_queries
        )
        values = {self._due_column: time.time() if has_pending_work else None}
        connection.execute(scopes.update().where(scopes.c.id == scope_id).values(values))


@dataclass(frozen=True, eq=False)
class _ScopeLeaseRow:
    """A lease whose expiry is a scope's due time."""

    due_column: ColumnElement[float]
    scope_id: int

    def set_expiry(self, connection: Connection, owned_expiry: float | None, new_expiry: float) -> bool:
        column = self.due_column
        condition = column <= time.time() if owned_expiry is None else column == owned_expiry
        statement = scopes.update().where(scopes.c.id == self.scope_id, condition)
        return bool(connection.execute(statement.values({column: new_expiry})).rowcount)

    def release(self, connection: Connection, owned_expiry: float) -> None:
        self.set_expiry(connection, owned_expiry, time.time())


# ORDER BY makes SQLite choose the partial index of pending rows instead of an index of the whole scope.
EMBEDDING_QUEUE = ScopeQueue(
    scopes.c.embed_due,
    select(passages.c.id)
    .where(passages.c.scope_id == bindparam("scope"), passages.c.chunk.is_(None))
    .order_by(passages.c.source_id),
    select(sources.c.id).where(sources.c.scope_id == bindparam("scope"), profile.IS_PENDING),
)
SESSION_QUEUE = ScopeQueue(
    scopes.c.digest_due,
    select(sources.c.id)
    .where(sources.c.scope_id == bindparam("scope"), sources.c.digest_due.is_not(None))
    .order_by(sources.c.digest_due),
)


def list_pending_embedding_batches(connection: Connection) -> set[int]:
    """Return an id for each range of passages without a chunk, or of turns without a profile, leased or not."""
    return set(connection.scalars(_SELECT_EMBEDDING_BATCHES)) | _list_turn_batches(
        connection, _SELECT_PROFILE_BATCHES
    )


def list_pending_session_batches(connection: Connection) -> set[int]:
    """Return an id for each range of turns that awaits extraction or summarization, leased or not."""
    return _list_turn_batches(connection, _SELECT_SESSION_BATCHES)


def _list_turn_batches(connection: Connection, query: Select[*tuple[Any, ...]]) -> set[int]:
    return {
        hash((source_id, batch))
        for source_id, first_batch, last_batch in connection.execute(query).all()
        for batch in range(min(first_batch, last_batch), last_batch + 1)[-_MAX_BATCH_IDS_PER_SESSION:]
    }
