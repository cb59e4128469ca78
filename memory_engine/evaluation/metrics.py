"""Ranking metrics with binary relevance, as trec_eval defines them, and bootstrap intervals."""

from collections.abc import Collection, Sequence
from math import log2

import numpy as np
from pydantic import BaseModel

_RESAMPLE_COUNT = 2000


def compute_recall(ranked_ids: Sequence[str], relevant_ids: Collection[str], k: int) -> float:
    return sum(id in relevant_ids for id in ranked_ids[:k]) / len(relevant_ids)


def compute_ndcg(ranked_ids: Sequence[str], relevant_ids: Collection[str], k: int) -> float:
    dcg = sum(1 / log2(rank + 1) for rank, id in enumerate(ranked_ids[:k], 1) if id in relevant_ids)
    return dcg / sum(1 / log2(rank + 1) for rank in range(1, min(k, len(relevant_ids)) + 1))


def compute_reciprocal_rank(ranked_ids: Sequence[str], relevant_ids: Collection[str], k: int) -> float:
    return next((1 / rank for rank, id in enumerate(ranked_ids[:k], 1) if id in relevant_ids), 0.0)


class Estimate(BaseModel):
    """A metric over `count` questions. `interval` is the 95% confidence interval of a mean."""

    value: float
    count: int
    interval: tuple[float, float] | None = None


def estimate_mean(values: Sequence[float]) -> Estimate:
    """Return the mean of `values` with a percentile bootstrap interval, seeded for reproducibility."""
    # A multinomial draw over the distinct values equals resampling, at a cost independent of len(values).
    distinct_values, counts = np.unique(values, return_counts=True)
    resamples = np.random.default_rng(0).multinomial(len(values), counts / len(values), _RESAMPLE_COUNT)
    low, high = np.percentile(resamples @ distinct_values / len(values), [2.5, 97.5])
    return Estimate(value=float(np.mean(values)), count=len(values), interval=(low, high))


def compute_percentile(values: Sequence[float], percent: int) -> Estimate:
    return Estimate(value=float(np.percentile(values, percent)), count=len(values))
