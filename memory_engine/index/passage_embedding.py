"""Embedding of stored passages, shared by the embedding job and by searches that run ahead of it."""

import logging
from collections.abc import Sequence

import numpy as np

from memory_engine.core.errors import ModelError
from memory_engine.index.scope_index import ScopeIndex
from memory_engine.models.embedder import Embedder
from memory_engine.storage.database import Database
from memory_engine.storage.passages import Vector, read_vectors

logger = logging.getLogger(__name__)

EMPTY_VECTOR: Vector = np.zeros(0, np.float32)


def embed_passages(
    embedder: Embedder, scope_id: int, texts: Sequence[str], *, isolate_failures: bool = False
) -> list[Vector]:
    """Return a vector for each text, reusing those recently computed for `scope_id`.

    With `isolate_failures`, a failed batch is bisected, and a text on which the model fails twice gets
    `EMPTY_VECTOR`. That takes many model calls, so a search leaves it to the job.

    Raises:
        ModelError: The model failed. With `isolate_failures`, only if it also fails on a probe text.
    """
    try:
        return embedder.embed_passages_cached(scope_id, texts)
    except ModelError:
        if not isolate_failures:
            raise
        embedder.check_health()
    if len(texts) > 1:
        middle = len(texts) // 2
        return [
            vector
            for half in (texts[:middle], texts[middle:])
            for vector in embed_passages(embedder, scope_id, half, isolate_failures=True)
        ]
    try:
        return list(embedder.embed_passages(texts))  # the error may have been transient
    except ModelError:
        embedder.check_health()
        logger.warning("The embedder failed on one passage, which remains searchable by keyword.")
        return [EMPTY_VECTOR]


def embed_pending_rows(
    database: Database, embedder: Embedder, scope_id: int, index: ScopeIndex, rows: Sequence[int]
) -> list[Vector]:
    """Return a vector for each of `rows`. A passage that only lost its chunk to an edit has one stored."""
    if not (pending := [index.passages[row] for row in rows]):
        return []
    with database.connect_autocommit() as connection:
        stored = read_vectors(connection, scope_id, (passage.content_hash for passage in pending))
    vector_by_hash = {content_hash: vector for content_hash, vector in stored.items() if vector.size}
    missing = [passage for passage in pending if passage.content_hash not in vector_by_hash]
    vectors = embed_passages(embedder, scope_id, [index.get_searchable_text(passage) for passage in missing])
    vector_by_hash.update(zip((passage.content_hash for passage in missing), vectors, strict=True))
    return [vector_by_hash[passage.content_hash] for passage in pending]


def check_dimension(actual_dimension: int, store_dimension: int) -> None:
    """Raise `ModelError` if the dimensions differ. A `store_dimension` of 0 means no vectors are stored."""
    if store_dimension not in (0, actual_dimension):
        raise ModelError(
            f"the embedder returned dimension {actual_dimension}; the store has dimension {store_dimension}."
        )
