"""Rendering of a report as a self-contained HTML page without scripts. Requires the `bench` extra."""

from base64 import b64encode

from memory_engine.core.extras import require_extra
from memory_engine.evaluation.plots import create_plots, render_svg
from memory_engine.evaluation.report import Report
from memory_engine.evaluation.tables import build_tables, format_headline, format_recommendation

with require_extra("bench"):
    from jinja2 import Environment, PackageLoader, StrictUndefined

_MAX_FAILURES = 20


def render_html_report(report: Report) -> str:
    environment = Environment(
        loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined
    )
    name, run = next(iter(report.runs.items()))
    return environment.get_template("report.html").render(
        report=report,
        headline=format_headline(report),
        recommendation=format_recommendation(report),
        plots={
            title: b64encode(render_svg(plot).encode()).decode()
            for title, plot in create_plots(report).items()
        },
        tables=build_tables(report),
        failures={
            f"Worst misses of {name}": run.get_worst_misses(_MAX_FAILURES),
            f"False recalls of {name}": run.get_false_recalls(_MAX_FAILURES),
        },
    )
