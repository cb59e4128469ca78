"""Reader for CSV and TSV files."""

import csv
import io
import re
from collections import Counter
from itertools import islice

from memory_engine.core.errors import InputError
from memory_engine.core.validation import MAX_DOCUMENT_CHARS, check_size
from memory_engine.documents.outline import Outline
from memory_engine.documents.records import MAX_ROWS, Row, convert_rows

_DELIMITERS = "\t;,|"  # in order of preference, since prose and decimal numbers often contain commas
_EXCEL_DIRECTIVE = re.compile(r'(?i)"?sep=(.)"?\n')
_SAMPLE_CHARS = 100_000


def read_csv(text: str, *, name: str) -> Outline:
    """Parse delimited `text` as one block for each row."""
    rows = parse_csv_rows(text, name=name)
    notes: list[str] = []
    blocks = convert_rows(rows, (), name, notes)
    return Outline(None, tuple(blocks), tuple(notes))


def parse_csv_rows(text: str, *, name: str) -> list[Row]:
    """Return the stripped cells of each row of `text`, detecting the delimiter."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_DOCUMENT_CHARS))
    if directive := _EXCEL_DIRECTIVE.match(text):
        delimiter, text = directive[1], "\n" + text[directive.end() :]
    else:
        delimiter = max(
            _DELIMITERS, key=lambda candidate: _count_aligned_rows(text[:_SAMPLE_CHARS], candidate)
        )
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    rows: list[Row] = []
    line_number = 1
    try:
        for row in reader:
            rows.append([cell.strip() for cell in row])
            check_size(name, len(rows), MAX_ROWS, "rows", "Split the file.")
            line_number = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{name}, line {line_number}: a quoted cell is not closed properly ({error}). "
            'Put the cell in quotes, and double each " inside it.'
        ) from None
    return rows


def _count_aligned_rows(sample: str, delimiter: str) -> int:
    """Return how many rows have the most common number of columns, among those with several columns."""
    reader = csv.reader(io.StringIO(sample), delimiter=delimiter, skipinitialspace=True)
    widths = [len(row) for row in islice(filter(None, reader), 200)]
    row_count = max(Counter(width for width in widths if width > 1).values(), default=0)
    is_single_column = widths[:1] == [1] and row_count < max(2, len(widths) / 3)
    return 0 if is_single_column else row_count
