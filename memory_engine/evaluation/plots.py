"""Plots of a benchmark report. Requires the `bench` extra."""

import warnings
from collections.abc import Sequence
from io import StringIO
from typing import Any

import numpy as np

from memory_engine.core.extras import require_extra
from memory_engine.evaluation.metrics import Estimate
from memory_engine.evaluation.report import Report, Run
from memory_engine.text.excerpts import truncate_line

with require_extra("bench"):
    from matplotlib import rc_context
    from matplotlib.axes import Axes
    from matplotlib.colors import to_hex
    from matplotlib.figure import Figure

_FRACTION_AXIS_LIMITS = (-0.03, 1.03)
_MARKERS = "os^vDx+<>ph*dPX"


def create_plots(report: Report) -> dict[str, Figure]:
    """Return every plot that `report` has metrics for, by title."""
    first_run, depth = next(iter(report.runs.values())), report.plan.depth
    plots = {}
    if f"recall@{depth}" in first_run.figures:
        plots["Recall by rank"] = plot_recall_by_rank(report)
        if report.plan.budgets:
            plots["Evidence for the tokens spent"] = evidence_by_tokens(report)
    if first_run.pipeline == "engine":
        plots[f"The threshold, for {next(iter(report.runs))}"] = threshold_curve(first_run)
    if any(f"recall@{depth}" in metrics for metrics in first_run.by_group.values()):
        plots["Recall by kind of question"] = by_kind(report, f"recall@{depth}")
    return plots


def plot_recall_by_rank(report: Report) -> Figure:
    figure, axes = _create_figure(
        xlabel="k", ylabel="recall@k, threshold off", xticks=report.plan.k, ylim=_FRACTION_AXIS_LIMITS
    )
    for run in report.runs.values():
        values, errors = _compute_error_bars([run.figures[f"recall@{k}"] for k in report.plan.k])
        axes.errorbar(report.plan.k, values, errors, capsize=3, fillstyle="none")
    return _add_legend(figure, axes, report)


def by_kind(report: Report, measure: str) -> Figure:
    """Plot a metric for each question group and run.

    Args:
        report: The result of `benchmark`.
        measure: The metric name, such as "recall@10".

    Returns:
        A Matplotlib figure with 95% confidence intervals.
    """
    runs = list(report.runs.values())
    groups = [group for group, metrics in runs[0].by_group.items() if measure in metrics]
    figure, axes = _create_figure(xlabel=measure, xlim=_FRACTION_AXIS_LIMITS, ylim=(len(groups) - 0.5, -0.5))
    figure.set_figheight(max(3.6, 1 + len(groups) * (0.2 + 0.08 * len(runs))))
    for run, offset in zip(runs, np.linspace(-0.4, 0.4, len(runs) + 2)[1:-1], strict=True):
        values, errors = _compute_error_bars([run.by_group[group][measure] for group in groups])
        axes.errorbar(values, np.arange(len(groups)) + offset, xerr=errors, linestyle="none", markersize=4)
    axes.set_yticks(range(len(groups)), [_format_label(group) for group in groups])
    return _add_legend(figure, axes, report)


def evidence_by_tokens(report: Report) -> Figure:
    """Plot the fraction of evidence in the prompt against its mean token count.

    Args:
        report: The result of `benchmark`, with at least one budget in its plan.

    Returns:
        A Matplotlib figure with one point for each budget and run.
    """
    figure, axes = _create_figure(
        xlabel="mean tokens in the prompt", ylabel="evidence in the prompt", ylim=_FRACTION_AXIS_LIMITS
    )
    for run in report.runs.values():
        tokens = [run.figures[f"tokens@{budget}"].value for budget in report.plan.budgets]
        values, errors = _compute_error_bars(
            [run.figures[f"in_context@{budget}"] for budget in report.plan.budgets]
        )
        axes.errorbar(tokens, values, errors, capsize=3, fillstyle="none")
    axes.set_xlim(left=0)
    return _add_legend(figure, axes, report)


def threshold_curve(run: Run) -> Figure:
    """Plot recall and false recall against the score threshold.

    Args:
        run: One of a report's `runs`.

    Returns:
        A Matplotlib figure.
    """
    figure, axes = _create_figure(xlabel="threshold", ylabel="share", ylim=_FRACTION_AXIS_LIMITS)
    thresholds, *curves = zip(*(run.at_threshold(step / 50) for step in range(51)), strict=True)
    for label, curve in zip(("recall", "false recall"), curves, strict=True):
        if None not in curve:
            axes.plot(thresholds, curve, label=label, marker="")
    figure.legend(loc="outside right upper", frameon=False)
    return figure


def render_svg(figure: Figure) -> str:
    """Return `figure` as SVG with text elements, so that the browser's fonts render Chinese labels."""
    buffer = StringIO()
    with rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure.savefig(buffer, format="svg", metadata={"Date": None})
    return buffer.getvalue()


def _create_figure(**properties: object) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(7, 3.6), layout="constrained")
    axes = figure.add_subplot(**properties)
    axes.spines[["top", "right"]].set_visible(False)
    # Distinct markers keep overlapping series distinguishable.
    axes.set_prop_cycle(color=[to_hex(f"C{index}") for index in range(len(_MARKERS))], marker=list(_MARKERS))
    axes.grid(alpha=0.25)
    return figure, axes


def _compute_error_bars(estimates: Sequence[Estimate]) -> tuple[list[float], list[list[float]]]:
    """Return the values, and their lower and upper error bar lengths."""
    errors = [[abs(e.value - e.interval[bound]) if e.interval else 0 for e in estimates] for bound in (0, 1)]
    return [estimate.value for estimate in estimates], errors


def _add_legend(figure: Figure, axes: Axes, report: Report) -> Figure:
    names = [_format_label(name) for name in report.runs]
    handles: list[Any] = axes.containers  # Matplotlib accepts containers, but its annotations omit them
    figure.legend(handles, names, loc="outside right upper", frameon=False)
    return figure


def _format_label(text: str) -> str:
    """Truncate `text` and escape dollar signs, which Matplotlib parses as math delimiters."""
    return truncate_line(text, 32).replace("$", r"\$")
