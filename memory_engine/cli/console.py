"""Terminal and JSON output. Stored text is never interpreted as markup or terminal control codes."""

import json
import re
from collections.abc import Iterable, Sequence

from pydantic_core import to_jsonable_python
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TimeRemainingColumn
from rich.table import Table

from memory_engine import Memory

stdout = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
stderr = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def sanitize_text(text: object) -> str:
    """Return `text` with control characters replaced by U+FFFD."""
    return _CONTROL_CHARACTERS.sub("\ufffd", str(text).replace("\r\n", "\n"))


def print_json(value: object) -> None:
    print(json.dumps(to_jsonable_python(value), ensure_ascii=False, indent=2))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(box=None, header_style="bold", pad_edge=False)
    for heading in headings:
        table.add_column(heading, overflow="fold")
    for row in rows:
        table.add_row(*map(sanitize_text, row))
    stdout.print(table, soft_wrap=False)


def create_progress_bar() -> Progress:
    columns = (*Progress.get_default_columns()[:2], MofNCompleteColumn(), TimeRemainingColumn())
    return Progress(*columns, console=stderr, transient=True, disable=not stderr.is_terminal)


def flush_with_progress(memory: Memory) -> None:
    """Call `memory.flush` with a progress bar, and report the jobs that did not finish."""
    total = memory.count_unembedded_passages()
    with create_progress_bar() as progress:
        task = progress.add_task("Embedding", total=total)
        unfinished_jobs = memory.flush(
            on_progress=lambda: progress.update(task, completed=total - memory.count_unembedded_passages())
        )
    if unfinished_jobs:
        stderr.print(
            f"All data is stored. These jobs did not finish and will be retried: {', '.join(unfinished_jobs)}."
        )
