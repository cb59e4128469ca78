"""Embedding of the query, and nearest-neighbor search in the exact index or in Chroma."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from memory_engine.core.errors import ChromaError, ModelError
from memory_engine.core.results import Route
from memory_engine.core.settings import DEFAULT_EMBEDDER, Settings
from memory_engine.index.chroma import ChunkFilter, ChunkIndex
from memory_engine.index.growable_array import Array
from memory_engine.index.passage_embedding import check_dimension, embed_pending_rows
from memory_engine.index.scope_cache import CachedScope
from memory_engine.index.scope_index import ROLES, ScopeIndex
from memory_engine.index.vector_indexes import ChromaVectorIndex, VectorIndex
from memory_engine.models.backend import l2_normalize
from memory_engine.models.embedder import Embedder, SimilarityCalibration
from memory_engine.models.registry import ModelRegistry
from memory_engine.models.spec import EmbedderMismatchError
from memory_engine.retrieval.filters import Filters
from memory_engine.retrieval.query_parser import ParsedQuery
from memory_engine.storage.database import Database
from memory_engine.storage.passages import Vector

logger = logging.getLogger(__name__)

_MIN_NEAREST_CHUNKS = 36
_USER_CHUNK_COUNT = 44
_MAX_SCANNED_CHUNKS = 144
_CENTROID_WEIGHT = 0.75
_CENTROID_SAMPLE_SIZE = 96
_MAX_PENDING_PASSAGES = 16  # A search embeds up to this many passages itself. More are left to the worker.


@dataclass(frozen=True)
class QueryEmbedding:
    """The query vector, and the vectors of the passages that the worker has not embedded yet.

    `intent_vector` is the vector of the question alone, or None unless it comes from the default embedder.
    """

    vector: Vector
    intent_vector: Vector | None
    pending_vector_by_row: Mapping[int, Vector]
    calibration: SimilarityCalibration


@dataclass(frozen=True)
class VectorMatches:
    """The rows that the vector search selected. `vector_index` is None if the store has no vectors yet."""

    embedding: QueryEmbedding
    rows: Array
    vector_index: VectorIndex | None
    route: Route


class VectorSearcher:
    """Runs the embedder and selects the vector index for each search."""

    def __init__(
        self, database: Database, chunk_index: ChunkIndex | None, models: ModelRegistry, settings: Settings
    ) -> None:
        self._database = database
        self._chunk_index = chunk_index
        self._models = models
        self._settings = settings

    def embed_query(
        self,
        cached: CachedScope,
        index: ScopeIndex,
        query: ParsedQuery,
        pending_rows: Sequence[int],
        vector_cache: dict[str, Vector],
    ) -> tuple[QueryEmbedding | None, tuple[str, ...]]:
        """Embed `query` and `pending_rows`. This runs the model, so do not hold `cached.lock`.

        Returns:
            The embedding, or None for a keyword-only search, and the values for `Hits.degraded`.
        """
        degraded: tuple[str, ...] = ()
        try:
            if self._models.get_embedder_name(cached.embedder_spec) is None:
                return None, degraded
            if len(pending_rows) > _MAX_PENDING_PASSAGES:
                degraded, pending_rows = ("indexing",), []
            has_stored_vectors = cached.dimension and len(index.pending_rows) < len(index)
            if not (pending_rows or has_stored_vectors):
                return None, degraded
            embedder = self._models.get_embedder(cached.embedder_spec)
            assert embedder is not None
            vector, intent_vector = _compute_query_vectors(embedder, query, vector_cache)
            check_dimension(len(vector), cached.dimension)
            calibration = embedder.query_calibration
        except EmbedderMismatchError:
            raise  # a configuration error, not an outage
        except ModelError as error:
            logger.debug("Searching without the embedder: %s", error)
            return None, (*degraded, "embedder")
        try:
            vectors = embed_pending_rows(self._database, embedder, cached.scope.id, index, pending_rows)
        except ModelError:
            return QueryEmbedding(vector, intent_vector, {}, calibration), ("indexing",)
        pending_vector_by_row = dict(zip(pending_rows, vectors, strict=True))
        return QueryEmbedding(vector, intent_vector, pending_vector_by_row, calibration), degraded

    def find_nearest_chunks(
        self,
        cached: CachedScope,
        embedding: QueryEmbedding,
        limit: int,
        filters: Filters,
        row_mask: Array | None,
    ) -> VectorMatches:
        """Return the rows of the nearest chunks that have a row in `row_mask`. The caller must hold `cached.lock`.

        If Chroma fails, the search falls back to the vectors in the database.
        """
        if not cached.dimension:
            return VectorMatches(embedding, np.zeros(0, np.intp), None, "keywords")
        index, limit = cached.index, max(_MIN_NEAREST_CHUNKS, limit)
        chunk_mask = None
        if row_mask is not None:
            chunk_mask = np.zeros(len(index), bool)
            chunk_mask[index.group_ids["chunk"].values[row_mask]] = True

        def search_index(vector_index: VectorIndex, route: Route) -> VectorMatches:
            rows = _find_nearest_rows(index, vector_index, embedding.vector, limit, chunk_mask)
            return VectorMatches(embedding, rows, vector_index, route)

        uses_exact_index = self._should_use_exact_index(cached)
        cached.is_warm = True
        if self._chunk_index and not uses_exact_index:
            session_row = index.first_row_by_source_name.get(filters.session or "")
            source_id = None if session_row is None else index.passages[session_row].source_id
            chunk_filter = ChunkFilter(cached.scope.id, source_id, filters.since, filters.until)
            try:
                return search_index(
                    ChromaVectorIndex(
                        self._database, self._chunk_index, index, chunk_filter, cached.dimension
                    ),
                    "chroma",
                )
            except ChromaError as error:
                logger.debug("Searching the database instead of Chroma: %s", error)
        return search_index(
            cached.load_vector_index(self._database), "cache" if uses_exact_index else "record"
        )

    def prefetch(self, cached: CachedScope) -> None:
        """Load the scope's vectors if they fit in the cache, and calibrate the embedder."""
        with cached.lock:
            cached.is_warm = True
            if cached.dimension and self._should_use_exact_index(cached):
                cached.load_vector_index(self._database).load_passage_vectors()
        if embedder := self._models.get_embedder(cached.embedder_spec):
            embedder.calibrate_similarity()

    def _should_use_exact_index(self, cached: CachedScope) -> bool:
        if self._settings.vector_search == "chroma":
            return False
        fits_in_cache = cached.nbytes_with_vectors <= self._settings.cache_bytes
        prefers_exact_index = cached.is_warm or self._settings.vector_search == "exact"
        return self._chunk_index is None or (prefers_exact_index and fits_in_cache)


def _find_nearest_rows(
    index: ScopeIndex, vector_index: VectorIndex, query_vector: Vector, limit: int, chunk_mask: Array | None
) -> Array:
    """Return the rows of the nearest `limit` chunks, and the user's rows in the nearest chunks that have any.

    Without the separate quota, the chunks of long replies displace the user's own statements.
    """
    chunk_ids = index.group_ids["chunk"].values
    user_rows = np.flatnonzero(index.role_ids.values == ROLES.index("user"))
    scanned_count = (
        min(_USER_CHUNK_COUNT * len(index) // len(user_rows), _MAX_SCANNED_CHUNKS) if len(user_rows) else 0
    )
    chunk_rows = vector_index.find_nearest_chunks(
        _center_query_vector(query_vector, vector_index, len(index)), max(limit, scanned_count), chunk_mask
    )
    user_chunk_ids = chunk_ids[user_rows]
    has_user_row, is_nearest, is_nearest_with_user_row = np.zeros((3, len(index)), bool)
    has_user_row[user_chunk_ids] = True
    is_nearest[chunk_rows[:limit]] = True
    is_nearest_with_user_row[chunk_rows[has_user_row[chunk_rows]][:_USER_CHUNK_COUNT]] = True
    return np.concatenate(
        [np.flatnonzero(is_nearest[chunk_ids]), user_rows[is_nearest_with_user_row[user_chunk_ids]]]
    )


def _center_query_vector(query_vector: Vector, vector_index: VectorIndex, row_count: int) -> Vector:
    """Subtract most of the scope's centroid, because long and generic chunks are near every query.

    The centroid is that of a sample of rows, which is the same for every `vector_index`. The stride changes only
    when `row_count` doubles, so the sample stays cached. It is odd, so the sample includes both speakers.
    """
    stride = 1 << (row_count // _CENTROID_SAMPLE_SIZE).bit_length() | 1
    sample = vector_index.get_vectors(np.arange(0, row_count, stride))
    centroid = sample.sum(axis=0) / max(int(np.count_nonzero(sample.any(axis=1))), 1)
    return l2_normalize(query_vector - _CENTROID_WEIGHT * centroid)


def _compute_query_vectors(
    embedder: Embedder, query: ParsedQuery, vector_cache: dict[str, Vector]
) -> tuple[Vector, Vector | None]:
    """Return `QueryEmbedding.vector` and `QueryEmbedding.intent_vector`."""
    weight = query.context_weight
    texts = dict.fromkeys([query.question_text, query.context_text] if weight else [query.question_text])
    if missing_texts := [text for text in texts if text not in vector_cache]:
        vector_cache.update(zip(missing_texts, embedder.embed_queries(missing_texts), strict=True))
    vector = question_vector = vector_cache[query.question_text]
    if weight:
        vector = l2_normalize((1 - weight) * question_vector + weight * vector_cache[query.context_text])
    is_default = embedder.name == DEFAULT_EMBEDDER and not embedder.spec.query_prefix
    return vector, question_vector if is_default else None
