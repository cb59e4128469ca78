"""The search of one scope: runs the stages in order, and owns the locking."""

import logging
from datetime import tzinfo
from itertools import islice

from memory_engine.core.errors import ModelError
from memory_engine.core.results import Hits
from memory_engine.core.settings import Settings
from memory_engine.index.chroma import ChunkIndex
from memory_engine.index.scope_cache import CachedScope, ScopeCache
from memory_engine.models.registry import ModelRegistry
from memory_engine.retrieval.candidates import select_candidates
from memory_engine.retrieval.features import extract_features
from memory_engine.retrieval.filters import Filters
from memory_engine.retrieval.hits import ScoredRows, build_hits
from memory_engine.retrieval.identifiers import is_identifier_lookup
from memory_engine.retrieval.intents import classify_query
from memory_engine.retrieval.query import Query
from memory_engine.retrieval.query_parser import parse_query
from memory_engine.retrieval.ranker import apply_relevance_penalty, compute_logits, rerank_candidates
from memory_engine.retrieval.scoring import Retrieval, pad_row_mask, score_candidates, score_recap
from memory_engine.retrieval.threshold import (
    VectorSource,
    apply_threshold,
)
from memory_engine.retrieval.vector_search import VectorSearcher
from memory_engine.storage.database import Database
from memory_engine.storage.scopes import Scope

logger = logging.getLogger(__name__)

_MAX_PENDING_ROWS_SCANNED = 4096


class Retriever:
    """Searches scopes. Thread-safe: each scope has a lock, which is released while a model runs."""

    def __init__(
        self, database: Database, chroma: ChunkIndex | None, models: ModelRegistry, settings: Settings
    ) -> None:
        self.cache = ScopeCache(settings.cache_bytes, settings.cache_idle)
        self._database = database
        self._models = models
        self._vector_searcher = VectorSearcher(database, chroma, models, settings)
        self._disabled_signals = settings.without_signals

    def search(self, scope: Scope, query: Query, filters: Filters) -> Hits:
        """Return the hits in `scope` that match `filters` and reach `query.threshold`, best first."""
        with self.cache.use_scope(scope.id) as cached:
            if (retrieval := self.retrieve_candidates(cached, scope, query, filters)) is None:
                return Hits()
            scored, degraded = self._score_candidates(cached, retrieval)
            hits = Hits(degraded=[*retrieval.degraded, *degraded], route=retrieval.route)
            with cached.lock:
                index = retrieval.index
                row_mask = pad_row_mask(retrieval.row_mask, index)
                scored = score_recap(retrieval, row_mask, filters.current_session) or scored
                if scored:
                    ranked_hits = build_hits(index, scored, query.unit, row_mask)
                    accepted_hits, hits.below_threshold = apply_threshold(
                        ranked_hits, query.threshold, query.limit
                    )
                    hits.extend(accepted_hits)
            return hits

    def prefetch(self, scope: Scope, zone: tzinfo) -> None:
        """Load `scope` and the embedder, and resolve date mentions in `zone`, ahead of the first search."""
        with self.cache.use_scope(scope.id) as cached:
            with cached.lock:
                cached.refresh_to_revision(self._database, scope)
                cached.index.precompute_columns(zone)
            self._vector_searcher.prefetch(cached)

    def retrieve_candidates(
        self, cached: CachedScope, scope: Scope, query: Query, filters: Filters
    ) -> Retrieval | None:
        """Run the parser, candidate and feature stages. Return None if the query or the filtered scope is empty."""
        with cached.lock:
            cached.refresh_to_revision(self._database, scope)
            index = cached.index
            row_mask = filters.build_row_mask(index)
            if not len(index) or not query.text.strip() or (row_mask is not None and not row_mask.any()):
                return None
            parsed_query = parse_query(query, index, self._disabled_signals)
            needs_vector = "keywords" in self._disabled_signals or not is_identifier_lookup(
                index, parsed_query
            )
            scanned_rows = islice(index.pending_rows, _MAX_PENDING_ROWS_SCANNED)
            pending_rows = [row for row in scanned_rows if row_mask is None or row_mask[row]]
        if parsed_query.subject_terms == frozenset():
            return Retrieval(index, parsed_query, {}, row_mask, None, {})
        embedding, degraded = (
            self._vector_searcher.embed_query(cached, index, parsed_query, pending_rows, query.vector_cache)
            if needs_vector
            else (None, ())
        )
        intents = classify_query(parsed_query.question_text, embedding.intent_vector if embedding else None)
        with cached.lock:
            if cached.index is index:
                row_mask = pad_row_mask(row_mask, index)
                vector_matches = None
                if embedding:
                    vector_matches = self._vector_searcher.find_nearest_chunks(
                        cached, embedding, query.limit, filters, row_mask
                    )
                candidates = select_candidates(
                    index,
                    parsed_query,
                    vector_matches,
                    row_mask=row_mask,
                    limit=query.limit,
                    disabled_signals=self._disabled_signals,
                )
                features = (
                    extract_features(index, parsed_query, intents, candidates, self._disabled_signals)
                    if candidates
                    else {}
                )
                route = vector_matches.route if vector_matches else "keywords"
                source: VectorSource = "none"
                if embedding and "has_vectors" in features:
                    source = "other" if embedding.intent_vector is None else "default"
                return Retrieval(
                    index, parsed_query, intents, row_mask, candidates, features, route, degraded, source
                )
        # An edit or a deletion replaced the index while the model ran.
        return self.retrieve_candidates(cached, scope, query, filters)

    def _score_candidates(
        self, cached: CachedScope, retrieval: Retrieval
    ) -> tuple[ScoredRows | None, tuple[str, ...]]:
        """Run the ranker, boost and scoring stages. Return the scores and the values for `Hits.degraded`."""
        if (candidates := retrieval.candidates) is None:
            return None, ()
        logits = apply_relevance_penalty(compute_logits(retrieval.features), retrieval.features)
        reranking = None
        degraded: tuple[str, ...] = ()
        try:
            if (cross_encoder := self._models.get_cross_encoder()) is not None:
                reranking = rerank_candidates(
                    retrieval.index, retrieval.query, candidates.rows, logits, cross_encoder.compute_logits
                )
        except ModelError as error:
            logger.debug("Searching without the cross-encoder: %s", error)
            degraded = ("reranker",)
        with cached.lock:
            use_updates = "updates" not in self._disabled_signals
            return score_candidates(retrieval, logits, reranking, use_updates=use_updates), degraded
