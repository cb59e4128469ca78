"""Combines the ranker's logits, the rule-based adjustments and the answerability into scores."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from memory_engine.core.results import Route
from memory_engine.index.growable_array import Array
from memory_engine.index.scope_index import ScopeIndex
from memory_engine.retrieval.boosts import (
    boost_exact_id_matches,
    boost_superseding_passages,
    find_corrections,
)
from memory_engine.retrieval.candidates import Candidates
from memory_engine.retrieval.features import Features
from memory_engine.retrieval.hits import SIGNAL_NAMES, ScoredRows
from memory_engine.retrieval.intents import Probabilities
from memory_engine.retrieval.query_parser import ParsedQuery
from memory_engine.retrieval.ranker import Reranking
from memory_engine.retrieval.redundancy import (
    demote_repeats,
    demote_unanswered_exchanges,
    diversify_sections,
    find_unanswered_exchanges,
)
from memory_engine.retrieval.temporal import has_subject_term, select_rows_in_time_range
from memory_engine.retrieval.threshold import (
    EXACT_MATCH_SCORE,
    VectorSource,
    compute_scores,
    estimate_answerability,
)

_LIKELY_RECAP_PROBABILITY = 0.6
_CERTAIN_RECAP_PROBABILITY = 0.97
_UNANSWERED_EXCHANGE_SCORE = 0.3
_MIN_ENUMERATION_SCORE = 0.6  # Each item of a list matches the query only weakly.


@dataclass(frozen=True)
class Retrieval:
    """The output of the stages before the ranker. `candidates` is None for a time-only query or no match."""

    index: ScopeIndex
    query: ParsedQuery
    intents: Probabilities
    row_mask: Array | None
    candidates: Candidates | None
    features: Features
    route: Route = "keywords"
    degraded: tuple[str, ...] = ()
    vector_source: VectorSource = "none"


def score_candidates(
    retrieval: Retrieval, logits: Array, reranking: Reranking | None, *, use_updates: bool
) -> ScoredRows:
    """Return the scores of the candidates, and of the turns that correct them. Requires the scope's lock."""
    index, query, features, candidates = (
        retrieval.index,
        retrieval.query,
        retrieval.features,
        retrieval.candidates,
    )
    assert candidates is not None
    rows, signals, is_chat = candidates.rows, dict(features), not index.is_document_scope
    answerability = estimate_answerability(features, logits, retrieval.vector_source)
    if reranking:
        logits, signals["cross_encoder"] = reranking
    logits, has_identifier = boost_exact_id_matches(index, query, candidates, logits)
    if (
        is_chat
        and (is_unanswered := find_unanswered_exchanges(index, query, candidates, features, logits)).any()
    ):
        logits, answerability = _exclude_unanswered_exchanges(retrieval, logits, is_unanswered, answerability)
    if has_identifier.any():
        answerability = max(answerability, EXACT_MATCH_SCORE)
    corrections = {}
    if is_chat:
        answerability = max(answerability, _MIN_ENUMERATION_SCORE * retrieval.intents["enumeration"])
        logits, signals["is_repeat"] = demote_repeats(index, query, candidates, features, logits)
    else:
        logits = diversify_sections(index, rows, logits)
    if is_chat and use_updates:
        logits, signals["is_update"] = boost_superseding_passages(index, query, candidates, features, logits)
        corrections = find_corrections(index, candidates, logits, pad_row_mask(retrieval.row_mask, index))
    signals |= {"logit": logits, "answerable": answerability}
    if corrections:
        rows, signals = _merge_corrections(rows, signals, corrections)
    scores = compute_scores(np.asarray(signals["logit"]), answerability, retrieval.intents["enumeration"])
    return ScoredRows(rows, scores, signals)


def score_recap(retrieval: Retrieval, row_mask: Array | None, session: str | None) -> ScoredRows | None:
    """Return the passages in the query's time range, earliest first, or None if it asks about a subject."""
    index, query = retrieval.index, retrieval.query
    if query.subject_terms is None:
        return None
    probability = retrieval.intents["time_recap"] if query.subject_terms else 1.0
    if probability < _LIKELY_RECAP_PROBABILITY:
        return None
    rows = select_rows_in_time_range(index, query, row_mask, session)
    if probability < _CERTAIN_RECAP_PROBABILITY and (not len(rows) or has_subject_term(index, query, rows)):
        return None
    scores = np.linspace(EXACT_MATCH_SCORE, EXACT_MATCH_SCORE - 0.1, len(rows))
    return ScoredRows(rows, scores, {"in_stretch": 1.0})


def pad_row_mask(row_mask: Array | None, index: ScopeIndex) -> Array | None:
    """Return `row_mask` with False for each row that another thread has appended to `index` since."""
    if row_mask is None or len(row_mask) == len(index):
        return row_mask
    return np.pad(row_mask, (0, len(index) - len(row_mask)))


def _exclude_unanswered_exchanges(
    retrieval: Retrieval, logits: Array, is_unanswered: Array, answerability: float
) -> tuple[Array, float]:
    """Return the logits and the answerability without the candidates in `is_unanswered`.

    An earlier asking of the query matches it perfectly, so it would make any scope appear to have an answer.
    """
    other_features = {
        name: value if isinstance(value, float) else value[~is_unanswered]
        for name, value in retrieval.features.items()
    }
    remaining = estimate_answerability(other_features, logits[~is_unanswered], retrieval.vector_source)
    minimum = min(answerability, _UNANSWERED_EXCHANGE_SCORE)
    logits = demote_unanswered_exchanges(logits, is_unanswered, has_answer=remaining >= minimum)
    return logits, max(remaining, minimum)


def _merge_corrections(
    rows: Array, signals: Features, logit_by_row: Mapping[int, float]
) -> tuple[Array, dict[str, Array | float]]:
    """Return `rows` and `signals` with the logits in `logit_by_row`. A new row's other signals are 0."""
    new_rows = np.array(sorted(logit_by_row.keys() - rows.tolist()), np.intp)
    rows = np.concatenate([rows, new_rows])
    merged: dict[str, Any] = {
        name: value if isinstance(value, float) else np.concatenate([value, np.zeros(len(new_rows))])
        for name, value in signals.items()
        if name in SIGNAL_NAMES
    }
    merged["logit"][len(rows) - len(new_rows) :] = -np.inf
    for row, logit in logit_by_row.items():
        merged["logit"][rows == row] = np.maximum(merged["logit"][rows == row], logit)
    return rows, merged
