"""Ranking of a profile's statements for a query."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from memory_engine.extraction.classifier import Matrix
from memory_engine.extraction.profile.index import ProfileIndex
from memory_engine.extraction.profile.statement import Statement, extract_statement_terms
from memory_engine.extraction.profile.view import ProfileView

_MAX_CANDIDATES = 80
_MAX_QUERY_CHARS = 2000
_MIN_COSINE_DEVIATION = 1e-3
_PRIOR_WEIGHT = 1.5
_TERM_WEIGHT = 0.5
_MAX_TERM_OVERLAP = 3
_HISTORY_TERM_WEIGHT = 0.3


@dataclass(frozen=True)
class RankedProfile:
    """The candidates for the profile section of one prompt.

    Attributes:
        ranked: The most relevant statements, best first. It may include those of `view.core`.
        is_overview: Whether the query asks for everything that is known about the user.
        is_primary: Whether the query asks for advice or an overview, which the profile serves better than recall.
        degraded: The components that were unavailable.
    """

    view: ProfileView = field(default_factory=lambda: ProfileView((), ()))
    ranked: Sequence[Statement] = ()
    is_overview: bool = False
    is_primary: bool = False
    degraded: tuple[str, ...] = ()


def rank_for_overview(view: ProfileView) -> RankedProfile:
    """Rank for a query that asks for everything that is known about the user."""
    return RankedProfile(view, view.by_importance[:_MAX_CANDIDATES], is_overview=True)


def rank_statements(
    index: ProfileIndex, view: ProfileView, query: str, vector: Matrix | None, history: str
) -> RankedProfile:
    """Rank by standardized cosine to `vector`, terms shared with `query` and `history`, and log probability."""
    overlap = index.compute_term_overlap(extract_statement_terms(query[:_MAX_QUERY_CHARS]))
    overlap += _HISTORY_TERM_WEIGHT * index.compute_term_overlap(
        extract_statement_terms(history[-_MAX_QUERY_CHARS:])
    )
    scores = _PRIOR_WEIGHT * view.log_priors + _TERM_WEIGHT * np.minimum(
        overlap[view.rows], _MAX_TERM_OVERLAP
    )
    if vector is not None:
        cosines = index.compute_cosines(vector)[view.rows]
        scores += (cosines - cosines.mean()) / max(float(cosines.std()), _MIN_COSINE_DEVIATION)
    cutoff_index = max(0, len(scores) - _MAX_CANDIDATES)
    best = np.flatnonzero(scores >= np.partition(scores, cutoff_index)[cutoff_index])
    best = best[np.argsort(scores[best], kind="stable")[::-1][:_MAX_CANDIDATES]]
    return RankedProfile(view, [view.statements[row] for row in best])
