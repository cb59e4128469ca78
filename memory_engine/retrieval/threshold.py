"""Stage 6: convert logits to scores that are comparable between queries, and apply the threshold.

The best candidate's score is the search's answerability. It is near 0 for a query that is off topic or needs no
lookup, in between for one that is on topic with no clear answer, and near 1 for a clear match. It is not a
calibrated probability: training penalizes withheld evidence more than a near miss that passes. The other scores
decrease with the distance to the top logit:

    1 / score = 1 / answerability + exp(scale * (top logit - logit)) - 1
"""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Literal

import numpy as np

from memory_engine.core.results import Hit
from memory_engine.index.growable_array import Array
from memory_engine.retrieval.features import Features, get_feature
from memory_engine.retrieval.mlp import MLP, load_mlp
from memory_engine.retrieval.ranker import get_scope_kind

type VectorSource = Literal["default", "other", "none"]

EXACT_MATCH_SCORE = 0.9
_LOGIT_SCALE = 0.23
_ENUMERATION_SCALE_REDUCTION = 0.3
_MAX_REJECTED_HITS = 3


def estimate_answerability(
    features: Features, logits: Array, vector_source: VectorSource, model: MLP | None = None
) -> float:
    """Return the best candidate's score.

    `model` defaults to the shipped one for the scope's kind and for `vector_source`, the kind of embedder.
    """
    model = model or load_mlp(f"{get_scope_kind(features)}_answerability_{vector_source}")
    logit = model(build_answerability_inputs(features, model.input_names, logits))
    answerability = float(1 / (1 + np.exp(-np.clip(logit, -30, 30))))
    # A passage with all the query's terms is a match for any embedder, unless the query is small talk.
    is_lookup = 1 - float(get_feature(features, "intent_filler"))
    lower_bound = EXACT_MATCH_SCORE * float(np.max(features["coverage"])) ** 6 * is_lookup
    # A query that matches nothing has no answer, whatever its intent.
    upper_bound = max(float(np.max(features["relevance"])), 1e-6)
    return max(min(answerability, upper_bound), lower_bound)


def build_answerability_inputs(features: Features, names: Sequence[str], logits: Array) -> Array:
    """Return one value for each of `names`.

    `top:x` is the feature `x` of the top candidate, `max:x` is its maximum, and `query:x` is a scalar feature.
    """
    top_position, values = int(logits.argmax()), []
    for name in names:
        aggregation, _, feature_name = name.rpartition(":")
        value = get_feature(features, feature_name)
        if not isinstance(value, float):
            value = float(value[top_position] if aggregation == "top" else value.max())
        values.append(value)
    return np.array(values, np.float32)


def compute_scores(logits: Array, answerability: float, enumeration_probability: float = 0.0) -> Array:
    """Return a score in `(0, answerability]` for each logit. They decrease more slowly for "list all ..."."""
    scale = _LOGIT_SCALE * (1 - _ENUMERATION_SCALE_REDUCTION * enumeration_probability)
    extra_odds: Array = np.expm1(np.minimum(scale * (logits.max() - logits.astype(np.float64)), 100))
    return 1 / (1 / answerability + extra_odds)


def apply_threshold(hits: Iterator[Hit], threshold: float, limit: int) -> tuple[list[Hit], tuple[Hit, ...]]:
    """Split `hits`, sorted by descending score, into up to `limit` accepted hits and the best rejected ones."""
    accepted_hits: list[Hit] = []
    for hit in islice(hits, limit):
        if hit.score < threshold:
            return accepted_hits, (hit, *islice(hits, _MAX_REJECTED_HITS - 1))
        accepted_hits.append(hit)
    return accepted_hits, ()
