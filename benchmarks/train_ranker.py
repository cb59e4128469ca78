"""Train the rankers and the answerability models in `memory_engine/retrieval/weights.json`.

    python benchmarks/train_ranker.py DATA_DIRECTORY MANUAL_DIRECTORY WORK_DIRECTORY [--check] [--refresh]

MANUAL_DIRECTORY has one directory per package in `data/manuals.toml`, extracted with `dpkg -x`. WORK_DIRECTORY
caches the stores, vectors and features, so that later runs only train. `--refresh` extracts the features again.
`--check` writes nothing: it validates on whole data sets that are left out of training.
"""

import argparse
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from importlib.resources import files
from pathlib import Path

import numpy as np
import torch
from mlp_training import average_models, serialize_models, train_mlp
from train_intents import build_tasks
from train_profile import cross_validate
from training_examples import Example, ExampleLoader
from training_sets import ABSENT, MANUALS, NEAR_MISS, NO_LOOKUP, NON_COMMERCIAL_SOURCES, OFF_TOPIC, SOURCES

from memory_engine.core.policy import DEFAULT_THRESHOLD
from memory_engine.core.settings import DEFAULT_EMBEDDER
from memory_engine.index.growable_array import Array
from memory_engine.retrieval.features import FEATURE_REGISTRY, compute_intent_features
from memory_engine.retrieval.intents import QUERY_LABELS, classify_query
from memory_engine.retrieval.mlp import MLP
from memory_engine.retrieval.ranker import (
    apply_relevance_penalty,
    build_feature_matrix,
    compute_logits,
    get_scope_kind,
)
from memory_engine.retrieval.threshold import (
    VectorSource,
    build_answerability_inputs,
    compute_scores,
    estimate_answerability,
)

type Models = dict[str, MLP]

# Stores that were created with this model keep it, so the weights must suit it too.
OTHER_EMBEDDER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
OTHER_EMBEDDER_SOURCES = ("requests", "borg", "everyday", "personal-chats", "locomo", "locomo-zh")
VALIDATION_FOLDS = (
    ("requests", "calc_zh", "mtrag", "prefeval", "locomo-zh", "longmemeval"),
    ("borg", "help-center", "xquad-zh", "personal-chats", "beam", "lifebench-zh"),
    ("writer", "debian_reference_zh", "xquad-en", "ikat", "everyday"),
)

# Each source's weight in the loss, independent of its size. The default is 1.
SOURCE_WEIGHTS = {
    "locomo": 6.0,
    **dict.fromkeys(("beam", "lifebench-zh", "longmemeval"), 1.5),
    **dict.fromkeys(("ikat", "prefeval", "xquad-en", "xquad-zh"), 0.6),
    **dict.fromkeys(("everyday", "help-center"), 0.4),
}
VECTOR_SOURCE_WEIGHTS = {"default": 1.0, "other": 0.5, "none": 0.3}
# These are for display or the threshold, or would let the ranker identify a data set by its language.
EXCLUDED_RANKER_FEATURES = {
    *("bm25", "cosine", "mean_similarity", "query_is_chinese", "is_follow_up", "query_is_first_person"),
    *("intent_filler", "intent_self_contained", "intent_recall", "intent_follow_up"),
}
# A linear model of few inputs, because larger ones learn to recognize the training sets.
ANSWERABILITY_INPUTS = """
    max:similarity top:relevance max:window_z max:source_coverage top:matched_term_count
    top:heading_coverage max:history_share query:query_has_speaker query:language_mismatch query:is_follow_up
    query:intent_filler query:intent_self_contained query:intent_request query:intent_recall
    query:intent_follow_up query:query_is_first_person
""".split()
# In a chat this input grows with the number of messages, so a score would sink as the memory grows.
DOCUMENT_ANSWERABILITY_INPUTS = [*ANSWERABILITY_INPUTS, "max:feedback_z"]
# The target score and the weight of each group of questions without evidence, and of those with evidence.
UNANSWERABLE_TARGETS = {
    # A general question in a dialogue often depends on something personal, so chats refuse fewer of them.
    "chat": {OFF_TOPIC: (0.05, 0.45), NO_LOOKUP: (0.0, 0.6), ABSENT: (0.05, 0.35)},
    "document": {OFF_TOPIC: (0.0, 0.6), NO_LOOKUP: (0.0, 0.6), NEAR_MISS: (0.3, 0.3)},
}
ANSWERABLE_TARGET = (1.0, 1.1)
# Hidden units and weaker decay did worse on manuals that were left out of training.
RANKER_HIDDEN_UNITS = {"chat": (12, 12), "document": (0,)}  # one item per member of the ensemble
RANKER_DECAY = {
    "chat": (0.002, 0.025),
    "document": (0.07, 0.0),
}  # for the linear weights, and the hidden layer
ANSWERABILITY_DECAY = 5e-4, 0.0
MAX_CANDIDATES = 160
MAX_EVIDENCE = 8


def get_vector_source(example: Example) -> VectorSource:
    if "has_vectors" not in example.scalars:
        return "none"
    return "default" if example.embedder == DEFAULT_EMBEDDER else "other"


def train_models(examples: Sequence[Example]) -> Models:
    models = {}
    for kind in ("chat", "document"):
        kind_examples = [example for example in examples if get_scope_kind(example.scalars) == kind]
        ranker = train_ranker(kind_examples, kind)
        models[f"{kind}_ranker"] = ranker
        for source in VECTOR_SOURCE_WEIGHTS:
            source_examples = [example for example in kind_examples if get_vector_source(example) == source]
            if source == "other":  # An unknown embedder may resemble either model.
                source_examples += [
                    _replace_intents(example, classify_query(example.question_text))
                    for example in kind_examples[::3]
                    if get_vector_source(example) == "default"
                ]
            models[f"{kind}_answerability_{source}"] = train_answerability(source_examples, ranker, kind)
    return models


def train_ranker(examples: Sequence[Example], kind: str) -> MLP:
    """Train with a listwise softmax loss, in which each evidence item competes with all negatives."""
    names = sorted(FEATURE_REGISTRY.keys() - EXCLUDED_RANKER_FEATURES)
    examples = [example for example in examples if example.evidence.max() >= 0]
    inputs = np.zeros((len(examples), MAX_CANDIDATES, len(names)), np.float32)
    labels = np.full(inputs.shape[:2], -2)
    for index, example in enumerate(examples):
        positions = _select_hard_candidates(example)
        inputs[index, : len(positions)] = build_feature_matrix(example.features, names)[positions]
        labels[index, : len(positions)] = example.evidence[positions]
    names, inputs = _drop_constant_inputs(names, inputs, inputs[labels > -2])
    all_labels = torch.tensor(labels)

    def compute_loss(logits: torch.Tensor, batch: torch.Tensor) -> torch.Tensor:
        batch_labels = all_labels[batch]
        evidence_masks = batch_labels[:, None] == torch.arange(MAX_EVIDENCE)[:, None]
        positive_logits = logits[:, None].masked_fill(~evidence_masks, -60).logsumexp(-1)
        negative_logits = logits.masked_fill(batch_labels != -1, -60).logsumexp(-1, keepdim=True)
        has_evidence = evidence_masks.any(-1)
        return (
            (torch.nn.functional.softplus(negative_logits - positive_logits) * has_evidence).sum(-1)
            / has_evidence.sum(-1).clamp(min=1)
        ).mean()

    weights = _compute_sample_weights(
        examples,
        lambda example: (example.source, get_vector_source(example)),
        lambda e: SOURCE_WEIGHTS.get(e.source, 1) * VECTOR_SOURCE_WEIGHTS[get_vector_source(e)],
    )
    return average_models(
        [
            train_mlp(names, inputs, weights, compute_loss, hidden_units, RANKER_DECAY[kind], 192, 700, seed)
            for seed, hidden_units in enumerate(RANKER_HIDDEN_UNITS[kind])
        ]
    )


def train_answerability(examples: Sequence[Example], ranker: MLP, kind: str) -> MLP:
    """Train with a logistic loss on the target scores. Questions whose evidence was missed are excluded."""
    names = DOCUMENT_ANSWERABILITY_INPUTS if kind == "document" else ANSWERABILITY_INPUTS
    rows, kept_examples = [], []
    for example in examples:
        features = example.features
        logits = compute_logits(features, ranker)
        if not example.evidence_count or compute_recall(example, logits, 10) > 0:
            rows.append(build_answerability_inputs(features, names, logits))
            kept_examples.append(example)

    def get_target(example: Example) -> tuple[float, float]:
        return UNANSWERABLE_TARGETS[kind].get(example.group, ANSWERABLE_TARGET)

    targets = torch.tensor([get_target(example)[0] for example in kept_examples])

    def compute_loss(logits: torch.Tensor, batch: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.binary_cross_entropy_with_logits(logits, targets[batch])

    weights = _compute_sample_weights(
        kept_examples,
        lambda example: (example.source, "" if example.evidence_count else example.group),
        lambda example: get_target(example)[1],
    )
    names, inputs = _drop_constant_inputs(names, np.array(rows), np.array(rows))
    return train_mlp(names, inputs, weights, compute_loss, 0, ANSWERABILITY_DECAY, 512, 400)


def _drop_constant_inputs(names: Sequence[str], inputs: Array, samples: Array) -> tuple[list[str], Array]:
    is_variable = np.ptp(samples, axis=0) > 0
    return np.array(names)[is_variable].tolist(), np.ascontiguousarray(inputs[..., is_variable])


def _select_hard_candidates(example: Example) -> Array:
    """Return the positions of the evidence, the hardest negatives and a few random negatives."""
    basic_features = build_feature_matrix(
        example.features, ("bm25_share", "window_bm25_share", "similarity_z", "near_date", "by_named_speaker")
    )
    priority = basic_features @ (3, 2, 0.9, 2, 1.5) + 100 * (example.evidence >= 0)
    priority += 50 * (np.random.default_rng(len(priority)).random(len(priority)) < 15 / len(priority))
    return np.argsort(-priority)[:MAX_CANDIDATES]


def _compute_sample_weights(
    examples: Sequence[Example],
    get_stratum: Callable[[Example], object],
    get_weight: Callable[[Example], float],
) -> Array:
    sizes = Counter(map(get_stratum, examples))
    # The constant prevents overfitting to a small stratum.
    return np.array([get_weight(example) / (sizes[get_stratum(example)] + 40) for example in examples])


def _replace_intents(example: Example, intents: Mapping[str, float]) -> Example:
    features = compute_intent_features(
        intents, example.scalars, has_history="history_share" in example.array_names
    )
    return replace(example, scalars={**example.scalars, **features})


def apply_out_of_fold_intents(examples: Sequence[Example]) -> Iterator[Example]:
    """Replace the intent features of the classifier's own training texts, for which it is overconfident."""
    intents = {
        (name, example.text): dict(zip(QUERY_LABELS, probabilities, strict=True))
        for name, task in build_tasks().items()
        if task.labels == QUERY_LABELS
        for example, probabilities in zip(task.examples, cross_validate(task).tolist(), strict=True)
    }
    for example in examples:
        key = (
            "default_query" if get_vector_source(example) == "default" else "lexical_query",
            example.question_text,
        )
        yield _replace_intents(example, intents[key]) if key in intents else example


def compute_recall(example: Example, scores: Array, k: int, min_score: float = -np.inf) -> float:
    """Return the share of the evidence among the `k` best items that reach `min_score`."""
    order = np.argsort(-scores, kind="stable")[: np.count_nonzero(scores >= min_score)]
    top_items = list(dict.fromkeys(example.items[order].tolist()))[:k]
    found = set(example.evidence[np.isin(example.items, top_items)].tolist()) - {-1}
    return len(found) / example.evidence_count


def evaluate_example(example: Example, models: Models) -> dict[str, float]:
    """Return the metrics of one search, without the rule-based boosts."""
    features, kind, source = example.features, get_scope_kind(example.scalars), get_vector_source(example)
    logits = compute_logits(features, models[f"{kind}_ranker"])
    answerability = estimate_answerability(features, logits, source, models[f"{kind}_answerability_{source}"])
    if not example.evidence_count:
        return {"no hits": answerability < DEFAULT_THRESHOLD, "score": answerability}
    scores = compute_scores(apply_relevance_penalty(logits, features), answerability)
    metrics = {f"recall@{k}": compute_recall(example, scores, k) for k in (1, 5, 10)}
    lost = metrics["recall@10"] - compute_recall(example, scores, 10, DEFAULT_THRESHOLD)
    metrics["in the candidates"] = len(set(example.evidence.tolist()) - {-1}) / example.evidence_count
    return metrics | {"lost to the threshold": lost, "score": answerability}


def print_validation(examples: Sequence[Example]) -> None:
    metrics = defaultdict(list)
    for fold in VALIDATION_FOLDS:
        models = train_models([example for example in examples if example.source not in fold])
        for example in (example for example in examples if example.source in fold):
            source = "manuals" if example.source in MANUALS else example.source
            label = (
                source if example.evidence_count else f"{get_scope_kind(example.scalars)}, {example.group}"
            )
            metrics[get_vector_source(example), label].append(evaluate_example(example, models))
    for (vector_source, label), rows in sorted(metrics.items()):
        means = ", ".join(f"{name} {np.mean([row[name] for row in rows]):.3f}" for name in rows[0])
        print(f"{vector_source:8} {label:22} n={len(rows):<5} {means}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("data_directory", "manual_directory", "work_directory"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--check", action="store_true")
    parser.add_argument("--refresh", action="store_true")
    parser.add_argument("--commercial", action="store_true", help=f"omit {', '.join(NON_COMMERCIAL_SOURCES)}")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    loader = ExampleLoader(arguments.data_directory, arguments.manual_directory, arguments.work_directory)
    runs = [(source, DEFAULT_EMBEDDER) for source in SOURCES]
    runs += [(source, OTHER_EMBEDDER) for source in OTHER_EMBEDDER_SOURCES]
    examples = [
        example
        for source, embedder in runs
        if not (arguments.commercial and source in NON_COMMERCIAL_SOURCES)
        for example in loader.load_examples(source, embedder, refresh=arguments.refresh)
    ]
    examples = list(apply_out_of_fold_intents(examples))
    if arguments.check:
        print_validation(examples)
    else:
        target = Path(str(files("memory_engine.retrieval") / "weights.json"))
        target.write_text(serialize_models(train_models(examples)), encoding="utf-8")


if __name__ == "__main__":
    main()
