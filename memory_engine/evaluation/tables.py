"""Formatting of a report as text tables, for the terminal and the HTML page."""

from collections.abc import Mapping
from typing import NamedTuple, get_args

from memory_engine.evaluation.datasets import QuestionSource
from memory_engine.evaluation.metrics import Estimate
from memory_engine.evaluation.report import Metrics, Report
from memory_engine.evaluation.trial import LossStage

_METRIC_ORDER = """
    recall ndcg mrr kept_recall false_recall session_recall all_sessions session_ndcg session_mrr
    in_context in_profile tokens precision search_ms_p50 search_ms_p95 context_ms_p50 context_ms_p95
""".split()
_QUESTION_SOURCE_NOTES: Mapping[QuestionSource, str] = {
    "labelled": "The questions and their evidence come from the data set.",
    "csv": "The questions come from a CSV file, and the evidence is wherever the answer text occurs.",
    "llm": "An LLM wrote the questions, each from one sentence of the data.",
    "extracted": (
        "The questions were extracted from sentences of the data, without an LLM. They are not like users' "
        "questions: they favour keyword matching. Use them to detect regressions, not to predict recall."
    ),
}


class Table(NamedTuple):
    """A table with a column for each setup, and rows keyed by label."""

    title: str
    columns: list[str]
    rows: dict[str, list[str]]


def build_tables(report: Report) -> list[Table]:
    """Return the non-empty tables of `report`: overall, by question group, and paired differences."""
    runs, depth = report.runs, report.plan.depth
    reference_name, *other_names = runs
    primary_metrics = [f"recall@{depth}", f"kept_recall@{depth}", "false_recall"]
    primary_metrics += [f"in_context@{budget}" for budget in report.plan.budgets[-1:]]
    all_tables = [
        _build_metric_table("All questions", {name: run.figures for name, run in runs.items()}),
        *(_build_group_table(report, measure) for measure in primary_metrics),
        _build_loss_table(report),
        _build_metric_table(
            f"Difference from {reference_name}",
            {name: runs[name].differences for name in other_names},
            sign="+",
        ),
    ]
    return [table for table in all_tables if table.rows]


def cell(measure: str, estimate: Estimate | None, sign: str = "") -> str:
    """Format an estimate with its confidence interval, as in ".812 [.790, .834]".

    Args:
        measure: The metric name, which determines the precision.
        estimate: The value to format.
        sign: "+" to show the sign of positive values.

    Returns:
        The formatted text, or "-" if `estimate` is None.
    """
    if estimate is None:
        return "-"
    if estimate.interval is None:
        return f"{estimate.value:.1f}"
    format_spec = f"{sign}.0f" if measure.startswith("tokens") else f"{sign}.3f"
    low, high = estimate.interval
    return f"{estimate.value:{format_spec}} [{low:{format_spec}}, {high:{format_spec}}]".replace("0.", ".")


def _build_metric_table(title: str, columns: Mapping[str, Metrics], sign: str = "") -> Table:
    def get_sort_key(measure: str) -> tuple[int, int]:
        name, _, cutoff = measure.partition("@")
        return _METRIC_ORDER.index(name), int(cutoff or 0)

    measures = sorted({measure for metrics in columns.values() for measure in metrics}, key=get_sort_key)
    rows = {
        measure: [cell(measure, metrics.get(measure), sign) for metrics in columns.values()]
        for measure in measures
    }
    return Table(title, list(columns), rows)


def _build_group_table(report: Report, measure: str) -> Table:
    runs = list(report.runs.values())
    rows = {
        f"{group} ({metrics[measure].count})": [cell(measure, run.by_group[group][measure]) for run in runs]
        for group, metrics in runs[0].by_group.items()
        if measure in metrics
    }
    return Table(f"{measure} by kind", list(report.runs), rows)


def _build_loss_table(report: Report) -> Table:
    counts = [run.count_losses() for run in report.runs.values()]
    stages = get_args(LossStage.__value__) if any(counts) else ()
    rows = {stage: [str(run_counts[stage]) for run_counts in counts] for stage in stages}
    return Table("Missed evidence by stage", list(report.runs), rows)


def format_recommendation(report: Report) -> str:
    """Return a sentence on the recommended threshold of the first run."""
    run = next(iter(report.runs.values()))
    if (threshold := run.recommended_threshold) is None:
        return "A threshold recommendation needs questions both with and without evidence."
    point, is_extracted = run.at_threshold(threshold), "extracted" in report.question_sources
    return (
        f"Recommended threshold: {threshold:.2f}. It keeps a recall of {point.recall:.3f} out of "
        f"{run.at_threshold(0).recall:.3f}, and {point.false_recall:.0%} of unanswerable questions get a hit."
    ) + (" Confirm it on real questions, which can score lower than extracted ones." if is_extracted else "")


def format_headline(report: Report) -> str:
    results = next(iter(report.runs.values())).outcomes
    answerable_count = sum(bool(result.evidence) for result in results)
    return (
        f"Questions: {answerable_count:,} with evidence, {len(results) - answerable_count:,} without. "
        + "".join(f"{_QUESTION_SOURCE_NOTES[source]} " for source in report.question_sources)
        + "Brackets hold 95% bootstrap intervals."
    )
