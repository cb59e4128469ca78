"""Queries on the `passages` and `vectors` tables, including chunk assignment."""

import hashlib
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import batched
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection, Select, Text, bindparam, cast, exists, func, select, tuple_

from memory_engine.storage import index_queue, meta, profile, segments
from memory_engine.storage.database import MAX_BIND_PARAMETERS, insert_or_ignore
from memory_engine.storage.deletion_log import Deletion, append_deletion
from memory_engine.storage.schema import entries, passages, scopes, sources, vectors
from memory_engine.storage.scopes import Scope, lock_scopes

Vector = NDArray[np.float32]

VECTOR_DTYPE = np.dtype("<f2")
_MAX_ID = 2**63 - 1
_MAX_POSITION = 2**31 - 1


class PassageRow(NamedTuple):
    """A passage joined with its entry."""

    id: int
    source_id: int
    entry_id: int
    position: int
    content_hash: int
    chunk: int | None
    text: str
    turn: int
    key: str
    effective_role: str
    speaker: str | None
    at: float
    block_location: dict[str, Any] | None
    metadata: dict[str, Any] | None


_SORT_KEY = attrgetter("entry_id", "position")
# The columns are in the order of the fields of `PassageRow`.
_ROWS = select(
    *passages.c["id", "source_id", "entry_id", "position", "content_hash", "chunk", "text"],
    *entries.c["turn", "key", "effective_role", "speaker", "at", "place", "metadata"],
).join(entries, entries.c.id == passages.c.entry_id)
_IN_SCOPE = passages.c.scope_id == bindparam("scope")
_CHANGED = _ROWS.where(_IN_SCOPE, passages.c.revision > bindparam("after"))
_IN_ID_RANGE = _ROWS.where(_IN_SCOPE, passages.c.id.between(bindparam("first"), bindparam("last")))
# Two strings, because fetching a row for each passage of a large scope takes several times as long.
_CHUNK_ASSIGNMENTS = select(
    *(func.aggregate_strings(cast(column, Text), " ") for column in passages.c["id", "chunk"])
).where(_IN_SCOPE, passages.c.chunk.is_not(None))
_NEWEST_PENDING_SOURCES = (
    select(passages.c.source_id)
    .where(_IN_SCOPE, passages.c.chunk.is_(None))
    .order_by(passages.c.source_id.desc())
    .limit(bindparam("limit"))
)
_IN_SOURCE = passages.c.source_id == bindparam("source")
_ORDER = passages.c["entry_id", "position"]
_LOCATION, _GIVEN_LOCATION = tuple_(*_ORDER), tuple_(bindparam("entry"), bindparam("entry_position"))
_FIRST_PENDING_LOCATION = (
    select(*_ORDER).where(_IN_SCOPE, _IN_SOURCE, passages.c.chunk.is_(None)).order_by(*_ORDER).limit(1)
)
_FROM_LOCATION = (
    _ROWS.where(_IN_SOURCE, _LOCATION >= _GIVEN_LOCATION).order_by(*_ORDER).limit(bindparam("limit"))
)
_NEXT_CHUNK_ID = (
    select(passages.c.chunk).where(_IN_SOURCE, _LOCATION > _GIVEN_LOCATION).order_by(*_ORDER).limit(1)
)
_RESET_CHUNK_TAIL = passages.update().where(
    passages.c.chunk == bindparam("reset_chunk"), _LOCATION > _GIVEN_LOCATION
)
_PREVIOUS_CHUNK_ID = (
    select(passages.c.chunk)
    .where(_IN_SOURCE, _LOCATION < _GIVEN_LOCATION)
    .order_by(*(column.desc() for column in _ORDER))
    .limit(1)
)
_PREVIOUS_CHUNK = _ROWS.where(passages.c.chunk == _PREVIOUS_CHUNK_ID.correlate(None).scalar_subquery())
_BY_CHUNKS = _ROWS.where(passages.c.chunk.in_(bindparam("chunks", expanding=True)))
_VECTORS = select(*vectors.c["content_hash", "vector"]).where(
    vectors.c.scope_id == bindparam("scope"),
    vectors.c.content_hash.in_(bindparam("content_hashes", expanding=True)),
)
_PROCESSED_SCOPES = select(scopes.c.id).where(
    exists().where(passages.c.scope_id == scopes.c.id, passages.c.chunk.is_not(None))
    | exists().where(sources.c.scope_id == scopes.c.id, sources.c.profile_through > 0)
    | (scopes.c.embed_due > bindparam("now"))  # a worker holds the lease
)
_INSERT = passages.insert()
_UPDATE_BY_ID = passages.update().where(passages.c.id == bindparam("passage"))


def compute_content_hash(text: str) -> int:
    """Return the BLAKE2b hash of `text` as a signed 64-bit integer."""
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), signed=True)


def insert_passages(
    connection: Connection, scope: Scope, source_id: int, texts: Mapping[int, Sequence[tuple[str, int]]]
) -> None:
    """Insert passages. `texts` maps each entry id to the `(text, content_hash)` pairs of its passages."""
    common_values = {"scope_id": scope.id, "source_id": source_id, "revision": scope.revision}
    rows = [
        common_values | {"entry_id": entry, "position": position, "text": text, "content_hash": content_hash}
        for entry, entry_passages in texts.items()
        for position, (text, content_hash) in enumerate(entry_passages)
    ]
    if rows:
        connection.execute(_INSERT, rows)
        segments.allocate_segments(connection, scope.id)


def list_changed_since(connection: Connection, scope: Scope, revision: int) -> list[PassageRow]:
    """Return the passages that were inserted, or whose chunk changed, after `revision`."""
    return _fetch_rows(connection, _CHANGED, scope=scope.id, after=revision)


def list_id_range(
    connection: Connection, scope_id: int, first_id: int, last_id: int = _MAX_ID
) -> list[PassageRow]:
    """Return the passages of a scope with ids from `first_id` to `last_id`, inclusive."""
    return _fetch_rows(connection, _IN_ID_RANGE, scope=scope_id, first=first_id, last=last_id)


def list_entry_texts(connection: Connection, source_id: int, entry_id: int) -> list[str]:
    """Return the texts of an entry's passages, in order."""
    query = select(passages.c.text).where(passages.c.source_id == source_id, passages.c.entry_id == entry_id)
    return list(connection.scalars(query.order_by(passages.c.position)))


def read_chunk_assignments(
    connection: Connection, scope_id: int
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the ids of the scope's passages that have a chunk, and the ids of those chunks."""
    columns = connection.execute(_CHUNK_ASSIGNMENTS, {"scope": scope_id}).one()
    passage_ids, chunk_ids = (np.fromstring(text or "", np.int64, sep=" ") for text in columns)
    return passage_ids, chunk_ids


def list_passages_to_chunk(connection: Connection, scope: Scope, limit: int) -> list[PassageRow]:
    """Return up to `limit` passages: newest source first, and in each source from its first pending passage.

    After an edit, the result includes passages that have a chunk, because their boundaries may move.
    """
    rows: list[PassageRow] = []
    for source in dict.fromkeys(
        connection.scalars(_NEWEST_PENDING_SOURCES, {"scope": scope.id, "limit": limit})
    ):
        first = connection.execute(_FIRST_PENDING_LOCATION, {"scope": scope.id, "source": source}).one()
        rows += _fetch_rows(
            connection, _FROM_LOCATION, **_bind_location(source, *first), limit=limit - len(rows)
        )
        if len(rows) == limit:
            break
    return rows


def get_previous_chunk(connection: Connection, row: PassageRow) -> list[PassageRow]:
    """Return the passages of the chunk that precedes `row`, the first pending passage of its source."""
    return _fetch_rows(
        connection, _PREVIOUS_CHUNK, **_bind_location(row.source_id, row.entry_id, row.position)
    )


def _bind_location(source_id: int, entry_id: int, position: int) -> dict[str, int]:
    return {"source": source_id, "entry": entry_id, "entry_position": position}


def list_chunk_passages(connection: Connection, chunks: Sequence[int]) -> list[PassageRow]:
    """Return the passages of `chunks`, in order."""
    return _fetch_rows(connection, _BY_CHUNKS, chunks=chunks)


def list_chunk_turn_ranges(connection: Connection, source_id: int) -> list[tuple[int, int]]:
    """Return the first and last turn of each chunk of a source."""
    first, last = func.min(entries.c.turn), func.max(entries.c.turn)
    query = (
        select(first, last)
        .join_from(passages, entries, entries.c.id == passages.c.entry_id)
        .where(passages.c.source_id == source_id, passages.c.chunk.is_not(None))
        .group_by(passages.c.chunk)
        .order_by(first, last)
    )
    return [(start, end) for start, end in connection.execute(query)]


def _fetch_rows(
    connection: Connection, query: Select[*tuple[Any, ...]], **parameters: object
) -> list[PassageRow]:
    rows = map(PassageRow._make, connection.execute(query, parameters).all())
    return sorted(rows, key=_SORT_KEY)


def read_vectors(connection: Connection, scope_id: int, content_hashes: Iterable[int]) -> dict[int, Vector]:
    """Return the stored vectors by content hash. A vector is empty if embedding its text failed."""
    blob_by_hash = read_vector_blobs(connection, scope_id, content_hashes)
    return {key: np.frombuffer(blob, VECTOR_DTYPE).astype(np.float32) for key, blob in blob_by_hash.items()}


def read_vector_blobs(
    connection: Connection, scope_id: int, content_hashes: Iterable[int]
) -> dict[int, bytes]:
    """Return the stored vectors by content hash, as arrays of `VECTOR_DTYPE`."""
    return {
        content_hash: vector
        for batch in batched(set(content_hashes), MAX_BIND_PARAMETERS, strict=False)
        for content_hash, vector in connection.execute(
            _VECTORS, {"scope": scope_id, "content_hashes": batch}
        ).all()
    }


def write_vectors(connection: Connection, scope: Scope, vector_by_hash: Mapping[int, Vector]) -> None:
    """Store vectors as float16, skipping content hashes that already have one."""
    if vector_by_hash:
        rows = [
            {
                "scope_id": scope.id,
                "content_hash": content_hash,
                "vector": vector.astype(VECTOR_DTYPE).tobytes(),
            }
            for content_hash, vector in vector_by_hash.items()
        ]
        insert_or_ignore(connection, vectors, rows)


def assign_chunks(
    connection: Connection, scope: Scope, rows: Sequence[PassageRow], chunk_by_passage: Mapping[int, int]
) -> None:
    """Store the new chunk ids of `rows`, a result of `list_passages_to_chunk`, and enqueue the changed chunks.

    If the chunk of the last row changes, the next boundary may move too, so the next chunk becomes pending.
    """
    changed_rows = [row for row in rows if row.chunk != chunk_by_passage[row.id]]
    updates = [
        {"passage": row.id, "chunk": chunk_by_passage[row.id], "revision": scope.revision}
        for row in changed_rows
    ]
    connection.execute(_UPDATE_BY_ID, updates)
    chunk_ids = {chunk for row in changed_rows for chunk in (row.chunk, chunk_by_passage[row.id]) if chunk}
    index_queue.enqueue_chunks(connection, scope.id, chunk_ids)
    if (last := rows[-1]) is changed_rows[-1]:
        _reset_next_chunk(connection, scope, _bind_location(last.source_id, last.entry_id, last.position))


def delete_passages(
    connection: Connection, scope: Scope, source_id: int, entry_id: int | None = None
) -> set[int]:
    """Delete the passages of `entry_id`, or of the whole source, and mark the next chunk for rechunking.

    Returns:
        The content hashes of the deleted passages, for `delete_unused_vectors`.
    """
    statement = passages.delete().where(passages.c.source_id == source_id)
    if entry_id is not None:
        statement = statement.where(passages.c.entry_id == entry_id)
        _reset_next_chunk(connection, scope, _bind_location(source_id, entry_id, _MAX_POSITION))
    deleted_rows = connection.execute(statement.returning(*passages.c["id", "content_hash", "chunk"])).all()
    if deleted_rows:
        segments.clear_segments(connection, scope.id, [row.id for row in deleted_rows])
    index_queue.enqueue_chunks(connection, scope.id, {row.chunk for row in deleted_rows if row.chunk})
    append_deletion(connection, scope, Deletion(source_id, entry_id))
    return {row.content_hash for row in deleted_rows}


def _reset_next_chunk(connection: Connection, scope: Scope, location: Mapping[str, int]) -> None:
    """Make the passages after `location` pending, up to the end of the chunk of the first one."""
    if chunk := connection.scalar(_NEXT_CHUNK_ID, location):
        values = {"reset_chunk": chunk, "chunk": None, "revision": scope.revision}
        connection.execute(
            _RESET_CHUNK_TAIL, values | {name: location[name] for name in ("entry", "entry_position")}
        )
        index_queue.enqueue_chunks(connection, scope.id, {chunk})


def delete_unused_vectors(connection: Connection, scope: Scope, content_hashes: Collection[int]) -> None:
    """Delete the vectors among `content_hashes` that no passage of `scope` references."""
    is_referenced = exists().where(
        passages.c.scope_id == scope.id, passages.c.content_hash == vectors.c.content_hash
    )
    for batch in batched(content_hashes, MAX_BIND_PARAMETERS, strict=False):
        connection.execute(
            vectors.delete().where(
                vectors.c.scope_id == scope.id, vectors.c.content_hash.in_(batch), ~is_referenced
            )
        )


def schedule_rechunking(
    connection: Connection, scope_ids: Sequence[int], *, keep_vectors: bool = False
) -> None:
    """Clear the chunk assignments of the given scopes and schedule the embedding job for them.

    All their vectors are deleted, or with `keep_vectors` only the empty ones.
    """
    scope_updates = {"revision": scopes.c.revision + 1, "epoch": scopes.c.epoch + 1, "embed_due": time.time()}
    vector_conditions = [func.length(vectors.c.vector) == 0] if keep_vectors else []
    for batch in batched(scope_ids, MAX_BIND_PARAMETERS, strict=False):
        statement = scopes.update().where(scopes.c.id.in_(batch)).values(scope_updates)
        for row in connection.execute(statement.returning(*scopes.c[Scope._fields])).all():
            append_deletion(connection, Scope(*row), Deletion(None, None))
        segments.clear_chunk_vectors(connection, batch)
        index_queue.enqueue_scopes(connection, batch)
        profile.reset_scopes(connection, batch)
        connection.execute(vectors.delete().where(vectors.c.scope_id.in_(batch), *vector_conditions))
        is_chunked = passages.c.scope_id.in_(batch), passages.c.chunk.is_not(None)
        connection.execute(passages.update().where(*is_chunked).values(chunk=None))


def reset_embeddings(connection: Connection, embedder: str, *, is_first: bool = False) -> None:
    """Switch the store to `embedder`, and delete all vectors and chunks for recomputation.

    For the store's first embedder, the scopes that no job has processed keep their caches and pinned prompts.
    """
    # This write comes first, because it blocks until in-flight embedding batches commit.
    meta.set_value(connection, "embedder", embedder)
    meta.delete_value(connection, "dimension")
    scope_ids = lock_scopes(connection, None)
    if is_first:
        scope_ids = list(connection.scalars(_PROCESSED_SCOPES, {"now": time.time()}))
    schedule_rechunking(connection, scope_ids)
    index_queue.request_rebuild(connection)
