"""The queue of chunks to synchronize to Chroma. Rows are written in the same transaction as the change."""

from collections.abc import Collection, Sequence
from itertools import batched
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, func, select

from memory_engine.storage import meta
from memory_engine.storage.database import MAX_BIND_PARAMETERS
from memory_engine.storage.schema import index_queue, passages


class QueueItem(NamedTuple):
    id: int
    scope_id: int
    chunk: int


_BY_SCOPE = select(index_queue.c.chunk).where(index_queue.c.scope_id == bindparam("scope"))
_CHUNKS = select(*passages.c["scope_id", "chunk"]).where(passages.c.chunk == passages.c.id)
_ID_RANGE = select(
    *(select(aggregate(index_queue.c.id)).scalar_subquery() for aggregate in (func.min, func.max))
)


def enqueue_chunks(connection: Connection, scope_id: int, chunks: Collection[int]) -> None:
    """Enqueue `chunks` of one scope."""
    if chunks:
        connection.execute(index_queue.insert(), [{"scope_id": scope_id, "chunk": chunk} for chunk in chunks])


def enqueue_scopes(connection: Connection, scope_ids: Sequence[int]) -> None:
    """Enqueue every current chunk of the given scopes."""
    for batch in batched(scope_ids, MAX_BIND_PARAMETERS, strict=False):
        chunks = _CHUNKS.where(passages.c.scope_id.in_(batch))
        connection.execute(index_queue.insert().from_select(["scope_id", "chunk"], chunks))


def get_id_range(connection: Connection) -> range:
    """Return the range from the lowest to the highest id in the queue."""
    first, last = connection.execute(_ID_RANGE).one()
    return range(first, last + 1) if first else range(0)


def list_oldest_items(connection: Connection, limit: int) -> list[QueueItem]:
    """Return the first `limit` items of the queue."""
    query = select(*index_queue.c["id", "scope_id", "chunk"]).order_by(index_queue.c.id).limit(limit)
    return [QueueItem(*row) for row in connection.execute(query)]


def list_scope_chunks(connection: Connection, scope_id: int) -> set[int]:
    """Return the ids of the queued chunks of a scope."""
    return set(connection.scalars(_BY_SCOPE, {"scope": scope_id}))


def delete_items(connection: Connection, items: Sequence[QueueItem]) -> None:
    """Delete `items` from the queue."""
    connection.execute(index_queue.delete().where(index_queue.c.id.in_([item.id for item in items])))


def request_rebuild(connection: Connection) -> None:
    """Set the `index_outdated` meta key, which makes the index job rebuild the Chroma collection."""
    meta.set_value(connection, "index_outdated", "yes")


def request_erasure(connection: Connection) -> None:
    """Ask the index job to erase the deleted vectors from the files of embedded Chroma, if it has any."""
    if meta.get_value(connection, "index"):
        meta.set_value(connection, "index_erasures_requested", str(list_pending_erasures(connection).stop))


def list_pending_erasures(connection: Connection) -> range:
    """Return the sequence numbers of the erasures that are requested and not completed."""
    completed_count = int(meta.get_value(connection, "index_erasures_completed") or 0)
    return range(completed_count + 1, int(meta.get_value(connection, "index_erasures_requested") or 0) + 1)


def complete_erasures(connection: Connection, last_erasure: int) -> None:
    """Record that the erasures up to the sequence number `last_erasure` are completed."""
    meta.set_value(connection, "index_erasures_completed", str(last_erasure))


def list_all_chunks(connection: Connection) -> list[tuple[int, int]]:
    """Return the scope id and the id of every chunk."""
    return [(scope_id, chunk_id) for scope_id, chunk_id in connection.execute(_CHUNKS)]


def reset_queue(connection: Connection, index_name: str) -> None:
    """Enqueue every chunk for the empty collection `index_name`, and clear any pending rebuild request."""
    meta.delete_value(connection, "index_outdated")
    meta.set_value(connection, "index", index_name)
    connection.execute(index_queue.delete())
    connection.execute(index_queue.insert().from_select(["scope_id", "chunk"], _CHUNKS))
