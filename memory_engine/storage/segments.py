"""Queries on the `segments` table: packed indexes of consecutive passages of one scope.

A write allocates an empty segment for every `SEGMENT_SIZE` passages, and a job builds it. Deleting a passage
clears its segment in the same transaction, so a built segment has exactly the passages in its id range.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, exists, func, select

from memory_engine.storage.schema import passages, segments

SEGMENT_SIZE = 2048  # A process tokenizes up to this many passages that are in no segment yet.
UNBUILT_VERSION = 0


class SegmentRange(NamedTuple):
    """A segment's inclusive range of passage ids. `generation` is incremented when the segment is cleared."""

    id: int
    scope_id: int
    first_id: int
    last_id: int
    generation: int
    version: int


class SegmentData(NamedTuple):
    """The serialized content of a segment. `index.segment_format` defines the fields."""

    records: bytes
    speakers: list[str]
    term_hashes: bytes
    term_offsets: bytes
    postings: bytes
    date_mentions: bytes
    texts: bytes


_RANGES = select(*segments.c[SegmentRange._fields])
_IN_SCOPE = segments.c.scope_id == bindparam("scope")
_WITH_DATA = (
    _RANGES.add_columns(*segments.c[SegmentData._fields]).where(_IN_SCOPE).order_by(segments.c.last_id)
)
_LAST_ALLOCATED_ID = select(func.coalesce(func.max(segments.c.last_id), 0)).where(_IN_SCOPE).scalar_subquery()
_NEXT_RANGE = (
    select(_LAST_ALLOCATED_ID + 1, passages.c.id)
    .where(passages.c.scope_id == bindparam("scope"), passages.c.id > _LAST_ALLOCATED_ID)
    .order_by(passages.c.id)
    .limit(1)
    .offset(bindparam("offset"))
)
_HAS_PENDING_PASSAGE = exists().where(
    passages.c.scope_id == segments.c.scope_id,
    passages.c.id.between(segments.c.first_id, segments.c.last_id),
    (passages.c.chunk + 0).is_(None),  # `+ 0` makes SQLite scan the id range instead of all pending passages
)
_OUTDATED = _RANGES.where(segments.c.version < bindparam("version"))
_WITHOUT_VECTORS = _RANGES.where(segments.c.chunk_vectors.is_(None), ~_HAS_PENDING_PASSAGE)
_NEXT_GENERATION = {"generation": segments.c.generation + 1, "chunk_vectors": None}


def allocate_segments(connection: Connection, scope_id: int) -> None:
    """Insert an unbuilt segment for every `SEGMENT_SIZE` passages after the scope's last segment."""
    while row := connection.execute(_NEXT_RANGE, {"scope": scope_id, "offset": SEGMENT_SIZE - 1}).first():
        values = {"scope_id": scope_id, "first_id": row[0], "last_id": row[1]}
        connection.execute(segments.insert(), values | {"generation": 0, "version": UNBUILT_VERSION})


def clear_segments(connection: Connection, scope_id: int, passage_ids: Collection[int]) -> None:
    """Delete the content of the segments that contain any of `passage_ids`."""
    query = _RANGES.where(
        segments.c.scope_id == scope_id,
        segments.c.last_id >= min(passage_ids),
        segments.c.first_id <= max(passage_ids),
    )
    values = dict.fromkeys(SegmentData._fields) | _NEXT_GENERATION | {"version": UNBUILT_VERSION}
    for segment in map(SegmentRange._make, connection.execute(query).all()):
        if any(segment.first_id <= passage_id <= segment.last_id for passage_id in passage_ids):
            connection.execute(segments.update().where(segments.c.id == segment.id).values(values))


def clear_chunk_vectors(connection: Connection, scope_ids: Sequence[int]) -> None:
    """Delete the chunk vectors in the segments of `scope_ids`."""
    connection.execute(segments.update().where(segments.c.scope_id.in_(scope_ids)).values(_NEXT_GENERATION))


def read_segments(
    connection: Connection, scope_id: int, version: int
) -> list[tuple[SegmentRange, SegmentData | None]]:
    """Return the scope's segments in id order, with the content of those that were built by `version`."""
    field_count = len(SegmentRange._fields)
    return [
        (
            SegmentRange(*row[:field_count]),
            SegmentData(*row[field_count:]) if row.version == version else None,
        )
        for row in connection.execute(_WITH_DATA, {"scope": scope_id})
    ]


def read_chunk_vectors(connection: Connection, scope_id: int) -> list[bytes]:
    """Return the serialized chunk vectors of each segment of the scope that has any."""
    query = select(segments.c.chunk_vectors).where(_IN_SCOPE, segments.c.chunk_vectors.is_not(None))
    return list(filter(None, connection.scalars(query, {"scope": scope_id})))


def list_pending_segments(
    connection: Connection, version: int, limit: int | None = None
) -> list[SegmentRange]:
    """Return the segments older than `version`, then those whose chunk vectors can be packed now."""
    return [
        SegmentRange(*row)
        for query in (_OUTDATED, _WITHOUT_VECTORS)
        for row in connection.execute(query.limit(limit), {"version": version})
    ][:limit]


def write_segment(connection: Connection, segment: SegmentRange, **values: object) -> None:
    """Set the columns in `values`, unless `segment` was cleared or deleted since it was read."""
    is_current = segments.c.id == segment.id, segments.c.generation == segment.generation
    connection.execute(segments.update().where(*is_current).values(values))


def delete_segment(connection: Connection, segment: SegmentRange) -> None:
    """Delete a segment whose passages are all deleted."""
    connection.execute(segments.delete().where(segments.c.id == segment.id))
