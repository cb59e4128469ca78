"""Lowers the logits of passages that add no information: unanswered exchanges and repetitions."""

from functools import cache

import numpy as np

from memory_engine.index.growable_array import Array, top_k_indices
from memory_engine.index.scope_index import MISSING, ROLES, ScopeIndex
from memory_engine.retrieval.boosts import Boost
from memory_engine.retrieval.candidates import Candidates
from memory_engine.retrieval.features import Features, get_term_weights
from memory_engine.retrieval.intents import classify_turns
from memory_engine.retrieval.query_parser import ParsedQuery

_TOP_K = 48
_LOGIT_MARGIN = 5.0  # Lower candidates do not reach the default threshold.
_DENIAL_PENALTY = 10.0
_MIN_DENIAL_PROBABILITY = 0.4
_MAX_DENIAL_CHARS = 200
_MAX_NEW_TERM_WEIGHT = 2.0
_MIN_CHECKED_CANDIDATES = 12
_REPEAT_PENALTY = 3.0
_SAME_SECTION_PENALTY = 1.5
_MIN_REPEAT_SIMILARITY = 1.15


def find_unanswered_exchanges(
    index: ScopeIndex, query: ParsedQuery, candidates: Candidates, features: Features, logits: Array
) -> Array:
    """Return a mask of the replies such as "I don't have that", and of the earlier askings of `query` before them.

    A question with content of its own, such as "Is my flight BA117 late?", is not in the mask.
    """
    rows, role_ids = candidates.rows, index.role_ids.values
    is_unanswered = np.zeros(len(rows), bool)

    @cache
    def is_denial(row: int) -> bool:
        text = index.passages[row].text
        return (
            len(text) <= _MAX_DENIAL_CHARS
            and len(index.get_group_rows("entry", row)) == 1
            and classify_turns([text], [candidates.get_classifier_vector(row)])[0]["denial"]
            >= _MIN_DENIAL_PROBABILITY
        )

    def repeats_query(row: int) -> bool:
        term_weights = get_term_weights(index.passages[row].text)
        new_terms = term_weights.keys() - query.term_weights.keys()
        has_number = any(not term.isalpha() for term in new_terms)
        return not has_number and sum(term_weights[term] for term in new_terms) <= _MAX_NEW_TERM_WEIGHT

    is_question = (role_ids[rows] == ROLES.index("user")) & (np.asarray(features["is_question"]) > 0)
    reply_rows = np.where(is_question, index.next_rows.values[rows], rows)
    is_reply = (reply_rows != MISSING) & (role_ids[reply_rows] == ROLES.index("assistant"))
    # Classification is slow, so it stops when enough other candidates have been found.
    remaining_count = _MIN_CHECKED_CANDIDATES
    for position in np.argsort(-logits).tolist() if is_reply.any() else ():
        if is_reply[position] and is_denial(reply_rows.item(position)):
            is_unanswered[position] = not is_question[position] or repeats_query(rows.item(position))
        elif not (remaining_count := remaining_count - 1):
            break
    # The reply to a masked question may rank too low to have been reached.
    is_unanswered |= np.isin(rows, reply_rows[is_unanswered])
    return is_unanswered & ~is_unanswered.all()


def demote_unanswered_exchanges(logits: Array, is_unanswered: Array, *, has_answer: bool) -> Array:
    """Lower the candidates in `is_unanswered` below the threshold, except the best one if not `has_answer`."""
    best_other_logit = logits[~is_unanswered].max()
    demoted: Array = np.where(is_unanswered, np.minimum(logits, best_other_logit) - _DENIAL_PENALTY, logits)
    if not has_answer and is_unanswered[logits.argmax()]:
        demoted[logits.argmax()] = logits.max()
    return demoted


def demote_repeats(
    index: ScopeIndex, query: ParsedQuery, candidates: Candidates, features: Features, logits: Array
) -> Boost:
    """Lower each passage that a later one by the same speaker repeats with the same content terms.

    Repeats are kept for a query about dates or counts, where each occurrence matters.
    """
    is_repeat = np.zeros(len(logits), bool)
    if query.periods or query.cues.asks_time or query.cues.asks_number:
        return Boost(logits, is_repeat)
    positions = top_k_indices(logits, _TOP_K)
    positions = positions[logits[positions] >= logits.max() - _LOGIT_MARGIN]
    rows, coverage = candidates.rows[positions], np.asarray(features["coverage"])[positions]
    # Only similar pairs are tokenized, because that is slow.
    is_similar = (coverage[:, None] == coverage) & (rows[:, None] != rows)
    if embeddings := candidates.embeddings:
        vectors = embeddings.passage_vectors[positions]
        is_similar &= embeddings.calibration(vectors @ vectors.T) >= _MIN_REPEAT_SIMILARITY
    logits = logits.copy()
    latest_position_by_key: dict[object, int] = {}
    for similar in reversed(np.lexsort((rows, index.timestamps.values[rows])).tolist()):
        if not is_similar[similar].any():
            continue
        position, passage = positions.item(similar), index.passages[rows.item(similar)]
        key = (passage.effective_role, passage.speaker, frozenset(get_term_weights(passage.text)))
        if (latest := latest_position_by_key.setdefault(key, position)) != position:
            logits[latest] = max(logits[latest], logits[position])
            logits[position] -= _REPEAT_PENALTY
            is_repeat[position] = True
    return Boost(logits, is_repeat)


def diversify_sections(index: ScopeIndex, rows: Array, logits: Array) -> Array:
    """Lower every chunk of a document section but its best one, so that the top hits cover more sections."""
    logits, chunk_rows = logits.copy(), index.group_ids["chunk"].values
    best_chunk_by_section: dict[object, int] = {}
    for position in np.argsort(-logits, kind="stable")[:_TOP_K].tolist():
        row = rows.item(position)
        passage, chunk_row = index.passages[row], chunk_rows.item(row)
        if passage.block_location and (headings := passage.block_location["headings"]):
            section = (passage.source_id, *headings)
            if best_chunk_by_section.setdefault(section, chunk_row) != chunk_row:
                logits[position] -= _SAME_SECTION_PENALTY
    return logits
