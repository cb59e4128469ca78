"""Selection of the sentence classifier for an embedder: shipped heads, or heads trained on first use."""

import hashlib
import time
import uuid
from collections.abc import Sequence
from contextlib import suppress
from itertools import batched
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from memory_engine.core.settings import DEFAULT_EMBEDDER
from memory_engine.extraction.classifier import (
    LABELS,
    LinearHead,
    Matrix,
    SentenceClassifier,
    compute_softmax,
    load_lexical_classifier,
    load_shipped_heads,
    read_examples,
)
from memory_engine.models.embedder import Embedder

_MAX_TRAINING_EXAMPLES = 900
_EMBEDDING_BATCH_SIZE = 64
_MIN_SECONDS_TO_PERSIST = 2.0  # faster training is repeated in each process, and writes no file
_COVARIANCE_SHRINKAGE = 0.5
_MAX_ENSEMBLE_WEIGHT = 0.5
_ENSEMBLE_SCALE = 1.8  # the mean of two heads' logits is underconfident

_classifier_by_spec: dict[str, SentenceClassifier] = {}


def load_classifier(embedder: Embedder | None, cache_directory: Path) -> SentenceClassifier:
    """Return the classifier for the passage vectors of `embedder`, or the lexical one for None.

    The result is cached in the process. A head that was slow to train is also cached in `cache_directory`.

    Raises:
        ModelError: The embedder failed.
    """
    if embedder is None:
        return load_lexical_classifier()
    key = embedder.spec.model_dump_json()
    if key not in _classifier_by_spec:
        _classifier_by_spec[key] = _create_classifier(embedder, cache_directory)
    return _classifier_by_spec[key]


def _create_classifier(embedder: Embedder, cache_directory: Path) -> SentenceClassifier:
    spec, heads = embedder.spec, load_shipped_heads()
    if spec.name == DEFAULT_EMBEDDER and not spec.passage_prefix:
        weights = heads["default_labels"].dense_weights
        if weights is not None and len(weights) == spec.dimension:
            return SentenceClassifier(
                heads["default_labels"], heads["default_frames"], heads["default_changes"]
            )
    weights = _load_dense_weights(embedder, cache_directory)
    lexical = heads["lexical_labels"]
    # The last row is the weight of the lexical logits, and the one before it is the bias.
    label_head = LinearHead(
        lexical.vocabulary,
        lexical.lexical_weights * weights[-1],
        weights[:-2],
        lexical.bias * weights[-1] + weights[-2],
    )
    return SentenceClassifier(label_head, heads["lexical_frames"], heads["lexical_changes"])


def _load_dense_weights(embedder: Embedder, cache_directory: Path) -> Matrix:
    examples = read_examples("statements")
    examples = examples[:: -(-len(examples) // _MAX_TRAINING_EXAMPLES)]
    digest = hashlib.sha256(repr((embedder.spec.model_dump_json(), examples)).encode()).hexdigest()
    path = cache_directory / f"classifier-{digest[:32]}.npz"
    with suppress(OSError, ValueError, EOFError, BadZipFile), np.load(path) as arrays:
        return np.asarray(arrays["weights"], np.float32)
    start_time = time.monotonic()
    weights = _train_dense_weights(embedder, examples)
    if time.monotonic() - start_time >= _MIN_SECONDS_TO_PERSIST:
        with suppress(OSError):  # a read-only cache only costs the next process the training time
            cache_directory.mkdir(parents=True, exist_ok=True)
            temporary_path = path.with_stem(uuid.uuid4().hex)
            np.savez(temporary_path, weights=weights)
            temporary_path.replace(path)
    return weights


def _train_dense_weights(embedder: Embedder, examples: Sequence[Sequence[str]]) -> Matrix:
    """Fit linear discriminant analysis, and weight it against the lexical head by its held-out accuracy."""
    batches = batched((text for _, text in examples), _EMBEDDING_BATCH_SIZE, strict=False)
    vectors = np.vstack([embedder.embed_passages(batch) for batch in batches])
    targets = np.eye(len(LABELS), dtype=np.float32)[[LABELS.index(label) for label, _ in examples]]
    is_held_out = np.arange(len(targets)) % 4 == 0
    trial = _fit_discriminant(vectors[~is_held_out], targets[~is_held_out])
    logits, expected = vectors[is_held_out] @ trial[:-1] + trial[-1], targets[is_held_out]
    scale = max(
        np.geomspace(0.02, 1, 12, dtype=np.float32),
        key=lambda scale: np.log(compute_softmax(logits * scale)[expected > 0] + 1e-9).sum(),
    )
    share = min(float(np.mean(logits.argmax(axis=1) == expected.argmax(axis=1))), _MAX_ENSEMBLE_WEIGHT)
    weights = _fit_discriminant(vectors, targets) * scale * share
    return (_ENSEMBLE_SCALE * np.vstack([weights, np.full(len(LABELS), 1 - share)])).astype(np.float32)


def _fit_discriminant(vectors: Matrix, targets: Matrix) -> Matrix:
    """Return the weights for one-hot `targets`, with the bias as the last row."""
    counts, mean = targets.sum(axis=0) + 1, vectors.mean(axis=0)
    centroids = targets.T @ (vectors - mean) / counts[:, None]
    residuals = vectors - mean - targets @ centroids
    covariance = (1 - _COVARIANCE_SHRINKAGE) * residuals.T @ residuals / len(vectors)
    covariance += (_COVARIANCE_SHRINKAGE * residuals.var() + 1e-9) * np.eye(len(mean), dtype=np.float32)
    weights = np.linalg.solve(covariance, centroids.T)
    bias = np.log(counts) - (centroids.T * weights).sum(axis=0) / 2 - mean @ weights
    return np.vstack([weights, bias]).astype(np.float32)
