"""Train the heads in `memory_engine/extraction/data/heads.npz`.

    python benchmarks/train_profile.py DATA_DIRECTORY [--validate]

The examples are the package's model-labelled files, and samples of the public sets `user-statements`
(Memora, Apache-2.0; Synthetic-Persona-Chat, CC BY 4.0), `crosswoz` (Apache-2.0) and `taubench-airline` (MIT)
from DATA_DIRECTORY. A public sentence has a set of possible labels, and the loss is the negative logarithm
of their total probability. `data/longmemeval_statements.tsv` and `data/lifebench_statements.tsv` have
model-labelled user sentences from the first halves of LongMemEval-S (Wu et al. 2025, MIT) and LifeBench
(Apache-2.0), selected because they resemble always-present statements. The rest of those halves is sampled
as negative examples.
`--validate` prints cross-validated results and writes nothing.
Run `train_profile_links.py` afterwards, because its networks take the output of these heads.
"""

import argparse
import gzip
import json
import random
import zlib
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from functools import cache
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from labelled_data import read_rows
from profile_network import train_network
from scipy import optimize, sparse

from memory_engine import Embedder, Settings, load_embedder
from memory_engine.extraction.classifier import (
    DATA_DIRECTORY,
    DURABLE_LABELS,
    LABELS,
    LinearHead,
    Matrix,
    NetworkHead,
    compute_softmax,
    extract_features,
    read_examples,
)
from memory_engine.extraction.profile.segmentation import list_own_sentences
from memory_engine.text.cues import is_first_person
from memory_engine.text.sentences import split_sentences

FRAME_LABELS = ("plain", "introduces_text")
CHANGE_LABELS = ("plain", "change")
SUBJECT_LABELS = ("speaker", "other")
TRANSIENT_LABELS = ("request", "filler", "event", "hypothetical", "pasted")
LABELS_BY_GROUP = {
    "transient": (*TRANSIENT_LABELS, "reported"),
    "minor": (*TRANSIENT_LABELS, "reported", "preference", "goal", "attribute:other"),
}
HARD_EXAMPLE_WEIGHT = 0.5
REMARK_EXAMPLE_WEIGHT = 0.15
PUBLIC_EXAMPLE_WEIGHT = 0.4
UNLABELLED_WEIGHT = 0.3
UNLABELLED_COUNTS = {"longmemeval": 7000, "lifebench": 4000}
FRAME_EXAMPLE_WEIGHT = 2.0
JOINED_EXAMPLE_WEIGHT = 0.5
UPDATE_EXAMPLE_WEIGHT = 0.8
TEMPLATE_EXAMPLE_WEIGHT = 0.6
SAMPLES_PER_TEMPLATE = 8
L2_PENALTY = 0.05
DENSE_SCALE = 0.03  # of standardized dense features, which sets their penalty relative to the n-grams'
FOLD_COUNT = 5
LARGE_TASK_SIZE = 20_000
CONTRACTIONS = {"I'm": "I am", "I've": "I have", "I'd": "I would", "can't": "cannot", "don't": "do not"}
JOINABLE_LABELS = {*DURABLE_LABELS[1:], "event", "filler", "past"}
# By whether the statement is in English.
JOINING_TEMPLATES = {
    True: (
        "{statement}, so {question}?",
        "{statement}, {question}?",
        "since {statement}, {question}?",
        "{question}, given that {statement}?",
        "{question}, especially since {statement}?",
        "by the way, {statement}, and I was wondering, {question}?",
        "oh, and {statement}, so I'd like to take that into account.",
        "that's really helpful, because {statement} and I wasn't sure where to start.",
        "I've been thinking about it for a while, as {statement}.",
    ),
    False: (
        "{statement}，{question}？",
        "对了，{statement}，{question}？",
        "因为{statement}，所以想问一下，{question}？",
        "{question}，{statement}。",
        "顺便说一下，{statement}，最近正琢磨这个事。",
    ),
}


class Example(NamedTuple):
    text: str
    labels: Collection[str]
    weight: float = 1.0


class Task(NamedTuple):
    """The training data of one head. `dense` has no columns for a lexical head."""

    labels: Sequence[str]
    examples: Sequence[Example]
    dense: Matrix

    def select_rows(self, mask: Any) -> Task:
        return Task(
            self.labels, [self.examples[row] for row in np.flatnonzero(mask).tolist()], self.dense[mask]
        )


def read_records(path: Path) -> list[dict[str, Any]]:
    with gzip.open(path, "rt", encoding="utf-8") as file:
        return [json.loads(line) for line in file]


@cache
def read_slots() -> dict[str, list[str]]:
    values_by_slot = defaultdict(list)
    for slot, value in read_examples("slots"):
        values_by_slot[slot].append(value)
    return values_by_slot


def expand_templates() -> list[Example]:
    """Fill each template with seeded slot values. Shared values keep the subject from predicting the label."""
    values_by_slot, examples = read_slots(), {}
    for label, template in read_examples("templates"):
        generator = random.Random(template)
        for _ in range(SAMPLES_PER_TEMPLATE):
            text = template.format_map(
                {slot: generator.choice(values) for slot, values in values_by_slot.items()}
            )
            examples[text] = Example(text, (label,), TEMPLATE_EXAMPLE_WEIGHT)
    return list(examples.values())


def vary_spelling(examples: Sequence[Example]) -> list[Example]:
    """Return copies with contractions expanded, and of every third example as it is typed in a hurry."""
    variants = []
    for text, labels, weight in examples:
        expanded = text
        for contraction, words in CONTRACTIONS.items():
            expanded = expanded.replace(contraction, words)
        hurried = text.lower().rstrip(".。") if zlib.crc32(text.encode()) % 3 == 0 else text
        variants += [
            Example(variant, labels, weight / 2) for variant in (expanded, hurried) if variant != text
        ]
    return variants


def sample_public_examples(directory: Path) -> list[Example]:
    """Return a seeded sample of public sentences, from the first half of each dialogue set."""

    def sample_sentences(texts: Sequence[str], labels: Collection[str], count: int) -> list[Example]:
        sentences = sorted({sentence.strip() for text in texts for sentence in split_sentences(text)})
        sample = random.Random(0).sample(sentences, min(count, len(sentences)))
        return [Example(sentence, labels, PUBLIC_EXAMPLE_WEIGHT) for sentence in sample]

    def list_statements(label: str) -> list[str]:
        return [record["text"] for record in statements if record["label"] == label]

    def list_first_person_clauses(label: str) -> list[str]:
        # The generator opens most of these with "Speaking of X,", which says nothing about the label.
        sentences = (sentence for text in list_statements(label) for sentence in split_sentences(text))
        clauses = (text.partition(", ")[2] for text in sentences if text.startswith("Speaking of"))
        return [clause for clause in clauses if clause.startswith("I") and is_first_person(clause)]

    def list_user_turns(name: str) -> list[str]:
        records = read_records(directory / f"{name}.jsonl.gz")
        messages = (message for record in records[: len(records) // 2] for message in record["messages"])
        return [message["content"] for message in messages if message["role"] == "user"]

    statements = read_records(directory / "user-statements.jsonl.gz")
    small_talk = (sentence for text in list_statements("no_memory") for sentence in split_sentences(text))
    first_person_small_talk = [sentence for sentence in small_talk if is_first_person(sentence)]
    return [
        *sample_sentences(list_statements("no_memory"), TRANSIENT_LABELS, 1500),
        *sample_sentences(first_person_small_talk, (*TRANSIENT_LABELS, "preference", "goal"), 1500),
        *sample_sentences(list_statements("activity"), TRANSIENT_LABELS, 400),
        *sample_sentences(list_statements("persona"), (*DURABLE_LABELS[1:], "past"), 600),
        *sample_sentences(list_first_person_clauses("preference"), ("preference",), 250),
        *sample_sentences(list_user_turns("crosswoz"), TRANSIENT_LABELS, 500),
        *sample_sentences(list_user_turns("taubench-airline"), (*TRANSIENT_LABELS, "attribute:contact"), 300),
    ]


def read_labelled_sentences(name: str) -> dict[str, str]:
    """Return the label of each sentence in `data/{name}_statements.tsv`, which can be a group or "unclear"."""
    return {row["text"]: row["label"] for row in read_rows(f"{name}_statements.tsv")}


def read_hard_examples(name: str) -> list[Example]:
    return [
        Example(text, LABELS_BY_GROUP.get(label, (label,)), HARD_EXAMPLE_WEIGHT)
        for text, label in read_labelled_sentences(name).items()
        if label != "unclear"
    ]


def list_unlabelled_sentences(directory: Path) -> dict[str, list[str]]:
    """Return the user sentences of the first halves of LongMemEval and LifeBench that have no label, shuffled."""
    with gzip.open(directory / "longmemeval-s-100.json.gz") as file:
        questions = json.load(file)
    people = read_records(directory / "lifebench-zh.jsonl.gz")
    sessions_by_name = {
        "longmemeval": [
            chat for item in questions[: len(questions) // 2] for chat in item["haystack_sessions"]
        ],
        "lifebench": [person["messages"] for person in people[: len(people) // 2]],
    }
    sentences_by_name = {}
    for name, sessions in sessions_by_name.items():
        texts = {message["content"] for chat in sessions for message in chat if message["role"] == "user"}
        sentences = {sentence.text for text in texts for sentence in list_own_sentences(text)}
        sentences_by_name[name] = sorted(
            sentences - read_labelled_sentences(name).keys(),
            key=lambda text: (zlib.crc32(text.encode()), text),
        )
    return sentences_by_name


def label_by_source(sentences: Sequence[str]) -> list[Example]:
    """The sentences that resemble always-present statements have labels, so the others are taken to be none."""
    return [
        Example(text, LABELS_BY_GROUP["minor" if is_first_person(text) else "transient"], UNLABELLED_WEIGHT)
        for text in sentences
    ]


def embed_in_requests(examples: Sequence[Example], sentences: Sequence[str]) -> list[Example]:
    """Join statements and remarks to the questions among `sentences`, so that a register predicts no label."""
    questions = [text for text in sentences if text.endswith(("?", "？")) and len(text.encode()) < 130]
    questions_by_script = {flag: [text for text in questions if text.isascii() == flag] for flag in (0, 1)}
    joined = []
    for text, labels, _ in examples:
        generator = random.Random(text)
        if not (is_first_person(text) and text.endswith((".", "。")) and set(labels) <= JOINABLE_LABELS):
            continue
        question = generator.choice(questions_by_script[text.isascii()])
        sentence = generator.choice(JOINING_TEMPLATES[text.isascii()]).format(
            statement=lowercase_first_word(text[:-1]), question=lowercase_first_word(question[:-1])
        )
        labels = TRANSIENT_LABELS if set(labels) <= set(TRANSIENT_LABELS) else labels
        joined.append(Example(sentence[0].upper() + sentence[1:], labels, JOINED_EXAMPLE_WEIGHT))
        joined += label_by_source([question])  # otherwise the question itself would predict the label
    return joined


def lowercase_first_word(text: str) -> str:
    return text if text.startswith(("I ", "I'")) else text[0].lower() + text[1:]


def build_ngram_matrix(examples: Sequence[Example]) -> tuple[dict[str, int], Any]:
    """Return the column of each n-gram that is frequent enough, and a sparse matrix with a row per example."""
    feature_sets = [extract_features(example.text) for example in examples]
    counts = Counter(name for features in feature_sets for name in features)
    min_count = 3 if len(examples) > LARGE_TASK_SIZE else 2
    vocabulary = {
        name: index for index, name in enumerate(sorted(n for n in counts if counts[n] >= min_count))
    }
    cells = [
        (len(features) ** -0.5, row, vocabulary[name])
        for row, features in enumerate(feature_sets)
        for name in features & vocabulary.keys()
    ]
    values, rows, columns = zip(*cells, strict=True)
    return vocabulary, sparse.csr_array(
        (values, (rows, columns)), (len(examples), len(vocabulary)), np.float32
    )


def fit_head(task: Task) -> LinearHead:
    """Fit a linear head. For `LABELS` with vectors, average its logits with those of a network."""
    vocabulary, lexical = build_ngram_matrix(task.examples)
    is_allowed = np.array([[label in example.labels for label in task.labels] for example in task.examples])
    example_weights = np.array([[example.weight] for example in task.examples], np.float32)
    linear = fit_linear_head(task, vocabulary, lexical, is_allowed, example_weights)
    if task.labels != LABELS or linear.dense_weights is None:
        return linear
    network = train_network(lexical, task.dense, is_allowed, example_weights[:, 0])
    padding = ((0, 0), (0, network.projection.shape[1]))
    return NetworkHead(
        vocabulary,
        np.hstack([linear.lexical_weights / 2, network.projection]),
        np.pad(linear.dense_weights / 2, padding),
        np.pad((linear.bias + network.output_bias) / 2, padding[1]),
        network.hidden_weights,
        network.output_weights / 2,
    )


def fit_linear_head(
    task: Task, vocabulary: dict[str, int], lexical: Any, is_allowed: Any, example_weights: Matrix
) -> LinearHead:
    """Fit multinomial logistic regression with L-BFGS."""
    mean, scale = task.dense.mean(axis=0), DENSE_SCALE / (task.dense.std(axis=0) + 1e-6)
    dense = np.column_stack([(task.dense - mean) * scale, np.ones(len(task.dense), np.float32)])
    shape = (len(vocabulary) + dense.shape[1], len(task.labels))

    def compute_loss(parameters: Any) -> tuple[float, Any]:
        weights = parameters.reshape(shape).astype(np.float32)
        logits = lexical @ weights[: len(vocabulary)] + dense @ weights[len(vocabulary) :]
        probabilities = compute_softmax(logits)
        likelihoods = (probabilities * is_allowed).sum(axis=1, keepdims=True) + 1e-12
        errors = example_weights * (probabilities - probabilities * is_allowed / likelihoods)
        loss = -(example_weights * np.log(likelihoods)).sum(dtype=np.float64)
        gradient = np.vstack([lexical.T @ errors, dense.T @ errors]).ravel()
        return loss + L2_PENALTY / 2 * parameters @ parameters, gradient + L2_PENALTY * parameters

    options = {"maxiter": 80, "maxcor": 5}
    result = optimize.minimize(
        compute_loss, np.zeros(shape).ravel(), jac=True, method="L-BFGS-B", options=options
    )
    weights = result.x.reshape(shape).astype(np.float32)
    dense_weights = weights[len(vocabulary) : -1] * scale[:, None]
    return LinearHead(
        vocabulary,
        weights[: len(vocabulary)],
        dense_weights if len(dense_weights) else None,
        weights[-1] - mean @ dense_weights,
    )


def cross_validate(task: Task) -> Matrix:
    """Return the out-of-fold probabilities of every example."""
    # By the ending, so that the spelling variants of an example share its fold.
    folds = np.array(
        [
            zlib.crc32(example.text.lower().rstrip(".。")[-12:].encode()) % FOLD_COUNT
            for example in task.examples
        ]
    )
    probabilities = np.zeros((len(folds), len(task.labels)), np.float32)
    for fold in range(FOLD_COUNT):
        head, test = fit_head(task.select_rows(folds != fold)), task.select_rows(folds == fold)
        logits = head.compute_logits([example.text for example in test.examples], test.dense)
        probabilities[folds == fold] = compute_softmax(logits)
    return probabilities


def list_change_examples() -> list[Example]:
    """Return both sides of the pairs, and remarks, so that the past or perfect tense alone is not a change."""
    examples = {
        text: Example(text, ("plain",), REMARK_EXAMPLE_WEIGHT)
        for text, labels, _ in read_hard_examples("longmemeval")
        if labels == LABELS_BY_GROUP["minor"]
    }
    for label, earlier, later in read_examples("pairs"):
        examples[earlier] = Example(earlier, ("plain",))
        if label == "replaces":
            examples[later] = Example(later, ("change",))
        else:
            examples.setdefault(later, Example(later, ("plain",)))
    examples |= {text: Example(text, (label,)) for label, text in read_examples("changes")}
    return list(examples.values())


def attribute_to_other_person(text: str) -> str | None:
    """Return `text` as a statement about a seeded other person, or None if it does not start with "my" or "I"."""
    slot = "人" if text.startswith("我") else "person"
    person = random.Random(text).choice(read_slots()[slot])
    for prefix, replacement in (
        ("My ", "My {}'s "),
        ("I'm ", "My {} is "),
        ("I've ", "My {} has "),
        ("我", "我{}"),
    ):
        if text.startswith(prefix) and not text.startswith("我们"):
            return replacement.format(person) + text.removeprefix(prefix)
    return None


def list_subject_examples() -> list[Example]:
    people = read_slots()["person"] + read_slots()["人"]
    texts = [text for label, text in read_examples("statements") if label in DURABLE_LABELS]
    texts += [later for _, _, later in read_examples("pairs")]
    examples = []
    for text in texts:
        features = extract_features(text)
        if not any(person in (features if person.isascii() else text) for person in people):
            examples.append(Example(text, ("speaker",)))
            if other := attribute_to_other_person(text):
                examples.append(Example(other, ("other",)))
    return examples


def build_tasks(directory: Path, embedder: Embedder) -> dict[str, Task]:
    """Return the training data of each head, by the head's name."""
    statements = [Example(text, (label,)) for label, text in read_examples("statements")]
    frames = [Example(text, (label,), FRAME_EXAMPLE_WEIGHT) for label, text in read_examples("frames")]
    frames += [Example(text, ("plain",), 0.1) for text, labels, _ in statements if "pasted" not in labels]
    unlabelled = list_unlabelled_sentences(directory)
    requests = [text for text, labels, _ in statements if "request" in labels]
    joined = embed_in_requests(statements, [*unlabelled["longmemeval"], *requests])
    # An update must be detected before it can be linked. It has the label of the statement that it replaces.
    label_by_earlier = {earlier: label for label, earlier in read_examples("pair_subjects")}
    statements += [
        Example(text, (label_by_earlier[sides[0]],), UPDATE_EXAMPLE_WEIGHT)
        for label, *sides in read_examples("pairs")
        if label == "replaces"
        for text in sides
    ]
    statements += [
        Example(text, TRANSIENT_LABELS) for label, text in read_examples("frames") if label != "plain"
    ]
    statements += expand_templates()
    statements += vary_spelling(statements) + joined + sample_public_examples(directory)
    for name, sentences in unlabelled.items():
        statements += read_hard_examples(name) + label_by_source(sentences[: UNLABELLED_COUNTS[name]])
    subjects = list_subject_examples()
    tasks = {
        "lexical_subjects": Task(SUBJECT_LABELS, subjects, np.zeros((len(subjects), 0), np.float32)),
    }
    for name, labels, examples in (
        ("labels", LABELS, statements),
        ("frames", FRAME_LABELS, frames),
        ("changes", CHANGE_LABELS, list_change_examples()),
    ):
        vectors = embedder.embed_passages([example.text for example in examples])
        tasks[f"default_{name}"] = Task(labels, examples, vectors)
        tasks[f"lexical_{name}"] = Task(labels, examples, vectors[:, :0])
    return tasks


def print_validation(name: str, task: Task) -> None:
    probabilities = cross_validate(task)
    rows = [row for row, example in enumerate(task.examples) if example.weight == 1]
    expected = np.array([task.labels.index(next(iter(task.examples[row].labels))) for row in rows])
    print(f"{name}: accuracy {np.mean(probabilities[rows].argmax(axis=1) == expected):.3f} of {len(rows)}")
    if task.labels == LABELS:
        is_durable = expected < len(DURABLE_LABELS)
        for threshold in (0.02, 0.05, 0.3, 0.5, 0.8):
            is_accepted = probabilities[rows, : len(DURABLE_LABELS)].sum(axis=1) >= threshold
            recall, precision = is_accepted[is_durable].mean(), is_durable[is_accepted].mean()
            print(f"  durable at {threshold}: recall {recall:.3f}, precision {precision:.3f}")


def write_heads(heads: dict[str, LinearHead], path: Traversable = DATA_DIRECTORY / "heads.npz") -> None:
    arrays: dict[str, Any] = {}
    for name, head in heads.items():
        arrays |= {
            f"{name}.vocabulary": np.frombuffer("\n".join(head.vocabulary).encode(), np.uint8),
            # Rounding makes the file compress to a quarter of its size.
            f"{name}.lexical": (np.round(head.lexical_weights * 16) / 16 + 0.0).astype(np.float16),
            f"{name}.dense": np.zeros(0) if head.dense_weights is None else head.dense_weights,
            f"{name}.bias": head.bias,
        }
        if isinstance(head, NetworkHead):
            arrays |= {f"{name}.hidden": head.hidden_weights, f"{name}.output": head.output_weights}
    np.savez_compressed(str(path), **arrays)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("--validate", action="store_true")
    arguments = parser.parse_args()
    tasks = build_tasks(arguments.data_directory, load_embedder(str(Settings().embedder)))
    if arguments.validate:
        for name, task in tasks.items():
            print_validation(name, task)
    else:
        write_heads({name: fit_head(task) for name, task in tasks.items()})


if __name__ == "__main__":
    main()
