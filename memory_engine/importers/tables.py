"""Reader for CSV, TSV and Excel chat logs."""

import csv
import warnings
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import chain, islice
from typing import IO, TextIO

from memory_engine import InputError
from memory_engine.core.validation import MAX_MESSAGE_BYTES
from memory_engine.importers.fields import ColumnMapping
from memory_engine.importers.report import ImportReport

MAX_HEADER_ROWS = 50

type Row = tuple[str, list[str]]
type Records = Iterator[tuple[str, dict[str, str]]]

_DELIMITERS = ",\t;|，"


class TableReader:
    def __init__(self, column_mapping: ColumnMapping, report: ImportReport) -> None:
        self._column_mapping = column_mapping
        self._report = report

    def read_delimited(self, name: str, text: TextIO) -> Records:
        """Yield the rows of a delimited file, using the first delimiter that produces a header row."""
        csv.field_size_limit(max(csv.field_size_limit(), MAX_MESSAGE_BYTES))
        lines = iter(lambda: text.readline(MAX_MESSAGE_BYTES), "")
        leading_rows: list[str] = []
        for number, line in enumerate(islice(lines, MAX_HEADER_ROWS), 1):
            leading_rows.append(line[:200].strip())
            for delimiter in _DELIMITERS:
                cells = next(csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True), [])
                if self._is_header(header := [cell.strip() for cell in cells]):
                    yield from self._build_records(
                        header, self._read_csv_rows(name, lines, delimiter, number)
                    )
                    return
        if any(line.startswith(("{", "[{")) or line == "[" for line in leading_rows):
            raise InputError(f"{name}: not valid JSON, since the file starts with {leading_rows[0]!r}.")
        raise self._build_header_error(name, leading_rows)

    def read_workbook(self, name: str, file: IO[bytes]) -> Records:
        """Yield the rows of every visible sheet that has a header row."""
        leading_rows: list[str] = []
        has_header = False
        for title, rows in _read_sheets(name, file):
            for _, cells in islice(rows, MAX_HEADER_ROWS):
                leading_rows.append(", ".join(filter(None, cells))[:200])
                if self._is_header(cells):
                    has_header = True
                    yield from self._build_records(cells, rows)
                    break
            else:
                self._report.notes[f"{name}: the sheet {title!r} is no chat log, and was left out"] += 1
        if not has_header:
            raise self._build_header_error(name, leading_rows)

    def _is_header(self, cells: Sequence[str]) -> bool:
        required_fields = {"role", "content", *self._column_mapping.columns}
        return self._column_mapping.resolve_keys(cells).keys() >= required_fields

    def _build_header_error(self, name: str, leading_rows: list[str]) -> InputError:
        requested_columns = [repr(column) for column in self._column_mapping.columns.values()]
        widest_row = max(leading_rows, key=lambda line: sum(map(line.count, _DELIMITERS)), default="")
        return InputError(
            f"{name}: none of its first {MAX_HEADER_ROWS} rows is a header with a role and a "
            f"content column{''.join(f', and {column}' for column in requested_columns)}. "
            f"The closest match is {widest_row!r}. Specify the columns with --role-column and --content-column."
        )

    def _read_csv_rows(
        self, name: str, lines: Iterable[str], delimiter: str, line_offset: int
    ) -> Iterator[Row]:
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
        while True:
            location = f"{name}, line {line_offset + reader.line_num + 1}"
            try:
                yield location, [cell.strip() for cell in next(reader)]
            except StopIteration:
                return
            except csv.Error as error:
                self._report.add_problem(
                    location,
                    f"a quoted cell is not closed properly by line {line_offset + reader.line_num} ({error}). "
                    'Put the cell in quotes, and double each " inside it.',
                )

    def _build_records(self, header: list[str], rows: Iterable[Row]) -> Records:
        """Yield each data row as a dict by column label, skipping separator rows and repeated headers."""
        label_counts = Counter[str]()
        labels = []
        for number, label in enumerate(header, 1):
            labels.append(label if label and not label_counts[label] else f"column {number}")
            label_counts[label] += 1
        column_count = max(number for number, label in enumerate(header, 1) if label)
        keys, session = self._column_mapping.resolve_keys(labels), ""
        for location, cells in rows:
            if not any(cell.strip("-=_ ") for cell in cells) or cells[:column_count] == header[:column_count]:
                continue
            record = dict(zip(labels, chain(cells, [""] * len(labels)), strict=False))
            if any(cells[column_count:]):
                self._report.add_problem(location, "the row has more cells than the header. Quote its text.")
            elif not record[keys["content"]] and not record[keys["role"]]:
                self._report.skipped["a row with neither role nor content"] += 1
            elif len(cells) <= labels.index(keys["content"]):
                self._report.add_problem(location, "the row ends before the content column.")
            else:
                if "session" in keys:  # merged cells leave it blank in all rows but the first
                    if session and not record[keys["session"]]:
                        self._report.notes["rows without a session were given that of the row above"] += 1
                    session = record[keys["session"]] = record[keys["session"]] or session
                yield location, record


def _read_sheets(name: str, file: IO[bytes]) -> Iterator[tuple[str, Iterator[Row]]]:
    import openpyxl

    with _convert_workbook_errors(name), warnings.catch_warnings(action="ignore"):  # styles are not read
        workbook = openpyxl.load_workbook(file, read_only=True, data_only=True)
    with closing(workbook):
        for sheet in workbook.worksheets:
            if sheet.sheet_state == "visible":
                sheet.reset_dimensions()  # incorrect stored dimensions would truncate the sheet
                yield sheet.title, _read_sheet_rows(f"{name}, sheet {sheet.title}", sheet.values)


def _read_sheet_rows(name: str, rows: Iterable[Sequence[object]]) -> Iterator[Row]:
    from openpyxl.utils.escape import unescape

    with _convert_workbook_errors(name):
        for number, row in enumerate(rows, 1):
            cells = ["" if cell is None else unescape(str(cell)).replace("\r\n", "\n") for cell in row]
            yield f"{name}, row {number}", [cell.strip() for cell in cells]


@contextmanager
def _convert_workbook_errors(name: str) -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, SyntaxError, ValueError, LookupError, TypeError, OSError) as error:
        raise InputError(f"{name}: the workbook is corrupt ({error}). Save it again, or as CSV.") from None
