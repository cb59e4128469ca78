"""Train the classifiers in `memory_engine/retrieval/heads.npz` on the model-labelled files in `data/`.

    python benchmarks/train_intents.py [--validate]

`--validate` prints cross-validated precision and recall, and writes nothing. After training, run
`train_ranker.py --refresh`, because the classifiers' outputs are among the ranker's features.
"""

import argparse

import numpy as np
from labelled_data import read_rows
from train_profile import Example, Task, cross_validate, fit_head, write_heads

from memory_engine import load_embedder
from memory_engine.core.settings import DEFAULT_EMBEDDER
from memory_engine.extraction.classifier import DURABLE_LABELS, read_examples
from memory_engine.retrieval.intents import HEADS_FILE, QUERY_LABELS, TURN_LABELS

QUERY_LABEL_BY_PROFILE_LABEL = {"filler": "small_talk", "instruction": "instruction"}
TURN_EXAMPLE_WEIGHT = 3.0  # few, beside the borrowed ones
BORROWED_EXAMPLE_WEIGHT = 0.4  # for texts that were written for another purpose


def build_tasks() -> dict[str, Task]:
    queries = [Example(row["text"], (row["label"],)) for row in read_rows("intents.tsv")]
    turns = [
        Example(row["text"], (row["label"] if row["label"] in TURN_LABELS else "other",), TURN_EXAMPLE_WEIGHT)
        for row in read_rows("corrections.tsv")
    ]
    other_turns = {
        *(example.text for example in queries[::2]),
        *(row["statement"] for row in read_rows("chat_queries.tsv")),
        *(row["previous"] for row in read_rows("corrections.tsv") if row["previous"]),
        *(
            text
            for name in ("everyday.tsv", "help_centre.tsv")
            for row in read_rows(name)
            for text in row.values()
        ),
    }
    turns += [Example(text, ("other",), BORROWED_EXAMPLE_WEIGHT) for text in sorted(other_turns)]
    queries += [
        Example(row["query"], ("general_question",), BORROWED_EXAMPLE_WEIGHT)
        for row in read_rows("manual_queries.tsv")
        if row["kind"] != "preamble"
    ]
    lookup_labels = ("personal_question", "asks_past_value", "enumeration")
    queries += [
        Example(
            row["query"],
            ("personal_request",) if row["kind"] == "request" else lookup_labels,
            BORROWED_EXAMPLE_WEIGHT,
        )
        for row in read_rows("chat_queries.tsv")
    ]
    queries += [
        Example(text, (QUERY_LABEL_BY_PROFILE_LABEL.get(label, "statement"),), BORROWED_EXAMPLE_WEIGHT)
        for index, (label, text) in enumerate(read_examples("statements"))
        if label in QUERY_LABEL_BY_PROFILE_LABEL or (label in (*DURABLE_LABELS, "event") and index % 3 == 0)
    ]
    embedder, tasks = load_embedder(DEFAULT_EMBEDDER), {}
    for name, labels, examples in (("query", QUERY_LABELS, queries), ("turn", TURN_LABELS, turns)):
        vectors = embedder.embed_queries([example.text for example in examples])
        tasks[f"default_{name}"] = Task(labels, examples, vectors)
        tasks[f"lexical_{name}"] = Task(labels, examples, vectors[:, :0])
    return tasks


def print_validation(name: str, task: Task) -> None:
    predictions = cross_validate(task).argmax(axis=1)
    for column, label in enumerate(task.labels):
        is_expected = np.array([label in example.labels for example in task.examples])
        is_certain = np.array([len(example.labels) == 1 for example in task.examples])
        is_predicted = predictions == column
        precision, recall = is_expected[is_predicted].mean(), is_predicted[is_expected & is_certain].mean()
        print(f"{name:14} {label:18} precision {precision:.2f}, recall {recall:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--validate", action="store_true")
    arguments = parser.parse_args()
    tasks = build_tasks()
    if arguments.validate:
        for name, task in tasks.items():
            print_validation(name, task)
    else:
        write_heads({name: fit_head(task) for name, task in tasks.items()}, HEADS_FILE)


if __name__ == "__main__":
    main()
