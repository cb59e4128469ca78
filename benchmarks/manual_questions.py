"""Measure search over documentation directories with default settings, on labelled questions.

    python benchmarks/manual_questions.py QUESTIONS.tsv NAME=DIRECTORY... [--cache DIRECTORY] [--misses]

QUESTIONS.tsv has a header and these columns:

    manual    a NAME, or `any` to ask every manual
    kind      direct, paraphrase or typo for an answerable question; off-topic or no-lookup for the others
    question  the user's turn
    headings  alternatives separated by `;`. A hit is right if its title or a heading starts with one.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from statistics import fmean

from labelled_data import read_rows

from memory_engine import Hit, Memory, Settings, User, load_embedder
from memory_engine.core.settings import DEFAULT_EMBEDDER
from memory_engine.evaluation.vector_cache import VectorCache

ANSWERABLE_KINDS = ("direct", "paraphrase", "typo")
UNANSWERABLE_KINDS = ("off-topic", "no-lookup")
COLUMNS = ("manual", "kind", "question", "headings")

type Row = Mapping[str, str]


def normalize_heading(heading: str) -> str:
    return " ".join(heading.split()).casefold()


def find_answer_rank(hits: Sequence[Hit], headings: str) -> float:
    """Return the rank, from 1, of the first hit under one of `headings`, or infinity."""
    prefixes = tuple(filter(None, map(normalize_heading, headings.split(";"))))
    for rank, hit in enumerate(hits, 1):
        if any(
            normalize_heading(heading).startswith(prefixes) for heading in (hit.title or "", *hit.headings)
        ):
            return rank
    return float("inf")


def measure_question(user: User, row: Row) -> dict[str, float]:
    hits = user.knowledge.search(row["question"])
    if row["kind"] in UNANSWERABLE_KINDS:
        tokens = user.session("questions").context(row["question"]).blocks["documents"]
        return {"gets nothing": not hits, "document tokens": tokens}
    rank = find_answer_rank(hits, row["headings"])
    unfiltered_rank = find_answer_rank(user.knowledge.search(row["question"], threshold=0), row["headings"])
    return {
        "answer first": rank == 1,
        "in the top five": rank <= 5,
        "in the top five at threshold 0": unfiltered_rank <= 5,
        "gets nothing": not hits,
    }


def iter_errors(rows: Sequence[Row], manuals: Mapping[str, Path]) -> Iterator[str]:
    if not rows or not rows[0].keys() >= set(COLUMNS):
        yield f"expected a header with the columns {', '.join(COLUMNS)}, and at least one row"
        return
    for line, row in enumerate(rows, 2):
        if row["manual"] not in (*manuals, "any"):
            yield f"line {line}: no directory is given for manual {row['manual']!r}"
        if row["kind"] not in ANSWERABLE_KINDS + UNANSWERABLE_KINDS:
            yield f"line {line}: unknown kind {row['kind']!r}"
        if row["kind"] in ANSWERABLE_KINDS and not row["headings"].strip():
            yield f"line {line}: an answerable question needs headings"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("questions", type=Path)
    parser.add_argument("manuals", nargs="+", metavar="NAME=DIRECTORY")
    parser.add_argument("--cache", type=Path, default=Settings().model_cache / "bench")
    parser.add_argument("--misses", action="store_true", help="print each question with a wrong result")
    arguments = parser.parse_args()
    manuals = {name: Path(path) for name, _, path in (item.partition("=") for item in arguments.manuals)}
    rows = read_rows(arguments.questions.resolve())
    if errors := list(iter_errors(rows, manuals)):
        parser.error(f"{arguments.questions}: {'; '.join(errors[:5])}")
    embedder = load_embedder(DEFAULT_EMBEDDER)
    cache_file = arguments.cache / f"manuals-{embedder.spec.revision}.sqlite"
    results = defaultdict(list)
    with Memory(
        ":memory:", embedder=embedder.wrap_function(lambda embed: VectorCache(embed, cache_file))
    ) as memory:
        for name, directory in manuals.items():
            for document, reason in memory.user(name).knowledge.sync(directory).failed.items():
                print(f"Not read: {document}: {reason}")
        memory.flush()
        for row in rows:
            for name in manuals if row["manual"] == "any" else [row["manual"]]:
                result = measure_question(memory.user(name), row)
                group = "answerable" if row["kind"] in ANSWERABLE_KINDS else "unanswerable"
                for label in ("all", row["kind"], f"in {name}"):
                    results[group, label].append(result)
                if arguments.misses and not result.get("in the top five", result["gets nothing"]):
                    print(f"Miss: {name}, {row['kind']}: {row['question']}")
    for (group, label), items in sorted(results.items()):
        means = " | ".join(f"{metric} {fmean(item[metric] for item in items):.3f}" for metric in items[0])
        print(f"| {group}, {label} | {len(items)} | {means} |")


if __name__ == "__main__":
    main()
