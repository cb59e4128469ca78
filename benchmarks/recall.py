"""Measure recall and the threshold on the test splits of the public data sets, through the public API.

    python benchmarks/recall.py DATA_DIRECTORY [RUN...] [--cache DIRECTORY] [--first-setup]

Each run is equivalent to a `memory-engine bench` command. The default is all runs.
"""

import argparse
from dataclasses import dataclass
from pathlib import Path

from memory_engine import Settings
from memory_engine.evaluation.bench import benchmark
from memory_engine.evaluation.datasets import read_sets
from memory_engine.evaluation.report import Metrics
from memory_engine.evaluation.selection import replace_questions, select
from memory_engine.evaluation.setups import read_setups
from memory_engine.evaluation.tables import cell
from memory_engine.evaluation.trial import Plan

LONGMEMEVAL = "longmemeval-s-100.json.gz"
PREVIOUS_EMBEDDER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
FIXED_CHUNKS = "chunking=fixed,chunk_bytes=850"  # Matches the mean semantic chunk size on LoCoMo.
PRINTED_METRICS = ("recall@", "kept_recall@", "false_recall", "all_sessions@5", "in_context@", "tokens@")
HARD_CASES = ("(no shared term)", "(said by the assistant)")


@dataclass(frozen=True)
class Run:
    file: str
    lines: str = ":"
    questions: str = ":"
    questions_from: str | None = None
    setups: tuple[str, ...] = ("engine", "bm25")
    k: tuple[int, ...] = (10,)
    budgets: tuple[int, ...] = ()


RUNS = {
    "locomo": Run("locomo.jsonl.gz", "odd", setups=("engine", "baselines", "no-vectors")),
    "locomo-zh": Run("locomo-zh.jsonl.gz", "second-half"),
    "beam": Run("beam.jsonl.gz", "second-half"),
    "lifebench": Run("lifebench-zh.jsonl.gz", "second-half"),
    "prefeval": Run("prefeval.jsonl.gz", "second-half"),
    "ikat": Run("ikat.jsonl.gz", "second-half"),
    "mtrag": Run("mtrag.jsonl.gz", questions="second-half", k=(5, 10)),
    "xquad-en": Run("xquad-en.jsonl.gz", questions="second-half", k=(1, 10)),
    "xquad-zh": Run("xquad-zh.jsonl.gz", questions="second-half", k=(1, 10)),
    "across-languages": Run("xquad-en.jsonl.gz", ":", "second-half", "xquad-zh.jsonl.gz", ("engine",)),
    "off-topic": Run("locomo.jsonl.gz", "1:2", "second-half", "xquad-en.jsonl.gz", ("engine",)),
    "longmemeval": Run(LONGMEMEVAL, "-30:", k=(5, 10)),
    "longmemeval-by-keyword": Run(LONGMEMEVAL, setups=("no-vectors", "bm25"), k=(5, 10)),
    "contexts": Run("locomo.jsonl.gz", "odd", setups=("engine", FIXED_CHUNKS), budgets=(1000, 2000)),
    "cross-encoder": Run("locomo.jsonl.gz", "odd", setups=("engine", "cross-encoder")),
    "previous-embedder": Run("locomo.jsonl.gz", "odd", setups=(f"embedder={PREVIOUS_EMBEDDER}",)),
    "other-embedder": Run("locomo.jsonl.gz", "odd", setups=("embedder=intfloat/e5-small-v2",)),
}


def print_metrics(label: str, metrics: Metrics) -> None:
    for metric, estimate in metrics.items():
        if metric.startswith(PRINTED_METRICS):
            print(f"| {label} | {metric} | {cell(metric, estimate)} | {estimate.count} |", flush=True)


def run_benchmark(name: str, data_directory: Path, cache: Path, *, first_setup: bool) -> None:
    run = RUNS[name]
    sets = select(read_sets(data_directory / run.file), lines=run.lines)
    if run.questions_from:
        sets = [
            replace_questions(recall_set, read_sets(data_directory / run.questions_from))
            for recall_set in sets
        ]
    sets = select(sets, questions=run.questions)
    setups = read_setups(run.setups[:1] if first_setup else run.setups)
    report = benchmark(sets, setups, Plan(k=run.k, budgets=run.budgets), cache=cache)
    for index, (setup, result) in enumerate(report.runs.items()):
        print_metrics(f"{name}, {setup}", result.figures)
        if index:
            print_metrics(f"{name}, {setup} minus {run.setups[0]}", result.differences)
        for case in HARD_CASES:
            print_metrics(f"{name}, {setup} {case}", result.by_group.get(case, {}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("runs", nargs="*", metavar="RUN", help=", ".join(RUNS))
    parser.add_argument("--cache", type=Path, default=Settings().model_cache / "bench")
    parser.add_argument("--first-setup", action="store_true", help="skip the baselines and comparisons")
    arguments = parser.parse_args()
    if unknown := set(arguments.runs) - set(RUNS):
        parser.error(f"RUN: unknown name: {', '.join(sorted(unknown))}")
    for name in arguments.runs or RUNS:
        run_benchmark(name, arguments.data, arguments.cache, first_setup=arguments.first_setup)


if __name__ == "__main__":
    main()
