"""Matching of passages against the time periods in a query."""

from collections.abc import Sequence
from datetime import UTC
from typing import NamedTuple

import numpy as np

from memory_engine.index.growable_array import Array
from memory_engine.index.scope_index import MISSING, ScopeIndex
from memory_engine.retrieval.query_parser import ParsedQuery
from memory_engine.text.dates import Period

_DECAY_SECONDS = 4 * 86400.0  # Users report events some days later, and misremember dates.


class TemporalScores(NamedTuple):
    """Two scores for each passage in the scope.

    Attributes:
        timestamp: 1 if the passage's timestamp is inside a query period, decaying to 0 outside.
        mention: The overlap, from 0 to 1, of a date in the text (such as "yesterday") with a query period.
            -1 if the text mentions only other dates.
    """

    timestamp: Array
    mention: Array


def compute_temporal_scores(index: ScopeIndex, query: ParsedQuery) -> TemporalScores:
    """Score every passage against `query.periods`."""
    return TemporalScores(_score_timestamps(index, query.periods), _score_date_mentions(index, query))


def has_subject_term(index: ScopeIndex, query: ParsedQuery, rows: Array) -> bool:
    """Return whether a passage in `rows` contains one of `query.subject_terms`, other than a single character."""
    terms = (term for term in query.subject_terms or () if len(term) > 1)
    return any(np.isin(index.keyword_index.find_rows(term), rows).any() for term in terms)


def select_rows_in_time_range(
    index: ScopeIndex, query: ParsedQuery, row_mask: Array | None, current_session: str | None
) -> Array:
    """Return the rows that answer a time-only query, in chronological order.

    A query without a period selects the latest session, other than `current_session` if there is one.
    """
    timestamps, source_rows = index.timestamps.values, index.group_ids["source"].values
    is_allowed = np.ones(len(index), bool) if row_mask is None else row_mask
    if query.periods:
        spans = [(period.start.timestamp(), period.end.timestamp()) for period in query.periods]
        period_masks = [(timestamps >= start) & (timestamps < end) for start, end in spans]
        is_selected = is_allowed & np.logical_or.reduce(period_masks)
        if not is_selected.any():
            is_selected = is_allowed & (_score_date_mentions(index, query) == 1)
    else:
        is_past = is_allowed & (timestamps <= query.now.timestamp())
        current_source_row = index.first_row_by_source_name.get(current_session or "", MISSING)
        in_other_session = is_past & (source_rows != current_source_row)
        rows = np.flatnonzero(in_other_session if in_other_session.any() else is_past)
        if not len(rows):
            return rows
        latest_row = rows[np.lexsort((rows, timestamps[rows]))[-1]]
        is_selected = is_past & (source_rows == source_rows[latest_row])
    rows = np.flatnonzero(is_selected)
    sorted_rows: Array = rows[np.argsort(timestamps[rows], kind="stable")]
    return sorted_rows


def _score_timestamps(index: ScopeIndex, periods: Sequence[Period]) -> Array:
    timestamps, scores = index.timestamps.values, np.zeros(len(index))
    for period in periods:
        start, end = period.start.timestamp(), period.end.timestamp()
        decay_seconds = _DECAY_SECONDS + (end - start) / 10
        distance = np.maximum(2 * (start - timestamps), timestamps - end)
        scores = np.maximum(
            scores, np.where(distance < 0, 1, 0.7 * np.exp(-np.abs(distance) / decay_seconds))
        )
    return np.where(scores > 0.02, scores, 0)


def _score_date_mentions(index: ScopeIndex, query: ParsedQuery) -> Array:
    rows, starts, ends = index.get_date_mentions(query.now.tzinfo or UTC).T
    scores = np.zeros(len(index))
    scores[rows.astype(np.intp)] = -1
    for period in query.periods:
        overlap = np.minimum(ends, period.end.timestamp()) - np.maximum(starts, period.start.timestamp())
        overlap_score = np.sqrt(np.maximum(overlap, 0) / np.maximum(ends - starts, 1))
        np.maximum.at(scores, rows.astype(np.intp), np.where(overlap_score > 0, overlap_score, -1))
    return scores
