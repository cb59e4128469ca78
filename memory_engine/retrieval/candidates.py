"""Stage 2: select the passages to rank, by keyword, vector, date and speaker, with their neighbors."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from memory_engine.core.tags import NOTES_TAG
from memory_engine.index.growable_array import Array, top_k_indices
from memory_engine.index.keyword_index import KeywordMatches
from memory_engine.index.scope_index import MISSING, ROLES, ScopeIndex
from memory_engine.models.embedder import SimilarityCalibration
from memory_engine.retrieval.identifiers import find_latest_mentions
from memory_engine.retrieval.query_parser import ParsedQuery
from memory_engine.retrieval.temporal import TemporalScores, compute_temporal_scores
from memory_engine.retrieval.vector_search import VectorMatches
from memory_engine.storage.passages import Vector

_KEYWORD_TOP_K = 48
_USER_KEYWORD_TOP_K = 32
_HISTORY_TOP_K = 12
_DATE_TOP_K = 48
_SPEAKER_TOP_K = 24
_NEIGHBOR_EXPANSION_TOP_K = 32


@dataclass(frozen=True)
class CandidateEmbeddings:
    """The query vector, and one passage vector for each item of `Candidates.rows_with_neighbors`."""

    query_vector: Vector
    passage_vectors: Array
    calibration: SimilarityCalibration
    is_default_model: bool


@dataclass(frozen=True)
class Candidates:
    """The passages to rank, and the first-stage scores that selected them.

    Attributes:
        rows: The candidates. Features and logits have one value per item.
        rows_with_neighbors: `rows`, followed by the neighbors that are only inputs to features.
        position_by_row: For each row of the scope and for `MISSING`, its index in `rows_with_neighbors`,
            or `len(rows_with_neighbors)` if it is absent.
        latest_mention_rows: The candidates that last mention an identifier of the query.
    """

    rows: Array
    rows_with_neighbors: Array
    position_by_row: Array
    latest_mention_rows: list[int]
    keyword_matches: KeywordMatches
    history_matches: KeywordMatches | None
    temporal_scores: TemporalScores | None
    embeddings: CandidateEmbeddings | None

    def get_classifier_vector(self, row: int) -> Vector | None:
        """Return the vector of `row` if it is loaded and comes from the default embedder."""
        if not (self.embeddings and self.embeddings.is_default_model) or row >= len(self.position_by_row) - 1:
            return None
        vector = self.embeddings.passage_vectors[self.position_by_row.item(row) :][:1]
        return vector[0] if vector.any() else None


def select_candidates(
    index: ScopeIndex,
    query: ParsedQuery,
    vector_matches: VectorMatches | None,
    *,
    row_mask: Array | None,
    limit: int,
    disabled_signals: Collection[str],
) -> Candidates | None:
    """Return the union of the first-stage results within `row_mask`, or None if it is empty."""

    def select_top_rows(scores: Array, k: int) -> Array:
        rows = np.flatnonzero(scores > 0 if row_mask is None else (scores > 0) & row_mask)
        top_rows: Array = rows[top_k_indices(scores[rows], k)]
        return top_rows

    keyword_matches = index.keyword_index.search({} if "keywords" in disabled_signals else query.term_weights)
    history_weights = query.history_term_weights
    history_matches = index.keyword_index.search(history_weights) if history_weights else None
    temporal_scores = compute_temporal_scores(index, query) if query.periods else None
    mention_rows = [] if "updates" in disabled_signals else find_latest_mentions(index, query, row_mask)
    bm25 = keyword_matches.scores

    is_selected = np.zeros(len(index) + 1, bool)  # The last item absorbs writes to `MISSING`.
    if vector_matches:
        is_selected[vector_matches.rows] = True
        is_selected[list(vector_matches.embedding.pending_vector_by_row)] = True
    is_selected[mention_rows] = True
    keyword_rows = select_top_rows(bm25, max(_KEYWORD_TOP_K, 2 * limit))
    is_selected[keyword_rows] = True
    # User passages get a separate quota, because assistant passages usually outnumber them.
    is_user = index.role_ids.values == ROLES.index("user")
    is_selected[select_top_rows(bm25 * is_user, _USER_KEYWORD_TOP_K)] = True
    if history_matches and index.is_document_scope:
        is_selected[select_top_rows(history_matches.scores, _HISTORY_TOP_K)] = True
    if temporal_scores:
        is_selected[select_top_rows(np.maximum(*temporal_scores) * (bm25 + 1), _DATE_TOP_K)] = True
    if query.speaker_ids:
        is_named_speaker = np.isin(index.speaker_ids.values, query.speaker_ids)
        is_selected[select_top_rows(is_named_speaker * (bm25 + 1e-3), _SPEAKER_TOP_K)] = True
    expanded_rows = keyword_rows[top_k_indices(bm25[keyword_rows], _NEIGHBOR_EXPANSION_TOP_K)]
    is_selected[get_neighbor_rows(index, expanded_rows)] = True
    if row_mask is not None:
        is_selected[:-1] &= row_mask
    if not len(rows := np.flatnonzero(is_selected[:-1])):
        return None

    is_selected[get_neighbor_rows(index, rows)] = True
    is_selected[rows] = False
    rows_with_neighbors = np.concatenate([rows, np.flatnonzero(is_selected[:-1])])
    position_by_row = np.full(len(index) + 1, len(rows_with_neighbors))
    position_by_row[rows_with_neighbors] = np.arange(len(rows_with_neighbors))
    return Candidates(
        rows=rows,
        rows_with_neighbors=rows_with_neighbors,
        position_by_row=position_by_row,
        latest_mention_rows=mention_rows,
        keyword_matches=keyword_matches,
        history_matches=history_matches,
        temporal_scores=temporal_scores,
        embeddings=_load_embeddings(vector_matches, rows_with_neighbors, position_by_row)
        if vector_matches
        else None,
    )


def get_neighbor_rows(index: ScopeIndex, rows: Array) -> Array:
    """Return a `(4, len(rows))` array of the rows at offsets -1, +1, -2 and +2 in the source, or `MISSING`."""
    previous_rows, next_rows = index.previous_rows.values[rows], index.next_rows.values[rows]
    second_previous = np.where(previous_rows == MISSING, MISSING, index.previous_rows.values[previous_rows])
    second_next = np.where(next_rows == MISSING, MISSING, index.next_rows.values[next_rows])
    neighbor_rows = np.array([previous_rows, next_rows, second_previous, second_next])
    if note_ids := [
        source.id for source in index.sources.values() if source.tags and NOTES_TAG in source.tags
    ]:
        entries = index.group_ids["entry"].values  # a note's only neighbors are its own passages
        neighbor_rows[index.build_source_mask(note_ids)[rows] & (entries[neighbor_rows] != entries[rows])] = (
            MISSING
        )
    return neighbor_rows


def _load_embeddings(matches: VectorMatches, rows: Array, position_by_row: Array) -> CandidateEmbeddings:
    embedding = matches.embedding
    if matches.vector_index:
        vectors = matches.vector_index.get_vectors(rows)
    else:
        vectors = np.zeros((len(rows), len(embedding.vector)), np.float32)
    for row, vector in embedding.pending_vector_by_row.items():
        vectors[position_by_row[row]] = vector
    return CandidateEmbeddings(
        embedding.vector, vectors, embedding.calibration, embedding.intent_vector is not None
    )
