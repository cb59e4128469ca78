"""The feature registry, and its agreement with the weights that ship."""

from dataclasses import replace

import numpy as np
import pytest

from memory_engine.retrieval.mlp import load_mlp
from memory_engine.retrieval.ranker import compute_logits
from memory_engine.retrieval.threshold import estimate_answerability

FEATURES = dict.fromkeys(("bm25", "coverage", "relevance"), np.array([0.5, 0.1]))


def rename_first_input(model, name):
    return replace(model, input_names=(name, *model.input_names[1:]))


@pytest.mark.parametrize("in_document", [0.0, 1.0])
@pytest.mark.parametrize("vector_source", ["default", "other", "none"])
def test_shipped_weights_use_only_registered_features(in_document, vector_source):
    features = FEATURES | {"in_document": in_document}
    logits = compute_logits(features)
    assert logits.shape == (2,)
    assert 0 < estimate_answerability(features, logits, vector_source) <= 1


def test_ranker_weight_without_feature_raises():
    with pytest.raises(ValueError, match="'bm26' is not a registered feature"):
        compute_logits(FEATURES, rename_first_input(load_mlp("chat_ranker"), "bm26"))


def test_answerability_weight_without_feature_raises():
    model = rename_first_input(load_mlp("chat_answerability_default"), "max:bm26")
    with pytest.raises(ValueError, match="'bm26' is not a registered feature"):
        estimate_answerability(FEATURES, np.zeros(2), "default", model)
