"""Linear classifiers for what a query asks, and for what a stored turn does.

The default embedder has heads that read a text's vector and its n-grams. Other embedders, and stores without
one, use heads that read only the n-grams. `benchmarks/train_intents.py` trains them.
"""

from collections.abc import Mapping, Sequence
from itertools import groupby
from pathlib import Path

import numpy as np

from memory_engine.extraction.classifier import compute_softmax, load_shipped_heads
from memory_engine.storage.passages import Vector

type Probabilities = Mapping[str, float]

QUERY_LABELS = (
    *("small_talk", "instruction", "self_contained", "general_question", "follow_up", "personal_request"),
    *("personal_question", "about_me", "asks_assistant", "asks_past_value", "enumeration", "time_recap"),
    "statement",
)
TURN_LABELS = ("other", "revises", "denial")
HEADS_FILE = Path(__file__).with_name("heads.npz")

_MIN_FILLER_PROBABILITY = 0.7
_MIN_FOLLOW_UP_PROBABILITY = 0.7


def classify_query(text: str, vector: Vector | None = None) -> Probabilities:
    """Return the probability of each of `QUERY_LABELS`. `vector` must come from the default embedder."""
    return _predict_labels("query", QUERY_LABELS, [text], [vector])[0]


def is_filler(sentence: str) -> bool:
    """Return whether `sentence` is small talk, or an instruction on how to answer."""
    probabilities = classify_query(sentence)
    return probabilities["small_talk"] + probabilities["instruction"] >= _MIN_FILLER_PROBABILITY


def is_follow_up_turn(text: str) -> bool:
    """Return whether `text` refines or continues the preceding dialogue, such as "no, the annual fee"."""
    return classify_query(text)["follow_up"] >= _MIN_FOLLOW_UP_PROBABILITY


def classify_turns(texts: Sequence[str], vectors: Sequence[Vector | None]) -> list[Probabilities]:
    """Return the probability that each text revises the preceding turn, or is a reply without an answer."""
    return _predict_labels("turn", TURN_LABELS, texts, vectors)


def _predict_labels(
    task: str, labels: tuple[str, ...], texts: Sequence[str], vectors: Sequence[Vector | None]
) -> list[Probabilities]:
    results: list[Probabilities] = []
    for has_vector, group in groupby(zip(texts, vectors, strict=True), lambda pair: pair[1] is not None):
        group_texts, group_vectors = zip(*group, strict=True)
        head = load_shipped_heads(HEADS_FILE)[f"{'default' if has_vector else 'lexical'}_{task}"]
        logits = head.compute_logits(group_texts, np.array(group_vectors) if has_vector else None)
        results += [dict(zip(labels, row, strict=True)) for row in compute_softmax(logits).tolist()]
    return results
