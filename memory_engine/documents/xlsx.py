"""Reader for Excel workbooks."""

import datetime
import re
from collections import Counter
from contextlib import closing
from decimal import ROUND_HALF_UP, Decimal, localcontext
from typing import Any

import openpyxl
from openpyxl.utils.cell import range_boundaries
from openpyxl.utils.escape import unescape

from memory_engine.core.results import Block
from memory_engine.core.validation import check_size
from memory_engine.documents.office import convert_package_errors, read_package, write_package
from memory_engine.documents.outline import Outline, format_omissions
from memory_engine.documents.records import MAX_ROWS, Row, convert_rows

MAX_UNCOMPRESSED_BYTES = 100_000_000  # sheets are parsed as a stream
_MAX_CELLS = 5_000_000
_MERGED_RANGE = re.compile(rb'<(?:\w+:)?mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"')
_FORMULA_WITHOUT_VALUE = re.compile(rb'<c (?![^>]*t="str")[^>]*><f[^<]*(?:</f>)?(?:<v ?/>|<v></v>)?</c>')
_OMITTED_PARTS = {
    "sheets' comments": re.compile(r"xl/(?:comments/)?comments?\d*\.xml"),
    "charts": re.compile(r"xl/charts/chart\w*\.xml"),
    "images": re.compile(r"xl/media/.+"),
}
_FORMAT_LITERAL = re.compile(r'"([^"]*)"|\[\$([^\]-]*)[^\]]*\]|\\(.)|\[[^\]]*\]|[_*].')
_FORMAT_DIGITS = re.compile(r"(?P<integer>[#0]+(?:,[#0]+)*)(?:\.(?P<fraction>[0#]+))?")


def read_xlsx(data: bytes, *, name: str) -> Outline:
    """Parse the visible sheets of a workbook as one block for each row. Formulas are not evaluated."""
    blocks: list[Block] = []
    notes: list[str] = []
    with convert_package_errors(name, "Excel workbook"):
        parts = read_package(data, name, MAX_UNCOMPRESSED_BYTES)
        omissions = Counter(
            {
                kind: sum(bool(pattern.fullmatch(path)) for path in parts)
                for kind, pattern in _OMITTED_PARTS.items()
            }
        )
        workbook = openpyxl.load_workbook(
            write_package(parts), read_only=True, data_only=True, keep_links=False
        )
        with closing(workbook):
            sheets: list[Any] = list(workbook.worksheets)
            for sheet in sheets:
                if sheet.sheet_state != "visible":
                    notes.append(f"Not indexed: the hidden sheet {sheet.title!r}.")
                    continue
                xml = parts[sheet._worksheet_path]
                omissions["formulas with no saved result"] += len(_FORMULA_WITHOUT_VALUE.findall(xml))
                rows = _read_rows(sheet, name)
                _fill_merged_cells(rows, _MERGED_RANGE.findall(xml), name)
                blocks += convert_rows(rows, (sheet.title,), name, notes)
        omissions["text boxes"] = sum(
            xml.count(b"txBody>") // 2 for path, xml in parts.items() if "/drawings/" in path
        )
    return Outline(None, tuple(blocks), (*notes, *format_omissions(omissions)))


def _read_rows(sheet: Any, name: str) -> list[Row]:
    sheet.reset_dimensions()  # incorrect stored dimensions would truncate the sheet
    rows: list[Row] = []
    cell_count = 0
    for number, cells in enumerate(sheet.iter_rows(), 1):
        cell_count += len(cells) or 1
        check_size(
            name, cell_count, _MAX_CELLS, "cells", "Delete unused rows and columns, or split the file."
        )
        row = ["" if cell.value is None else _format_cell(cell) for cell in cells]
        if any(row):  # formatted rows without values can extend to the end of the sheet
            check_size(name, number, MAX_ROWS, "rows", "Split the file.")
            rows.extend([] for _ in range(number - 1 - len(rows)))
            rows.append(row)
    return rows


def _fill_merged_cells(rows: list[Row], ranges: list[bytes], name: str) -> None:
    """Repeat the value of each merged range in its rows, and in its columns unless it is a title or a note."""
    cell_count = 0
    for merged_range in ranges:
        left, top, right, bottom = (bound or 1 for bound in range_boundaries(merged_range.decode()))
        if top > len(rows) or left > len(rows[top - 1]):
            continue
        first_row = rows[top - 1]
        is_group_label = (
            top <= 10 and len({*first_row} - {""}) > 1 and top == bottom and not _has_data_above(rows, top)
        )
        right = right if is_group_label else left
        cell_count += (min(bottom, len(rows)) - top + 1) * right
        check_size(name, cell_count, _MAX_CELLS, "merged cells", "Unmerge them.")
        for row in rows[top - 1 : bottom if len({*first_row} - {""}) > 1 else top]:
            row.extend([""] * (right - len(row)))
            row[left - 1 : right] = [first_row[left - 1]] * (right - left + 1)


def _has_data_above(rows: list[Row], row_number: int) -> bool:
    return any(len({*row} - {""}) > 1 for row in rows[: row_number - 1])


def _format_cell(cell: Any) -> str:
    match value := cell.value:
        case str():
            return unescape(value).replace("\r\n", "\n").strip()
        case bool():
            return str(value).upper()
        case datetime.datetime():
            return value.isoformat(" ", "seconds").removesuffix(" 00:00:00")
        case int() | float():
            return _format_number(value, cell.number_format)
    return str(value)


def _format_number(value: float, number_format: str | None) -> str:
    """Apply the parts of an Excel number format that carry meaning: percent, units, padding and decimals."""
    plain_text = f"{value:.15g}" if isinstance(value, float) else str(value)
    if not number_format or number_format in ("General", "@"):
        return plain_text
    literals: list[str] = []

    def extract_literal(match: re.Match[str]) -> str:
        literals.append(match[1] or match[2] or match[3] or "")
        return "\0"

    pattern = (
        _FORMAT_LITERAL.sub(extract_literal, number_format).split(";")[0].replace("General", "0.##########")
    )
    digits = _FORMAT_DIGITS.search(pattern)
    if not digits or re.search(r"[0#?,Ee]", pattern[digits.end() :]):  # scientific, fractional or scaled
        return plain_text
    fraction = digits["fraction"] or ""
    with localcontext(rounding=ROUND_HALF_UP):
        number = abs(Decimal(plain_text)) * (100 if "%" in pattern else 1)
        whole, _, decimals = f"{number:.{len(fraction)}f}".partition(".")
    decimals = decimals.rstrip("0").ljust(fraction.count("0"), "0")
    text = whole.zfill(digits["integer"].count("0")) + (f".{decimals}" if decimals else "")
    text = pattern[: digits.start()] + text + pattern[digits.end() :]
    return "-" * (value < 0) + re.sub("\0", lambda _: literals.pop(0), text).strip()
