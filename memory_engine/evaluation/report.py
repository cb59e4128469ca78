"""Benchmark reports: aggregated metrics, and comparison with a baseline report.

The field names of these models are the keys of saved reports.
"""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple, Self

from pydantic import BaseModel, Field, ValidationError, computed_field

from memory_engine.core.errors import InputError
from memory_engine.core.policy import DEFAULT_THRESHOLD
from memory_engine.evaluation.data_files import read_text
from memory_engine.evaluation.datasets import QuestionSource
from memory_engine.evaluation.metrics import Estimate, compute_percentile, compute_recall, estimate_mean
from memory_engine.evaluation.setups import PipelineName, Setup
from memory_engine.evaluation.trial import LossStage, Plan, QueryResult

Metrics = dict[str, Estimate]

_REGRESSION_METRIC_PREFIXES = ("recall@", "kept_recall@", "session_recall@", "in_context@")
_MAX_THRESHOLD_RECALL_LOSS = 0.02
_THRESHOLD_GRID = [step / 20 for step in range(20)]
_SECRET_SETTINGS = {"database_url", "chroma_url", "chroma_headers", "llm_url", "llm_api_key"}


class ThresholdPoint(NamedTuple):
    """Metrics at one threshold. A metric is None if no question applies to it."""

    threshold: float
    recall: float | None
    false_recall: float | None


class Run(BaseModel):
    """The results of one setup. `differences` are paired by question with the report's first run."""

    pipeline: PipelineName
    settings: dict[str, Any]
    figures: Metrics
    by_group: dict[str, Metrics]
    differences: Metrics
    outcomes: list[QueryResult] = Field(repr=False)

    @classmethod
    def from_results(cls, setup: Setup, results: list[QueryResult], *, reference: Run | None) -> Self:
        """Aggregate `results`, and compute their paired differences from `reference`."""
        groups = sorted({group for result in results for group in result.groups})
        pairs = zip(reference.outcomes, results, strict=True) if reference else ()
        return cls(
            pipeline=setup.pipeline,
            settings=setup.settings.model_dump(mode="json", exclude_unset=True, exclude=_SECRET_SETTINGS),
            figures=_aggregate_metrics(result.measures for result in results),
            by_group={
                group: _aggregate_metrics(result.measures for result in results if group in result.groups)
                for group in groups
            },
            differences=_aggregate_metrics(_compute_differences(before, after) for before, after in pairs),
            outcomes=results,
        )

    def get_worst_misses(self, count: int) -> list[QueryResult]:
        """Return up to `count` results with missed evidence, by ascending recall, then descending score."""

        def get_sort_key(result: QueryResult) -> tuple[float, float]:
            evidence_recall = compute_recall([*result.ranking], result.evidence, len(result.ranking))
            return evidence_recall, -max(result.ranking.values(), default=0)

        return sorted(
            (result for result in self.outcomes if result.evidence and result.excerpts), key=get_sort_key
        )[:count]

    def count_losses(self) -> Counter[LossStage]:
        """Return the number of missed pieces of evidence for each stage."""
        return Counter(stage for result in self.outcomes for stage in result.lost_at.values())

    @computed_field  # type: ignore[prop-decorator]
    @property
    def recommended_threshold(self) -> float | None:
        """The threshold with the fewest false recalls, among those that lose at most 0.02 of recall.

        A tie goes to the one nearest the default. None for a baseline,
        and unless there are questions both with and without evidence.
        """
        points = [self.at_threshold(threshold) for threshold in _THRESHOLD_GRID]
        if self.pipeline != "engine" or points[0].recall is None or points[0].false_recall is None:
            return None
        min_recall = points[0].recall - _MAX_THRESHOLD_RECALL_LOSS
        acceptable_points = (point for point in points if (point.recall or 0) >= min_recall)
        return min(
            acceptable_points,
            key=lambda point: (point.false_recall or 0, abs(point.threshold - DEFAULT_THRESHOLD)),
        ).threshold

    def get_false_recalls(self, count: int) -> list[QueryResult]:
        """Return up to `count` unanswerable questions that had hits, by descending score."""
        false_positives = [result for result in self.outcomes if result.measures.get("false_recall")]
        return sorted(false_positives, key=lambda result: -max(result.ranking.values()))[:count]

    def at_threshold(self, threshold: float) -> ThresholdPoint:
        """Compute the metrics at another threshold from the stored scores.

        Args:
            threshold: The minimum score of a hit.

        Returns:
            The mean recall and the false recall rate.
        """
        recalls, false_recalls = [], []
        for result in self.outcomes:
            kept_ids = [id for id, score in result.ranking.items() if score >= threshold]
            if result.evidence:
                recalls.append(compute_recall(kept_ids, result.evidence, len(kept_ids)))
            else:
                false_recalls.append(bool(kept_ids))
        return ThresholdPoint(
            threshold, fmean(recalls) if recalls else None, fmean(false_recalls) if false_recalls else None
        )


class MetricChange(NamedTuple):
    run: str
    measure: str
    change: Estimate


class Report(BaseModel):
    title: str
    version: str = Field(default_factory=lambda: version("memory-engine"))
    at: datetime = Field(default_factory=lambda: datetime.now(UTC))
    plan: Plan
    question_sources: list[QuestionSource] = Field(default_factory=list)
    runs: dict[str, Run] = Field(min_length=1)

    @classmethod
    def from_file(cls, path: str | os.PathLike[str]) -> Self:
        try:
            return cls.model_validate_json(read_text(Path(path)))
        except ValidationError as error:
            first_error = error.errors()[0]
            location = ".".join(map(str, first_error["loc"])) or "the file"
            raise InputError(
                f"{path}: not a benchmark's JSON report ({location}: {first_error['msg']})."
            ) from None

    def find_regressions(self, baseline: Report, tolerance: float = 0.01) -> list[MetricChange]:
        """Return the recall metrics that fell by more than `tolerance` on the questions in both reports."""
        metric_changes: list[MetricChange] = []
        for name in (name for name in self.runs if name in baseline.runs):
            baseline_results = {result.key: result for result in baseline.runs[name].outcomes}
            shared_results = (result for result in self.runs[name].outcomes if result.key in baseline_results)
            changes = _aggregate_metrics(
                _compute_differences(baseline_results[result.key], result) for result in shared_results
            )
            metric_changes += [
                MetricChange(name, measure, changes[measure])
                for measure in changes
                if measure.startswith(_REGRESSION_METRIC_PREFIXES)
            ]
        if not metric_changes:
            raise InputError(
                "baseline: nothing can be compared. It needs a setup of the same name, "
                "some of the same answerable questions, and the same k."
            )
        return [metric for metric in metric_changes if round(metric.change.value, 9) < -tolerance]


def _compute_differences(before: QueryResult, after: QueryResult) -> dict[str, float]:
    return {
        name: value - before.measures[name]
        for name, value in after.measures.items()
        if name in before.measures and not name.endswith("_ms")
    }


def _aggregate_metrics(rows: Iterable[dict[str, float]]) -> Metrics:
    """Aggregate per-question metrics: p50 and p95 for latencies, and the mean for all others."""
    columns = defaultdict(list)
    for row in rows:
        for name, value in row.items():
            columns[name].append(value)
    metrics: Metrics = {}
    for name, values in columns.items():
        if name.endswith("_ms"):
            metrics |= {f"{name}_p{percent}": compute_percentile(values, percent) for percent in (50, 95)}
        else:
            metrics[name] = estimate_mean(values)
    return metrics
