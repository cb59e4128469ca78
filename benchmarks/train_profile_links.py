"""Train the networks in `memory_engine/extraction/data/pair_networks.npz`, after `train_profile.py`.

    python benchmarks/train_profile_links.py

The examples are the model-labelled pairs, and two samples of independent pairs from the classifier's examples:
similar statements, and updates of another subject in either language. The script also prints cross-validated
results.
"""

import random
from datetime import UTC, datetime
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.neural_network import MLPClassifier
from train_profile import CHANGE_LABELS, Task, attribute_to_other_person, cross_validate, list_change_examples

from memory_engine import Embedder, ProfileEntry, Settings, load_embedder
from memory_engine.extraction.classifier import (
    DATA_DIRECTORY,
    DURABLE_LABELS,
    SentenceClassifier,
    read_examples,
)
from memory_engine.extraction.classifier_loading import load_classifier
from memory_engine.extraction.profile.linking import PAIR_LABELS, extract_pair_features
from memory_engine.extraction.profile.statement import Statement, select_durable_label
from memory_engine.text.terms import is_chinese

# Two statements with one of these labels usually conflict, so a sampled pair of them is not independent.
SINGLE_VALUED_LABELS = {f"attribute:{name}" for name in ("name", "age", "home", "work", "contact")}
SAMPLED_PAIR_COUNT = 2000
NEIGHBOUR_RANKS = (8, 300)
CROSS_LANGUAGE_UPDATE_WEIGHT = 4  # they are few beside the sampled negatives
ENSEMBLE_SIZE = 5
UNRELATED_PAIR_COUNT = 2500
MAX_UNRELATED_SIMILARITY = 0.55  # a more similar pair may have the same subject
OTHER_LABEL_SAMPLING_RATE = 0.3

type Pair = tuple[str, str, str]


def sample_independent_pairs(embedder: Embedder) -> list[Pair]:
    examples = [(label, text) for label, text in read_examples("statements") if label in DURABLE_LABELS]
    examples += [("update", later) for label, _, later in read_examples("pairs") if label == "replaces"]
    vectors, generator = embedder.embed_passages([text for _, text in examples]), random.Random(0)
    pairs: list[Pair] = []
    while len(pairs) < SAMPLED_PAIR_COUNT:
        row = generator.randrange(len(examples))
        neighbour = np.argsort(-vectors @ vectors[row])[generator.randrange(*NEIGHBOUR_RANKS)]
        (earlier_label, earlier), (later_label, later) = examples[neighbour], examples[row]
        may_conflict = earlier_label in SINGLE_VALUED_LABELS and later_label in (earlier_label, "update")
        if not may_conflict and earlier_label != "update" and earlier.isascii() == later.isascii():
            pairs.append(("independent", earlier, later))
    return pairs


def sample_unrelated_updates(embedder: Embedder, classifier: SentenceClassifier) -> list[Pair]:
    """Pair statements with updates of other subjects, so that the wording of a change alone links nothing."""
    replacements = [sides for label, *sides in read_examples("pairs") if label == "replaces"]
    updates = [later for _, later in replacements]
    statements = [earlier for earlier, _ in replacements]
    statements += [text for label, text in read_examples("statements")[::5] if label in DURABLE_LABELS]
    generator = random.Random(0)
    pairs: list[Pair] = []
    texts = statements + updates
    vectors = embedder.embed_passages(texts)
    labels = [select_durable_label(scores) for scores in classifier.predict_labels(texts, vectors)]
    while len(pairs) < UNRELATED_PAIR_COUNT:
        earlier, later = (
            generator.randrange(len(statements)),
            generator.randrange(len(statements), len(texts)),
        )
        has_same_label = labels[earlier] == labels[later]
        similarity = embedder.passage_calibration(float(vectors[earlier] @ vectors[later]))
        if similarity > MAX_UNRELATED_SIMILARITY or (
            has_same_label and labels[later] in SINGLE_VALUED_LABELS
        ):
            continue
        if has_same_label or generator.random() < OTHER_LABEL_SAMPLING_RATE:
            pairs.append(("independent", texts[earlier], texts[later]))
    return pairs


def build_statements(
    texts: list[str], embedder: Embedder, classifier: SentenceClassifier
) -> dict[str, Statement]:
    """Return a statement per text. The change head was trained on the pairs, so it is cross-validated."""
    vectors = embedder.embed_passages(texts)
    change_by_text = dict(zip(texts, classifier.predict_changes(texts, vectors), strict=True))
    examples = list_change_examples()
    dense = embedder.embed_passages([example.text for example in examples])
    task = Task(CHANGE_LABELS, examples, dense if classifier.requires_vectors else dense[:, :0])
    change_by_text.update(
        zip((example.text for example in examples), cross_validate(task)[:, 1], strict=True)
    )
    return {
        text: Statement(
            entry=ProfileEntry(
                id="", kind="goal", text=text, at=datetime.now(UTC), session="", message_id="", turn=0
            ),
            seq=0,
            position=0,
            offset=0,
            metadata={},
            scores=scores,
            change_probability=change_by_text[text],
            vector=vector,
        )
        for text, vector, scores in zip(
            texts, vectors, classifier.predict_labels(texts, vectors), strict=True
        )
    }


def main() -> None:
    settings = Settings()
    embedder = load_embedder(str(settings.embedder))
    pairs = [(label, earlier, later) for label, earlier, later in read_examples("pairs")]
    pairs += [
        ("independent", earlier, other)
        for label, earlier, later in pairs
        if label in ("replaces", "repeats") and (other := attribute_to_other_person(later))
    ]
    written_count = len(pairs)
    pairs += sample_independent_pairs(embedder)
    pairs += sample_unrelated_updates(embedder, load_classifier(embedder, settings.model_cache))
    targets = np.array([PAIR_LABELS.index(label) if label in PAIR_LABELS else 0 for label, *_ in pairs])
    is_cross_language = np.array([is_chinese(earlier) != is_chinese(later) for _, earlier, later in pairs])
    weights = np.where(is_cross_language & (targets == 1), CROSS_LANGUAGE_UPDATE_WEIGHT, 1)
    texts = sorted({text for _, *sides in pairs for text in sides})
    arrays: dict[str, Any] = {}
    for name, model in (("default", embedder), ("lexical", None)):
        statements = build_statements(texts, embedder, load_classifier(model, settings.model_cache))
        calibration = model.passage_calibration if model else None
        features = np.stack(
            [extract_pair_features(statements[a], statements[b], calibration) for _, a, b in pairs]
        )
        network = MLPClassifier((16,), alpha=0.12, learning_rate_init=0.01, max_iter=300, random_state=0)
        folds = KFold(5, shuffle=True, random_state=0)
        probabilities = cross_val_predict(
            network, features, targets, cv=folds, method="predict_proba", params={"sample_weight": weights}
        )[:, 1]
        is_written = np.arange(len(pairs)) < written_count
        for threshold in (0.15, 0.25, 0.6, 0.85):
            is_linked = probabilities >= threshold
            print(
                f"{name} at {threshold}: links {is_linked[targets == 1].mean():.2f} of replacements, "
                f"{is_linked[(targets == 0) & is_written].mean():.2f} of hard negatives, "
                f"{is_linked[~is_written].mean():.3f} of sampled negatives"
            )
        members = [
            clone(network).set_params(random_state=seed).fit(features, targets, weights)
            for seed in range(ENSEMBLE_SIZE)
        ]
        # One wider network, whose logits are the mean of the members'.
        parameters = [
            np.hstack([member.coefs_[0] for member in members]),
            np.hstack([member.intercepts_[0] for member in members]),
            np.vstack([member.coefs_[1] for member in members]) / ENSEMBLE_SIZE,
            np.mean([member.intercepts_[1] for member in members], axis=0),
        ]
        arrays |= {f"{name}.{index}": array.astype(np.float32) for index, array in enumerate(parameters)}
    np.savez_compressed(str(DATA_DIRECTORY / "pair_networks.npz"), **arrays)


if __name__ == "__main__":
    main()
