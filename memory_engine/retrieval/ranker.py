"""Stage 4: compute a logit for each candidate, with the ranking MLP and an optional cross-encoder."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from memory_engine.index.growable_array import Array, top_k_indices
from memory_engine.index.scope_index import ScopeIndex
from memory_engine.retrieval.features import Features, get_feature
from memory_engine.retrieval.mlp import MLP, load_mlp
from memory_engine.retrieval.query_parser import ParsedQuery

_MAX_RELEVANCE_PENALTY = 4.0
_SUFFICIENT_RELEVANCE_RATIO = 0.6
_RERANK_TOP_K = 20
_RERANK_LOGIT_MARGIN = 5.0  # The cross-encoder cannot close a larger gap to the top logit.
_CROSS_ENCODER_WEIGHT = 0.3


class Reranking(NamedTuple):
    logits: Array
    cross_encoder_logits: Array


def get_scope_kind(features: Features) -> str:
    """Return "document" or "chat". Each kind has its own models."""
    return "document" if features.get("in_document") else "chat"


def compute_logits(features: Features, model: MLP | None = None) -> Array:
    """Return one logit per candidate. `model` defaults to the shipped ranker for this kind of scope."""
    model = model or load_mlp(f"{get_scope_kind(features)}_ranker")
    return model(build_feature_matrix(features, model.input_names))


def build_feature_matrix(features: Features, names: Sequence[str]) -> Array:
    """Return a `(candidates, len(names))` matrix. Raise `ValueError` for a name that is not registered."""
    matrix = np.empty((len(names), np.size(features["bm25"])), np.float32)
    for position, name in enumerate(names):
        matrix[position] = get_feature(features, name)
    return matrix.T


def apply_relevance_penalty(logits: Array, features: Features) -> Array:
    """Return `logits`, lowered for candidates whose `relevance` is far below the top candidate's.

    Logits are only relative, so in a small scope an irrelevant passage can otherwise rank close to the top.
    """
    relevance = np.asarray(features["relevance"])
    sufficient = max(_SUFFICIENT_RELEVANCE_RATIO * min(relevance.item(logits.argmax()), 1), 1e-3)
    penalized_logits: Array = logits - _MAX_RELEVANCE_PENALTY * np.maximum(1 - relevance / sufficient, 0)
    return penalized_logits.astype(logits.dtype)


def rerank_candidates(
    index: ScopeIndex,
    query: ParsedQuery,
    rows: Array,
    logits: Array,
    score_pairs: Callable[[str, list[str]], Array],
) -> Reranking | None:
    """Blend the cross-encoder `score_pairs` into the top logits. Return None if only one is near the top."""
    top_positions = top_k_indices(logits, _RERANK_TOP_K)
    top_positions = top_positions[logits[top_positions] >= logits.max() - _RERANK_LOGIT_MARGIN]
    if len(top_positions) < 2:
        return None
    texts = [
        f"{passage.speaker}: {passage.text}" if passage.speaker else index.get_searchable_text(passage)
        for passage in (index.passages[row] for row in rows[top_positions])
    ]
    pair_logits = score_pairs(query.context_text if query.is_follow_up else query.text, texts)
    # The other candidates get the minimum, so they stay below the reranked ones.
    cross_encoder_logits = np.full(len(logits), pair_logits.min())
    cross_encoder_logits[top_positions] = pair_logits
    # A weighted mean, because a sum would widen the gaps and make the threshold stricter.
    blended_logits = (logits + _CROSS_ENCODER_WEIGHT * cross_encoder_logits) / (1 + _CROSS_ENCODER_WEIGHT)
    return Reranking(blended_logits.astype(logits.dtype), cross_encoder_logits)
