"""Benchmark runner: evaluates every setup on every recall set."""

import hashlib
import os
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from functools import lru_cache
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from memory_engine.core.errors import InputError
from memory_engine.evaluation.baselines import Bm25Pipeline, TextbookPipeline
from memory_engine.evaluation.bench_models import BenchModels, get_vector_cache_path
from memory_engine.evaluation.datasets import RecallSet
from memory_engine.evaluation.pipelines import EnginePipeline, Pipeline
from memory_engine.evaluation.report import Report, Run
from memory_engine.evaluation.setups import Setup
from memory_engine.evaluation.trial import Plan, QueryResult, QuestionEvaluator

_RESULTS_ADAPTER = TypeAdapter(list[QueryResult])


def benchmark(
    sets: Iterable[RecallSet],
    setups: Iterable[Setup] = (),
    plan: Plan | None = None,
    *,
    title: str = "Recall",
    cache: str | os.PathLike[str] | None = None,
    resume: bool = False,
    on_progress: Callable[[int], None] = lambda question_count: None,
) -> Report:
    """Evaluate each setup on each recall set.

    Args:
        sets: The recall sets, as from `read_sets`.
        setups: The configurations to compare. Defaults to the engine with default settings.
        plan: The cutoffs and token budgets to measure at.
        title: The title of the report.
        cache: A directory for embeddings and per-set checkpoints.
        resume: Whether to reuse the checkpoints of an identical run in `cache`.
        on_progress: Called with the number of newly completed questions.

    Returns:
        A report with one run for each setup.

    Raises:
        InputError: `sets` has no questions, or two setups have the same name.
        ModelError: A model fails, or the engine runs in a degraded state.
    """
    sets = [recall_set for recall_set in sets if recall_set.questions]
    setups, plan, cache_directory = list(setups) or [Setup()], plan or Plan(), Path(cache) if cache else None
    if not sets:
        raise InputError(f"{title}: there are no questions to ask.")
    if len({setup.name for setup in setups}) < len(setups):
        raise InputError(f"setups: names must be unique, got {[setup.name for setup in setups]}.")
    # Load all models first, so that an invalid one fails before any setup runs.
    setups_with_models = [(setup, BenchModels(setup, cache_directory)) for setup in setups]
    runs: dict[str, Run] = {}
    for setup, models in setups_with_models:
        results: list[QueryResult] = []
        for recall_set in sets:
            checkpoint_path = (
                _get_checkpoint_path(cache_directory, recall_set, setup, plan)
                if cache_directory and not setup.embedder
                else None
            )
            set_results = _read_checkpoint(checkpoint_path) if checkpoint_path and resume else []
            on_progress(len(set_results))
            if not set_results:
                with closing(_create_pipeline(recall_set, setup, models, plan)) as pipeline:
                    for result in QuestionEvaluator(recall_set, pipeline, models, plan).evaluate_questions():
                        set_results.append(result)
                        on_progress(1)
                if checkpoint_path:
                    _write_checkpoint(checkpoint_path, set_results)
            results += set_results
        runs[setup.name] = Run.from_results(setup, results, reference=next(iter(runs.values()), None))
    question_sources = sorted({recall_set.question_source for recall_set in sets})
    return Report(title=title, plan=plan, question_sources=question_sources, runs=runs)


def _create_pipeline(recall_set: RecallSet, setup: Setup, models: BenchModels, plan: Plan) -> Pipeline:
    match setup.pipeline:
        case "engine":
            return EnginePipeline(recall_set, setup.settings, models, one_session=plan.one_session)
        case "bm25":
            return Bm25Pipeline(recall_set, setup.settings)
        case "textbook":
            return TextbookPipeline(recall_set, setup.settings, models)


def _get_checkpoint_path(cache_directory: Path, recall_set: RecallSet, setup: Setup, plan: Plan) -> Path:
    """Return a path keyed by every input of the results, so that a stale checkpoint is never read."""
    model_key = get_vector_cache_path(cache_directory, setup.settings).name
    inputs = (_compute_source_hash(), recall_set, setup.pipeline, setup.settings, model_key, plan)
    return cache_directory / "outcomes" / f"{hashlib.sha256(ascii(inputs).encode()).hexdigest()[:32]}.json"


@lru_cache
def _compute_source_hash() -> str:
    files = sorted(file for file in Path(__file__).parents[1].rglob("*") if file.suffix in (".py", ".json"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


def _read_checkpoint(file: Path) -> list[QueryResult]:
    with suppress(FileNotFoundError, ValidationError):  # a truncated checkpoint is recomputed
        return _RESULTS_ADAPTER.validate_json(file.read_bytes())
    return []


def _write_checkpoint(file: Path, results: list[QueryResult]) -> None:
    file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)  # results contain user text
    file.write_bytes(_RESULTS_ADAPTER.dump_json(results))
