"""Stage 5: rule-based adjustments of the logits, for exact identifiers, updates and corrections."""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from memory_engine.index.growable_array import Array, top_k_indices
from memory_engine.index.scope_index import MISSING, ScopeIndex
from memory_engine.retrieval.candidates import Candidates
from memory_engine.retrieval.features import Features, get_term_weights
from memory_engine.retrieval.identifiers import find_identifier_rows
from memory_engine.retrieval.intents import classify_turns
from memory_engine.retrieval.query_parser import ParsedQuery

_EXACT_MATCH_BONUS = 6.0
_RECENCY_BONUS = 1.0
_UPDATE_BONUS = 0.01
_DISTANT_CORRECTION_PENALTY = 2.0
_UNCERTAIN_UPDATE_PENALTY = 4.0  # low enough to enter a prompt, without displacing the top hits
_ORIGINAL_TOP_K = 2  # The number of top candidates whose updates are looked up.
_ORIGINAL_LOGIT_MARGIN = 1.5
_MAX_UPDATES = 2
_UPDATE_THRESHOLD = 0.5
_SUPERSEDE_THRESHOLD = 0.65
_SATURATING_SIMILARITY_MARGIN = 0.7
_DEFAULT_MODEL_SIMILARITY_MARGIN = 0.3  # Its cosines vary less between the messages of one user.
_CORRECTED_TOP_K = 3
_CORRECTED_LOGIT_MARGIN = 3.0
_MIN_CORRECTION_PROBABILITY = 0.1
_MIN_DISTANT_CORRECTION_PROBABILITY = 0.8
_MAX_CORRECTION_DISTANCE = 6  # in user turns
_MAX_ROWS_TO_NEXT_TURN = 64


class Boost(NamedTuple):
    """New logits, and a mask of the candidates that the rule matched."""

    logits: Array
    mask: Array


def boost_exact_id_matches(
    index: ScopeIndex, query: ParsedQuery, candidates: Candidates, logits: Array
) -> Boost:
    """Rank candidates that contain an identifier of `query` above those that contain a similar one."""
    logits, is_match = logits.copy(), np.zeros(len(logits), bool)
    for rows in find_identifier_rows(index, query):
        has_identifier = np.isin(candidates.rows, rows)
        logits += _EXACT_MATCH_BONUS * has_identifier
        is_match |= has_identifier
    return Boost(logits, is_match)


def boost_superseding_passages(
    index: ScopeIndex, query: ParsedQuery, candidates: Candidates, features: Features, logits: Array
) -> Boost:
    """Raise the later passages that update a top candidate, and the latest mentions of an identifier.

    An update ranks just above the original if their relatedness reaches `_SUPERSEDE_THRESHOLD` and the query
    is not about the past. Otherwise it ranks at most `_UNCERTAIN_UPDATE_PENALTY` below the original.
    """
    rows, is_update = candidates.rows, np.zeros(len(logits), bool)
    # A query with a date asks for the state at that date.
    if query.periods:
        return Boost(logits, is_update)
    logits = logits.copy()
    timestamps, speaker_ids = index.timestamps.values[rows], index.speaker_ids.values[rows]
    entry_rows, has_update_cue = (
        index.group_ids["entry"].values[rows],
        np.asarray(features["has_update_cue"], bool),
    )
    if query.cues.asks_latest:
        logits += _RECENCY_BONUS * (timestamps - timestamps.min()) / max(np.ptp(timestamps), 1)
    min_logit = logits.max() - _ORIGINAL_LOGIT_MARGIN
    originals = [
        position for position in top_k_indices(logits, _ORIGINAL_TOP_K) if logits[position] >= min_logit
    ]
    for original in sorted(originals, key=lambda position: logits[position]):
        is_later = (timestamps > timestamps[original]) | (
            (timestamps == timestamps[original]) & (entry_rows > rows[original])
        )
        later_positions = np.flatnonzero(has_update_cue & is_later & (speaker_ids == speaker_ids[original]))
        relatedness = _compute_relatedness(index, candidates, features, original, later_positions)
        updates = sorted(
            (timestamps[later_positions[i]], later_positions[i], relatedness[i])
            for i in top_k_indices(relatedness, _MAX_UPDATES)
            if relatedness[i] >= _UPDATE_THRESHOLD
        )
        for order, (_, position, score) in enumerate(updates, 1):
            supersedes = score >= _SUPERSEDE_THRESHOLD and not query.cues.asks_about_past
            offset = order * _UPDATE_BONUS if supersedes else -_UNCERTAIN_UPDATE_PENALTY
            logits[position] = max(logits[position], logits[original] + offset)
            is_update[position] = True
    for position in candidates.position_by_row[candidates.latest_mention_rows]:
        logits[position], is_update[position] = logits.max() + _UPDATE_BONUS, True
    return Boost(logits, is_update)


def find_corrections(
    index: ScopeIndex, candidates: Candidates, logits: Array, row_mask: Array | None
) -> dict[int, float]:
    """Return a logit for each row that corrects or cancels a top candidate in one of the user's next turns.

    A correction such as "make that the 21st" shares nothing with the query, so it may not be a candidate. In
    the next turn, the likelier it is, the closer it ranks below the candidate. A later turn may refer to
    something else, so it needs a high probability, and counts only for the best candidate.
    """
    best_position = logits.argmax()
    later_turns = [
        (row, distance, logits.item(position))
        for position in top_k_indices(logits, _CORRECTED_TOP_K).tolist()
        if logits[position] >= logits[best_position] - _CORRECTED_LOGIT_MARGIN
        for distance, row in enumerate(
            islice(
                _iter_next_user_turns(index, candidates.rows.item(position)),
                _MAX_CORRECTION_DISTANCE if position == best_position else 1,
            )
        )
        if row_mask is None or row_mask[row]
    ]
    rows = [row for row, _, _ in later_turns]
    predictions = classify_turns(
        [index.passages[row].text for row in rows], list(map(candidates.get_classifier_vector, rows))
    )
    logit_by_row: dict[int, float] = {}
    for (row, distance, original_logit), probabilities in zip(later_turns, predictions, strict=True):
        probability = probabilities["revises"]
        if probability >= (_MIN_DISTANT_CORRECTION_PROBABILITY if distance else _MIN_CORRECTION_PROBABILITY):
            penalty = (
                _DISTANT_CORRECTION_PENALTY if distance else _UNCERTAIN_UPDATE_PENALTY * (1 - probability)
            )
            logit = original_logit - penalty - _UPDATE_BONUS
            logit_by_row[row] = max(logit, logit_by_row.get(row, logit))
    return logit_by_row


def _iter_next_user_turns(index: ScopeIndex, row: int) -> Iterator[int]:
    """Yield the first row of each later user message of the session, by the speaker of `row` if that is a user."""
    original = index.passages[row]
    for _ in range(_MAX_ROWS_TO_NEXT_TURN):
        if (row := index.next_rows.values.item(row)) == MISSING:
            break
        passage = index.passages[row]
        is_same_speaker = original.effective_role != "user" or passage.speaker == original.speaker
        if passage.position == 0 and passage.effective_role == "user" and is_same_speaker:
            yield row


def _compute_relatedness(
    index: ScopeIndex, candidates: Candidates, features: Features, original: int, positions: Array
) -> Array:
    """Return the geometric mean of each position's similarity to the query and to the candidate `original`."""
    query_similarity = np.asarray(features["bm25_share"])[positions]
    original_similarity = np.zeros(len(positions))
    if len(positions) and (embeddings := candidates.embeddings) and "similarity" in features:
        # Relative to the median candidate, because all messages of one speaker are somewhat similar.
        cosines = embeddings.passage_vectors @ embeddings.passage_vectors[original]
        cosine_range = embeddings.calibration.related - embeddings.calibration.unrelated
        margin = (
            _DEFAULT_MODEL_SIMILARITY_MARGIN if embeddings.is_default_model else _SATURATING_SIMILARITY_MARGIN
        )
        original_similarity = (cosines[positions] - np.median(cosines)) / cosine_range / margin
        z = np.asarray(features["similarity_z"])
        query_similarity = np.maximum(query_similarity, z[positions] / max(z[original], 1))
    if (query_similarity >= _UPDATE_THRESHOLD**2).any():
        weights = _compute_idf_weights(index, candidates.rows.item(original))
        shared_weights = [
            sum(weights[term] for term in weights.keys() & get_term_weights(index.passages[row].text).keys())
            for row in candidates.rows[positions].tolist()
        ]
        term_overlap = 2 * np.array(shared_weights) / max(sum(weights.values()), 1e-6)
        original_similarity = np.maximum(original_similarity, term_overlap)
    relatedness: Array = np.sqrt(np.clip(original_similarity, 0, 1) * np.clip(query_similarity, 0, 1))
    return relatedness


def _compute_idf_weights(index: ScopeIndex, row: int) -> dict[str, float]:
    term_weights = get_term_weights(index.passages[row].text)
    return {term: weight * index.keyword_index.compute_idf(term) for term, weight in term_weights.items()}
