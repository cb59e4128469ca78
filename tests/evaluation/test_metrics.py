import ir_measures
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import bootstrap

from memory_engine.evaluation.metrics import (
    compute_ndcg,
    compute_recall,
    compute_reciprocal_rank,
    estimate_mean,
)

ids = st.sampled_from("abcdefghijklmno")


@given(st.lists(ids, min_size=1, unique=True), st.sets(ids, min_size=1), st.integers(1, 12))
def test_metrics_match_ir_measures(ranked, relevant, k):
    metrics = {
        ir_measures.R @ k: compute_recall,
        ir_measures.nDCG @ k: compute_ndcg,
        ir_measures.RR @ k: compute_reciprocal_rank,
    }
    run = {"q": {id: -float(rank) for rank, id in enumerate(ranked)}}
    expected = ir_measures.calc_aggregate(metrics, {"q": dict.fromkeys(relevant, 1)}, run)
    assert {name: measure(ranked, relevant, k) for name, measure in metrics.items()} == pytest.approx(
        expected
    )


def test_confidence_interval_matches_scipy():
    values = np.random.default_rng(1).choice([0, 0.5, 1], 300, p=[0.2, 0.1, 0.7])
    expected = bootstrap([values], np.mean, method="percentile", rng=2).confidence_interval
    assert estimate_mean(values).interval == pytest.approx(tuple(expected), abs=0.006)
