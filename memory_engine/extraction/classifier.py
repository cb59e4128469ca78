"""The sentence classifier: small models over a sentence's n-grams and, optionally, its embedding."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from importlib.resources.abc import Traversable
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from memory_engine.text.terms import normalize_text

type Matrix = NDArray[np.float32]

DURABLE_LABELS = (
    "instruction",
    "constraint",
    "preference",
    "goal",
    "attribute:name",
    "attribute:age",
    "attribute:home",
    "attribute:work",
    "attribute:education",
    "attribute:family",
    "attribute:contact",
    "attribute:other",
)
"""The labels of statements about the speaker that hold beyond the conversation."""
CORE_LABELS = (
    "instruction",
    "constraint",
    *(f"attribute:{name}" for name in ("name", "age", "home", "work", "family")),
)
"""The labels of statements that belong in every prompt."""
LABELS = (*DURABLE_LABELS, "event", "past", "request", "filler", "hypothetical", "reported", "pasted")
"""The columns of `SentenceClassifier.predict_labels`."""
CORE_COLUMNS = [LABELS.index(label) for label in CORE_LABELS]
DISOWNED_COLUMNS = [LABELS.index(label) for label in ("past", "hypothetical", "reported", "pasted")]

DATA_DIRECTORY = files("memory_engine.extraction") / "data"

_MAX_SENTENCE_CHARS = 400
_TOKEN = re.compile(r"[a-z]+(?:'[a-z]+)?|\d+|\S")
_NUMBER = re.compile(r"\d+")


def extract_features(sentence: str) -> set[str]:
    """Return the unigrams and bigrams of `sentence`. A token is a Latin word, a number or one character."""
    text = _NUMBER.sub("0", normalize_text(sentence[:_MAX_SENTENCE_CHARS]))
    tokens = _TOKEN.findall(text)
    return {*tokens, *map(" ".join, pairwise(["^", *tokens, "$"]))}


@dataclass(frozen=True, eq=False)
class LinearHead:
    """Logits as a linear function of n-grams and of a dense vector.

    Attributes:
        vocabulary: The row of `lexical_weights` for each n-gram.
        dense_weights: One row per dimension of the vector, or None if the head uses only n-grams.
    """

    vocabulary: Mapping[str, int]
    lexical_weights: Matrix
    dense_weights: Matrix | None
    bias: Matrix

    def compute_logits(self, sentences: Sequence[str], vectors: Matrix | None = None) -> Matrix:
        """Return one row of logits per sentence. `vectors` is required if the head has dense weights."""
        logits = np.empty((len(sentences), len(self.bias)), np.float32)
        for row, sentence in enumerate(sentences):
            features = extract_features(sentence)
            # Sorted, so that the float sum does not depend on the hash seed.
            indices = sorted([index for index in map(self.vocabulary.get, features) if index is not None])
            logits[row] = np.add.reduce(self.lexical_weights.take(indices, axis=0)) / len(features) ** 0.5
        logits += self.bias
        if self.dense_weights is not None and len(sentences):
            logits += np.asarray(vectors) @ self.dense_weights
        return logits


@dataclass(frozen=True, eq=False)
class NetworkHead(LinearHead):
    """A linear head plus one hidden layer, which reads the vector and a projection of the n-grams.

    The first columns of the linear weights give logits, and the others give the projection.

    Attributes:
        hidden_weights: One row per column of the projection, then per dimension of the vector, then the bias.
        output_weights: One row per hidden unit.
    """

    hidden_weights: Matrix
    output_weights: Matrix

    def compute_logits(self, sentences: Sequence[str], vectors: Matrix | None = None) -> Matrix:
        outputs, label_count = super().compute_logits(sentences, vectors), self.output_weights.shape[1]
        logits = outputs[:, :label_count]
        if len(sentences):
            inputs = np.hstack([outputs[:, label_count:], np.asarray(vectors)])
            hidden = np.maximum(inputs @ self.hidden_weights[:-1] + self.hidden_weights[-1], 0)
            logits += hidden @ self.output_weights
        return logits


@dataclass(frozen=True, eq=False)
class SentenceClassifier:
    """Classifies sentences. `vectors` are passage vectors from the embedder that the heads belong to."""

    label_head: LinearHead
    frame_head: LinearHead
    change_head: LinearHead

    @property
    def requires_vectors(self) -> bool:
        return self.label_head.dense_weights is not None

    def predict_labels(self, sentences: Sequence[str], vectors: Matrix | None = None) -> Matrix:
        """Return the probability of each of `LABELS`, with one row per sentence."""
        return compute_softmax(self.label_head.compute_logits(sentences, vectors))

    def predict_frames(self, sentences: Sequence[str], vectors: Matrix | None = None) -> Matrix:
        """Return the probability that each sentence marks adjacent text as not the speaker's own statement."""
        return compute_softmax(self.frame_head.compute_logits(sentences, vectors))[:, 1]

    def predict_changes(self, sentences: Sequence[str], vectors: Matrix | None = None) -> Matrix:
        """Return the probability that each sentence reports a change to something stated earlier."""
        return compute_softmax(self.change_head.compute_logits(sentences, vectors))[:, 1]


def compute_softmax(logits: Matrix) -> Matrix:
    exponentials: Matrix = np.exp(logits - logits.max(axis=1, keepdims=True))
    return exponentials / exponentials.sum(axis=1, keepdims=True, dtype=np.float32)


def load_lexical_classifier() -> SentenceClassifier:
    """Return the classifier that needs no embedder."""
    heads = load_shipped_heads()
    return SentenceClassifier(heads["lexical_labels"], heads["lexical_frames"], heads["lexical_changes"])


@cache
def load_shipped_heads(path: Traversable = DATA_DIRECTORY / "heads.npz") -> dict[str, LinearHead]:
    """Return the heads that `write_heads` in `benchmarks/train_profile.py` wrote to `path`, by name."""
    heads: dict[str, LinearHead] = {}
    with path.open("rb") as file, np.load(file) as arrays:
        for name in {key.partition(".")[0] for key in arrays}:
            ngrams = arrays[f"{name}.vocabulary"].tobytes().decode().split("\n")
            lexical, dense, bias = (
                arrays[f"{name}.{part}"].astype(np.float32) for part in ("lexical", "dense", "bias")
            )
            vocabulary = {ngram: index for index, ngram in enumerate(ngrams)}
            if f"{name}.hidden" in arrays:
                hidden, output = (
                    arrays[f"{name}.{part}"].astype(np.float32) for part in ("hidden", "output")
                )
                heads[name] = NetworkHead(vocabulary, lexical, dense, bias, hidden, output)
            else:
                heads[name] = LinearHead(vocabulary, lexical, dense if len(dense) else None, bias)
    return heads


def read_examples(name: str) -> list[list[str]]:
    """Return the rows of the training file `name`, without the header. The first column is the label."""
    return [line.split("\t") for line in (DATA_DIRECTORY / f"{name}.tsv").read_text("utf-8").splitlines()[1:]]
