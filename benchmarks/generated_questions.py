"""Compare how generated and labelled questions order benchmark setups.

Usage: python benchmarks/generated_questions.py DATA
"""

import sys
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from statistics import correlation

from memory_engine import Settings
from memory_engine.evaluation.bench import benchmark
from memory_engine.evaluation.datasets import RecallSet, read_sets
from memory_engine.evaluation.question_generation import generate_questions
from memory_engine.evaluation.selection import select
from memory_engine.evaluation.setups import read_setups
from memory_engine.evaluation.trial import Plan

SETUP_NAMES = ["engine", "bm25", "textbook", "no-vectors", "no-keywords"]
# Each data set's selector for its recall set, and for the questions of that set.
SELECTORS = {
    "locomo": ("1:2", ":"),
    "locomo-zh": ("1:2", ":"),
    "xquad-en": (":", "-200:"),
    "xquad-zh": (":", "-200:"),
}
METRIC = "mrr@10"
MIN_DIFFERENCE = 0.03


def measure_setups(sets: list[RecallSet]) -> list[float]:
    cache = Settings().model_cache / "bench"
    report = benchmark(sets, read_setups(SETUP_NAMES), Plan(budgets=()), cache=cache)
    return [run.figures[METRIC].value for run in report.runs.values()]


def main() -> None:
    print(METRIC, *SETUP_NAMES)
    for name, (lines, questions) in SELECTORS.items():
        sets = select(read_sets(Path(sys.argv[1], f"{name}.jsonl.gz")), lines=lines, questions=questions)
        labelled = measure_setups(sets)
        generated = measure_setups(generate_questions([replace(item, questions=[]) for item in sets]))
        agreements = [
            (labelled[a] - labelled[b]) * (generated[a] - generated[b]) > 0
            for a, b in combinations(range(len(SETUP_NAMES)), 2)
            if abs(labelled[a] - labelled[b]) >= MIN_DIFFERENCE
        ]
        print(name, "labelled", *(f"{value:.3f}" for value in labelled))
        print(name, "generated", *(f"{value:.3f}" for value in generated))
        print(
            f"{name} Spearman {correlation(labelled, generated, method='ranked'):.2f}; of {len(agreements)} "
            f"pairs that differ by {MIN_DIFFERENCE} or more, {sum(agreements)} are in the same order"
        )


if __name__ == "__main__":
    main()
