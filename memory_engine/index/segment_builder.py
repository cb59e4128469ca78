"""Building a stored segment from its passages."""

import numpy as np
from sqlalchemy import Connection

from memory_engine.index.passage_table import get_searchable_text
from memory_engine.index.posting_lists import PostingLists
from memory_engine.index.segment_format import SEGMENT_VERSION, encode_segment, get_chunk_dtype
from memory_engine.index.vector_indexes import read_vector_matrix, sum_chunk_vectors
from memory_engine.storage import meta, passages, segments, sources
from memory_engine.storage.database import Database
from memory_engine.storage.passages import PassageRow
from memory_engine.storage.segments import SegmentRange
from memory_engine.text.terms import extract_terms


def build_segment(database: Database, segment: SegmentRange) -> None:
    """Store the segment's postings if they are outdated, and its chunk vectors if every passage has a chunk.

    The result is discarded if a passage of the segment is deleted meanwhile.
    """
    values: dict[str, object] = {}
    with database.read_transaction() as connection:
        rows = passages.list_id_range(connection, segment.scope_id, segment.first_id, segment.last_id)
        rows.sort(key=lambda row: row.id)
        source_by_id = sources.get_by_ids(connection, {row.source_id for row in rows})
        if rows and all(row.chunk is not None for row in rows):
            values["chunk_vectors"] = _pack_chunk_vectors(connection, segment.scope_id, rows)
    if rows and segment.version < SEGMENT_VERSION:
        postings = PostingLists()
        term_counts = postings.add_passages(
            0, (extract_terms(get_searchable_text(row, source_by_id)) for row in rows)
        )
        values |= encode_segment(rows, term_counts, postings.pack_postings())._asdict()
        values["version"] = SEGMENT_VERSION
    with database.write_transaction() as connection:
        if not rows:
            segments.delete_segment(connection, segment)
        elif values:
            segments.write_segment(connection, segment, **values)


def _pack_chunk_vectors(connection: Connection, scope_id: int, rows: list[PassageRow]) -> bytes:
    """Return the vectors of the chunks of `rows`. A reader rejects a chunk that has members elsewhere."""
    if not (dimension := int(meta.get_value(connection, "dimension") or 0)):
        return b""
    vectors = read_vector_matrix(connection, scope_id, [row.content_hash for row in rows], dimension)
    chunk_ids, chunk_indices = np.unique(np.array([row.chunk for row in rows]), return_inverse=True)
    packed = np.zeros(len(chunk_ids), get_chunk_dtype(dimension))
    packed["id"], packed["vector"] = chunk_ids, sum_chunk_vectors(vectors, chunk_indices)
    np.add.at(packed["member_id_sum"], chunk_indices, [row.id for row in rows])
    return packed.tobytes()
