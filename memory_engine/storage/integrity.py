"""Integrity checks on the database."""

from sqlalchemy import Connection, func, select
from sqlalchemy.exc import DatabaseError

from memory_engine.storage import meta
from memory_engine.storage.schema import index_queue, passages, vectors

_HAS_VECTOR = (
    select(vectors.c.content_hash)
    .where(vectors.c.scope_id == passages.c.scope_id, vectors.c.content_hash == passages.c.content_hash)
    .where(func.length(vectors.c.vector) > 0)
    .exists()
)
_IS_CHUNKED = passages.c.chunk.is_not(None)


def check_integrity(connection: Connection) -> list[str]:
    """Return up to five errors from SQLite's `quick_check`, or an empty list on PostgreSQL."""
    if connection.dialect.name != "sqlite":
        return []
    try:
        report = connection.exec_driver_sql("PRAGMA quick_check(5)").scalars().all()
    except DatabaseError as error:
        return [str(error.orig)]
    return [line for line in report if line != "ok"]


def count_missing_vectors(connection: Connection) -> dict[int, int]:
    """Count, by scope id, the chunked passages that have no vector because embedding failed."""
    query = (
        select(passages.c.scope_id, func.count())
        .where(_IS_CHUNKED, ~_HAS_VECTOR)
        .group_by(passages.c.scope_id)
    )
    return (
        {row[0]: row[1] for row in connection.execute(query)}
        if meta.get_value(connection, "embedder")
        else {}
    )


def list_indexable_chunks(connection: Connection) -> set[int]:
    """Return the ids of the chunks that have at least one vector."""
    return set(connection.scalars(select(passages.c.chunk).distinct().where(_IS_CHUNKED, _HAS_VECTOR)))


def list_queued_chunks(connection: Connection) -> set[int]:
    """Return the ids of the chunks in the index queue."""
    return set(connection.scalars(select(index_queue.c.chunk)))
