"""Formatting of tables as Markdown, the form in which every reader stores them."""

from collections.abc import Iterable, Sequence
from itertools import zip_longest

from memory_engine.documents.wrapping import join_wrapped_lines


def format_table(rows: Iterable[Sequence[str]]) -> str:
    """Return a Markdown table with one line for each non-empty row. The first row is the header."""
    cell_rows = [[join_wrapped_lines(cell).replace("|", r"\|") for cell in row] for row in rows]
    if not (cell_rows := [row for row in cell_rows if any(row)]):
        return ""
    column_count = max(map(len, cell_rows))
    header = cell_rows[0] + [""] * (column_count - len(cell_rows[0]))
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * column_count, *cell_rows[1:]])


def merge_header_rows(rows: Iterable[Sequence[str]]) -> list[str]:
    """Return one label for each column of a header that has several rows, such as "Price / EUR"."""
    return [" / ".join(dict.fromkeys(filter(None, column))) for column in zip_longest(*rows, fillvalue="")]
