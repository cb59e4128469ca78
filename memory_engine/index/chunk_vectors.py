"""Reading chunks from the database in the form that Chroma stores."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from memory_engine.index.chroma import IndexedChunk
from memory_engine.models.backend import l2_normalize
from memory_engine.storage import passages
from memory_engine.storage.database import Database
from memory_engine.storage.passages import PassageRow


def read_indexed_chunks(database: Database, scope_by_chunk: Mapping[int, int]) -> list[IndexedChunk]:
    """Return the chunks of `scope_by_chunk` that still exist and have a vector, with their pooled vectors."""
    rows_by_scope: dict[int, dict[int, list[PassageRow]]] = defaultdict(lambda: defaultdict(list))
    chunks = []
    with database.read_transaction() as connection:
        for row in passages.list_chunk_passages(connection, list(scope_by_chunk)):
            rows_by_scope[scope_by_chunk[row.chunk or 0]][row.chunk or 0].append(row)
        for scope_id, rows_by_chunk in rows_by_scope.items():
            content_hashes = (row.content_hash for rows in rows_by_chunk.values() for row in rows)
            vector_by_hash = passages.read_vectors(connection, scope_id, content_hashes)
            for chunk_id, rows in rows_by_chunk.items():
                vectors = [
                    vector
                    for row in rows
                    if (vector := vector_by_hash.get(row.content_hash)) is not None and vector.size
                ]
                if vectors:
                    start, end = min(row.at for row in rows), max(row.at for row in rows)
                    pooled = l2_normalize(np.sum(vectors, axis=0))
                    chunks.append(IndexedChunk(chunk_id, scope_id, rows[0].source_id, start, end, pooled))
    return chunks
