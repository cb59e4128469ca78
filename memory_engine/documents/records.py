"""Conversion of spreadsheet rows to blocks: one for each row, with its column names."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise, zip_longest

from memory_engine.core.results import Block
from memory_engine.core.validation import MAX_DOCUMENT_CHARS, check_size
from memory_engine.documents.tables import merge_header_rows

MAX_ROWS = 200_000
_HEADER_SEARCH_ROWS = 50
_MAX_PREAMBLE_ROWS = 12
_MAX_KEY_CHARS = 120
_MAX_LABEL_CHARS = 200
_MAX_UNIT_CHARS = 12
_NUMERIC_VALUE = re.compile(r"[-+(]?[$€£¥￥]? ?\d[\d ,.:/-]*[%)]?")
_PERIOD_LABEL = re.compile(r"(?:19|20)\d\d(?:[-/]\d\d?){0,2}")
_SENTENCE = re.compile(r"(?s).{25,}[.!]|.{5,}[。！]")

type Row = list[str]


@dataclass(slots=True)
class _Table:
    """The rows under one header, by row number. `labels` is empty if there is no header."""

    captions: list[str]
    labels: Row
    rows: dict[int, Row] = field(default_factory=dict)


def convert_rows(rows: Sequence[Row], headings: tuple[str, ...], name: str, notes: list[str]) -> list[Block]:
    """Return the blocks of a sheet, and append to `notes`. `name` identifies the sheet in errors.

    The last heading of each block is the row's value in a column of unique values. The chunker does not merge
    blocks with different headings, so each row is a separate hit.
    """
    blocks: list[Block] = []
    char_count = 0
    for table in _split_tables(rows):
        blocks.extend(Block(caption, headings) for caption in table.captions)
        if not table.labels and any(_count_cells(row) > 1 for row in table.rows.values()):
            notes.append(f"No header row was found{''.join(f' in {sheet!r}' for sheet in headings)}.")
        key_column = _find_key_column(table)
        for number, row in table.rows.items():
            if not table.labels:
                text = " | ".join(filter(None, row))
            else:
                cells = enumerate(zip_longest(table.labels[: len(row)], row, fillvalue=""), 1)
                text = "\n".join(
                    f"{label or f'Column {index}'}: {value}" for index, (label, value) in cells if value
                )
            char_count += len(text)
            check_size(name, char_count, MAX_DOCUMENT_CHARS, "characters", "Split the file.")
            key = (
                f"Row {number}" if key_column is None else " ".join(row[key_column].split())[:_MAX_KEY_CHARS]
            )
            blocks.append(
                Block(
                    text,
                    (
                        *headings,
                        *(caption[:_MAX_KEY_CHARS] for caption in table.captions if len(table.captions) == 1),
                        key,
                    ),
                    whole=True,
                )
            )
        if not table.rows and table.labels:
            blocks.append(Block(" | ".join(filter(None, table.labels)), headings))
    return blocks


def _count_cells(row: Row) -> int:
    return len(row) - row.count("")


def _split_tables(rows: Sequence[Row]) -> Iterator[_Table]:
    """Yield the tables of a sheet. A table ends where a blank row is followed by a different header."""
    table, start = _start_table(rows, 0)
    index = start
    while index < len(rows):
        row = rows[index]
        if (
            any(row)
            and table.rows
            and not any(rows[index - 1])
            and _starts_new_table(table, rows[index : index + 3])
        ):
            yield table
            table, index = _start_table(rows, index)
            continue
        if any(cell.strip("-=_ ") for cell in row) and row != table.labels:
            table.rows[index + 1] = row
        index += 1
    yield table


def _start_table(rows: Sequence[Row], start: int) -> tuple[_Table, int]:
    """Return a table with the title rows and header at `start`, and the index of its first data row."""
    while start < len(rows) and not any(rows[start]):
        start += 1
    window = rows[start : start + _HEADER_SEARCH_ROWS]
    # The width is that of the first group of consecutive rows that has several columns.
    width = 0
    for row, next_row in pairwise([*window, []]):
        width = max(width, _count_cells(row))
        if (
            width > 1
            and min(_count_cells(row), _count_cells(next_row)) > 1
            and _count_cells(next_row) <= width
        ):
            break
    min_header_cells = width // 2 + 1 if width > 2 else 2
    if width == 2:  # rows such as "Author, Li" can precede a wider table
        wider_headers = (
            row
            for row, next_row in pairwise(window[:_MAX_PREAMBLE_ROWS])
            if _count_cells(row) >= _count_cells(next_row) > 2 and _is_header(row)
        )
        min_header_cells = max(min_header_cells, _count_cells(next(wider_headers, [])))
    if width < 2:
        return _Table([], []), start
    offset = next(index for index, row in enumerate(window) if _count_cells(row) >= min_header_cells)
    captions = [" ".join(filter(None, row)) for row in window[:offset] if any(row)]
    labels, index = window[offset], start + offset + 1
    if not _is_header(labels):
        return _Table(captions, []), index - 1
    has_groups = any(first and first == second for first, second in pairwise(labels))
    if has_groups and index + 1 < len(rows) and _is_header(rows[index]):
        labels, index = merge_header_rows([labels, rows[index]]), index + 1
    elif (
        offset and any((groups := window[offset - 1])[2:]) and _count_cells(groups) > 1 and _is_header(groups)
    ):
        # In CSV, a label that was merged across columns is only in the first of them.
        groups = list(accumulate([*groups, *[""] * len(labels)], _choose_group_label))
        labels, captions = merge_header_rows([groups[: len(labels)], labels]), captions[:-1]
    if index + 1 < len(rows) and _is_units_row(rows[index], rows[index + 1]):
        pairs = zip_longest(labels, rows[index], fillvalue="")
        labels, index = (
            [f"{label} ({unit.strip('()')})" if unit else label for label, unit in pairs],
            index + 1,
        )
    return _Table(captions, [" ".join(label.split()) for label in labels]), index


def _choose_group_label(previous: str, cell: str) -> str:
    return cell or previous


def _is_header(row: Row) -> bool:
    """Return False if `row` has numbers other than periods, has sentences, or starts with a question."""
    has_numbers = any(_NUMERIC_VALUE.fullmatch(cell) and not _PERIOD_LABEL.fullmatch(cell) for cell in row)
    has_prose = any(len(cell) > _MAX_LABEL_CHARS or _SENTENCE.fullmatch(cell) for cell in row)
    return not (has_numbers or has_prose or "".join(row[:1]).endswith(("?", "？")))


def _is_units_row(row: Row, next_row: Row) -> bool:
    """Return whether `row` has only short labels, each above a number, such as "kg" and "$"."""
    pairs = [(cell, below) for cell, below in zip_longest(row, next_row, fillvalue="") if cell]
    return bool(pairs) and all(
        len(cell) <= _MAX_UNIT_CHARS
        and not _NUMERIC_VALUE.fullmatch(cell)
        and _NUMERIC_VALUE.fullmatch(below)
        for cell, below in pairs
    )


def _starts_new_table(table: _Table, rows: Sequence[Row]) -> bool:
    """Return whether `rows` start with an optional title, and then the header of another table."""
    has_title = _count_cells(rows[0]) == 1
    header, first_row = [*rows, [], []][has_title : has_title + 2]
    if _count_cells(header) < 2 or header == table.labels or not _is_header(header):
        return False
    if not _count_cells(header) >= _count_cells(first_row) > 1:
        return False
    # A data row can also follow a blank row, and have text such as "n/a" above a number.
    number_count = sum(bool(_NUMERIC_VALUE.fullmatch(cell)) for cell in first_row)
    has_other_width = _count_cells(header) == _count_cells(first_row) != _count_cells(table.labels)
    return number_count + has_title + has_other_width >= 2


def _find_key_column(table: _Table) -> int | None:
    """Return the first column in which every row has a different value, preferring text to numbers."""
    unique_columns = []
    for column in range(min(map(len, table.rows.values()), default=0))[:10]:
        values = {row[column][:_MAX_KEY_CHARS] for row in table.rows.values()}
        if len(values) == len(table.rows) and "" not in values:
            if not all(map(_NUMERIC_VALUE.fullmatch, values)):
                return column
            unique_columns.append(column)
    return unique_columns[0] if unique_columns else None
