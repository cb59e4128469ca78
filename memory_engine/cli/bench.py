"""The `bench` command."""

from collections.abc import Callable
from functools import partial
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option, Typer

from memory_engine import InputError, Settings
from memory_engine.cli import options
from memory_engine.cli.console import create_progress_bar, print_table, sanitize_text, stderr, stdout
from memory_engine.core.errors import as_input_error

if TYPE_CHECKING:
    from memory_engine.evaluation.datasets import RecallSet
    from memory_engine.evaluation.report import Report

commands = Typer()

Writer = Callable[["Report"], str]

_SELECTION_HELP = "first-half, second-half, even, odd, or slices such as :15,-30:"
_LABEL_WIDTH, _COLUMN_WIDTH = 30, 24
_MAX_PRINTED_MISSES = 10


@commands.command()
def bench(
    data: Annotated[
        Path, Argument(help="A directory of documents, a store, an export, or a labelled data set.")
    ],
    compare: Annotated[
        list[str] | None,
        Option(
            help="Also run this: baselines, ablations, modes, one of them (bm25, textbook, no-vectors, "
            "cross-encoder, window...), name=value or a .toml file. Repeatable."
        ),
    ] = None,
    changes: Annotated[
        list[str] | None, Option("--set", help="A setting for every setup, as name=value. Repeatable.")
    ] = None,
    lines: Annotated[
        str, Option(help=f"Which memories of the file: {_SELECTION_HELP}", show_default=False)
    ] = ":",
    questions: Annotated[
        str, Option(help=f"Which questions of each: {_SELECTION_HELP}", show_default=False)
    ] = ":",
    questions_from: Annotated[
        Path | None, Option(help="Ask the questions of this CSV file or recall set instead.")
    ] = None,
    question_count: Annotated[
        int, Option(min=1, help="How many questions to generate without labels.")
    ] = 200,
    save_set: Annotated[
        Path | None,
        Option(help="Write the generated recall set here.", show_default="DATA.recall.json", dir_okay=False),
    ] = None,
    tenant: options.OptionalTenantId = None,
    user: options.OptionalUserId = None,
    k: Annotated[str, Option(help="The ranks to measure at.")] = "1,5,10",
    budgets: Annotated[str, Option(help="The token budgets to build contexts at.")] = "1000,2000,4000",
    context: Annotated[bool, Option(help="Build and measure contexts, which takes longer.")] = True,
    one_session: Annotated[
        bool, Option("--one-session", help="Store each memory as one conversation, and ask at its end.")
    ] = False,
    output: Annotated[Path | None, Option(help="Write the JSON report here.", dir_okay=False)] = None,
    html: Annotated[Path | None, Option(help="Write the HTML report here.", dir_okay=False)] = None,
    baseline: Annotated[
        Path | None, Option(help="Exit with 1 if recall is below this JSON report's.")
    ] = None,
    tolerance: Annotated[float, Option(min=0, max=1, help="How far recall may fall.")] = 0.01,
    cache: Annotated[
        Path | None,
        Option(help="The directory for cached vectors and results.", show_default="in model_cache"),
    ] = None,
    resume: Annotated[bool, Option("--resume", help="Reuse what an identical run has finished.")] = False,
    config: options.Config = None,
    as_json: options.AsJson = False,
) -> None:
    """Measure recall on your data, with or without labelled questions. Needs no LLM."""
    from memory_engine.evaluation.bench import benchmark
    from memory_engine.evaluation.corpora import read_corpus
    from memory_engine.evaluation.report import Report
    from memory_engine.evaluation.selection import select
    from memory_engine.evaluation.setups import parse_setting_overrides, read_setups
    from memory_engine.evaluation.trial import Plan

    # Validate every option before the benchmark starts.
    settings = options.load_settings(config).replace(
        **(parse_setting_overrides(",".join(changes)) if changes else {})
    )
    setups = read_setups(["engine", *(compare or ())], settings)
    with as_input_error("--"):
        plan = Plan.model_validate(
            {"k": k.split(","), "budgets": budgets.split(",") if context else (), "one_session": one_session}
        )
    baseline_report = Report.from_file(baseline) if baseline else None
    writers: list[tuple[Path, Writer]] = [(output, _to_json)] if output else []
    writers += [(html, _load_html_writer())] if html else []
    for file in filter(None, (output, html, save_set)):
        if file.resolve() in (path.resolve() for path in (data, questions_from, baseline, config) if path):
            raise InputError(f"{file}: the output would overwrite an input file. Choose another path.")
        file.parent.mkdir(parents=True, exist_ok=True)
    sets, problems = read_corpus(data, tenant=tenant, user=user)
    for problem in problems:
        stderr.print(sanitize_text(f"Not read: {problem}"))
    sets = select(sets, lines=lines)
    if questions_from:
        sets = _replace_questions(sets, questions_from)
    elif sets and not any(recall_set.questions for recall_set in sets):
        sets = _generate_and_save_questions(sets, question_count, settings, data, save_set)
    sets = select(sets, questions=questions)

    with create_progress_bar() as progress:
        task = progress.add_task(
            "Querying", total=len(setups) * sum(len(recall_set.questions) for recall_set in sets)
        )
        report = benchmark(
            sets,
            setups,
            plan,
            title=data.resolve().name,
            cache=cache or settings.model_cache / "bench",
            resume=resume,
            on_progress=partial(progress.advance, task),
        )
    for file, write in writers:
        file.write_text(write(report), "utf-8")
    if as_json:
        print(_to_json(report))
    else:
        _print_tables(report)
    if baseline_report:
        _exit_on_regression(report, baseline_report, tolerance)


def _replace_questions(sets: list[RecallSet], file: Path) -> list[RecallSet]:
    from memory_engine.evaluation.datasets import read_sets
    from memory_engine.evaluation.question_csv import add_csv_questions
    from memory_engine.evaluation.selection import replace_questions

    if file.suffix.lower() in (".csv", ".tsv"):
        return add_csv_questions(sets, file)
    question_sets = list(read_sets(file))
    return [replace_questions(recall_set, question_sets) for recall_set in sets]


def _generate_and_save_questions(
    sets: list[RecallSet], question_count: int, settings: Settings, data: Path, output_file: Path | None
) -> list[RecallSet]:
    """Return `sets` with generated questions. The default file never replaces one with other content."""
    from memory_engine.evaluation.datasets import serialize_sets
    from memory_engine.evaluation.question_generation import generate_questions
    from memory_engine.models.llm import load_llm

    sets = generate_questions(sets, count=question_count, llm=load_llm(settings, None))
    content, stem = serialize_sets(sets), data.resolve().stem
    default_files = (Path(f"{stem}{f'-{number}' if number > 1 else ''}.recall.json") for number in count(1))
    file = output_file or next(
        path for path in default_files if not path.exists() or path.read_bytes() == content
    )
    file.touch(0o600)
    file.write_bytes(content)
    stderr.print(sanitize_text(f"Saved the questions and data to {file}. Edit it, and run bench on it."))
    return sets


def _to_json(report: Report) -> str:
    return report.model_dump_json(indent=1)


def _load_html_writer() -> Writer:
    from memory_engine.evaluation.html_report import render_html_report

    return render_html_report


def _print_tables(report: Report) -> None:
    from memory_engine.evaluation.tables import build_tables, format_headline, format_recommendation

    stdout.print(format_headline(report))
    columns_per_table = max(1, (stdout.width - _LABEL_WIDTH) // _COLUMN_WIDTH)
    for table in build_tables(report):
        for start in range(0, len(table.columns), columns_per_table):
            column_slice = slice(start, start + columns_per_table)
            stdout.print()
            print_table(
                [sanitize_text(heading) for heading in (table.title, *table.columns[column_slice])],
                ([label, *cells[column_slice]] for label, cells in table.rows.items()),
            )
    if misses := next(iter(report.runs.values())).get_worst_misses(_MAX_PRINTED_MISSES):
        stdout.print()
        print_table(
            ["Worst misses", "Lost at", "Evidence"],
            ([miss.question, stage, label] for miss in misses for label, stage in miss.lost_at.items()),
        )
    stdout.print(f"\n{format_recommendation(report)}")


def _exit_on_regression(report: Report, baseline: Report, tolerance: float) -> None:
    from memory_engine.evaluation.tables import cell

    drops = report.find_regressions(baseline, tolerance)
    for run, measure, change in drops:
        description = f"{run}: {measure} fell: {cell(measure, change, '+')} on {change.count} questions."
        stderr.print(sanitize_text(description), style="red")
    if drops:
        raise Exit(1)
    stderr.print(f"No recall is more than {tolerance} below the baseline's.")
