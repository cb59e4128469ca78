"""Extraction of ruled tables. pdfplumber finds the cells, from the lines and the text that PDFium reads.

pdfplumber's own parser is not used: it is several times slower, and splits words in which glyphs overlap.
"""

import ctypes
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from typing import Any

import pypdfium2.raw as pdfium
from pdfplumber import table as table_finder

from memory_engine.documents.pdf_lines import WORD, WRAP_HYPHEN, Cell, Line, PageText, normalize_glyphs
from memory_engine.documents.tables import format_table, merge_header_rows

_TOLERANCE = 3  # in points; pdfplumber's default
_MAX_SEGMENTS = 20_000  # a page with more is a drawing
_MAX_INTERSECTIONS = 5_000
_MAX_CELL_CHARS = 2_000  # a larger cell is a frame of the page layout
_MIN_COLUMN_WIDTH = 8

type Box = tuple[float, float, float, float]
"""Left, top, right and bottom. As in pdfplumber, the vertical axis points down."""
type Span = tuple[int, int]
type Segment = tuple[complex, complex]
type _Edge = dict[str, Any]


def read_segments(path: Any, matrix: Any) -> Iterator[Segment]:
    """Yield the straight segments of the PDFium path object `path`, transformed by `matrix`."""
    x, y = ctypes.c_float(), ctypes.c_float()
    first = previous = 0j
    for index in range(min(pdfium.FPDFPath_CountSegments(path), _MAX_SEGMENTS)):
        segment = pdfium.FPDFPath_GetPathSegment(path, index)
        pdfium.FPDFPathSegment_GetPoint(segment, x, y)
        point, kind = complex(*matrix.on_point(x.value, y.value)), pdfium.FPDFPathSegment_GetType(segment)
        if kind == pdfium.FPDF_SEGMENT_MOVETO:
            first = point
        elif kind == pdfium.FPDF_SEGMENT_LINETO:
            yield previous, point
        if pdfium.FPDFPathSegment_GetClose(segment):
            yield point, first
        previous = point


def extract_tables(page_text: PageText, segments: Sequence[Segment]) -> Iterator[tuple[Line, list[Span]]]:
    """Yield each ruled table of a page, with the spans of `page_text.text` that it contains."""
    if not 4 <= len(segments) <= _MAX_SEGMENTS or not (
        words := [word.span() for word in WORD.finditer(page_text.text)]
    ):
        return
    rotation = page_text.get_rotation(words[len(words) // 2][0])
    grids = [_Grid(cells) for cells in _find_cells(segments, rotation)]
    if not (grids := [grid for grid in grids if len(grid.xs) > 2 and len(grid.ys) > 2]):
        return

    def find_cell(offset: int) -> list[Span] | None:
        center = sum(page_text.get_box(offset, rotation)) / 2
        cells = (grid.find_spans(center.real, -center.imag) for grid in grids)
        return next((spans for spans in cells if spans is not None), None)

    for start, end in words:
        if (spans := find_cell(start)) is find_cell(end - 1):
            if spans is not None:
                spans.append((start, end))
            continue
        for offset in range(start, end):  # the word overflows its cell, or no space separates two cells
            if offset > start and not _are_contiguous(page_text, offset, rotation):
                spans = find_cell(offset)
            if spans is not None:
                spans.append((offset, offset + 1))
    for grid in grids:
        rows = grid.build_rows(page_text.text)
        filled_row_count = sum(len(row) - row.count("") > 1 for row in rows)
        if filled_row_count > 1 and max(len(cell) for row in rows for cell in row) <= _MAX_CELL_CHARS:
            line = Line((Cell(format_table(rows), grid.xs[0], grid.xs[-1]),), -grid.ys[0], 0, is_table=True)
            yield line, [span for spans in grid.spans.values() for span in spans]


def _are_contiguous(page_text: PageText, offset: int, rotation: complex) -> bool:
    """Return whether the character at `offset` starts where the previous one ends."""
    previous, current = (page_text.get_box(index, rotation) for index in (offset - 1, offset))
    gap = min(corner.real for corner in current) - max(corner.real for corner in previous)
    return abs(gap) < 1


def _build_edge(orientation: str, left: float, top: float, right: float, bottom: float) -> _Edge:
    box = {"x0": left, "top": top, "x1": right, "bottom": bottom, "doctop": top}
    return box | {
        "width": right - left,
        "height": bottom - top,
        "orientation": orientation,
        "object_type": "line",
    }


def _find_cells(segments: Sequence[Segment], rotation: complex) -> list[list[Box]]:
    edges = []
    for start, end in ((start * rotation, end * rotation) for start, end in segments):
        (left, right), (top, bottom) = sorted((start.real, end.real)), sorted((-start.imag, -end.imag))
        if right - left < 0.5 and bottom - top >= 1:
            edges.append(_build_edge("v", left, top, left, bottom))
        elif bottom - top < 0.5 and right - left >= 1:
            edges.append(_build_edge("h", left, top, right, top))
    edges = _merge_edges(edges)
    horizontals = [edge for edge in edges if edge["orientation"] == "h"]
    verticals = [edge for edge in edges if edge["orientation"] == "v"]
    if not verticals or len(horizontals) * len(verticals) > 20 * _MAX_INTERSECTIONS:
        return []
    for vertical in verticals:  # close a table that has no left and right border
        crossing = [
            edge
            for edge in horizontals
            if edge["x0"] + _TOLERANCE < vertical["x0"] < edge["x1"] - _TOLERANCE
            and vertical["top"] - _TOLERANCE <= edge["top"] <= vertical["bottom"] + _TOLERANCE
        ]
        if len(crossing) > 1:
            for x in (max(edge["x0"] for edge in crossing), min(edge["x1"] for edge in crossing)):
                edges.append(_build_edge("v", x, vertical["top"], x, vertical["bottom"]))
    intersections = table_finder.edges_to_intersections(_merge_edges(edges), _TOLERANCE, _TOLERANCE)
    if len(intersections) > _MAX_INTERSECTIONS:
        return []
    return table_finder.cells_to_tables(table_finder.intersections_to_cells(intersections))


def _merge_edges(edges: list[_Edge]) -> list[_Edge]:
    merged = table_finder.merge_edges(edges, _TOLERANCE, _TOLERANCE, _TOLERANCE, _TOLERANCE)
    return [
        edge for edge in merged if max(edge["x1"] - edge["x0"], edge["bottom"] - edge["top"]) >= _TOLERANCE
    ]


class _Grid:
    """The cells of one table, and the text spans in each. A merged cell covers several grid positions."""

    def __init__(self, cells: list[Box]) -> None:
        self.xs = sorted({x for cell in cells for x in cell[0::2]})
        self.ys = sorted({y for cell in cells for y in cell[1::2]})
        self.spans: dict[Box, list[Span]] = {cell: [] for cell in cells}
        self._cells = {
            (row, column): cell
            for cell in cells
            for row in range(bisect_left(self.ys, cell[1]), bisect_left(self.ys, cell[3]))
            for column in range(bisect_left(self.xs, cell[0]), bisect_left(self.xs, cell[2]))
        }

    def find_spans(self, x: float, y: float) -> list[Span] | None:
        """Return the span list of the cell at a point, or None if the point is outside the table."""
        cell = self._cells.get((bisect_right(self.ys, y) - 1, bisect_right(self.xs, x) - 1))
        return None if cell is None else self.spans[cell]

    def build_rows(self, page_text: str) -> list[list[str]]:
        """Return the cell texts by row, with one header row. A cell that spans rows is repeated in each."""
        texts = {cell: _join_spans(page_text, spans) for cell, spans in self.spans.items() if spans}
        lefts, tops = {cell[0] for cell in texts}, sorted({cell[1] for cell in texts})
        columns = [
            column
            for column, (left, right) in enumerate(pairwise(self.xs))
            if left in lefts or right - left >= _MIN_COLUMN_WIDTH
        ]
        cell_rows = [
            [self._cells.get((bisect_left(self.ys, top), column)) for column in columns] for top in tops
        ]
        rows = [
            [
                texts.get(cell, "") if cell and index == 0 else ""
                for cell, group in groupby(cells)
                for index, _ in enumerate(group)
            ]
            for cells in cell_rows
        ]
        if (
            len(rows) > 2
            and len(set(cell_rows[0])) < len(columns)
            and set(cell_rows[0]) & set(cell_rows[1]) - {None}
        ):
            header = [[texts.get(cell, "") if cell else "" for cell in cells] for cells in cell_rows[:2]]
            rows[:2] = [merge_header_rows(header)]
        return [
            *rows[:1],
            *(row for ruled_row in rows[1:] for row in _split_unruled_rows(ruled_row, len(rows))),
        ]


def _join_spans(page_text: str, spans: list[Span]) -> str:
    pieces = [page_text[slice(*spans[0])]]
    for (_, previous_end), (start, end) in pairwise(spans):
        gap = page_text[previous_end:start]
        pieces.append(("\n" if "\n" in gap else " " * bool(gap)) + page_text[start:end])
    return normalize_glyphs("".join(pieces)).replace(WRAP_HYPHEN, "-")


def _split_unruled_rows(row: list[str], ruled_row_count: int) -> list[list[str]]:
    """Split the body of a table that has rules between its columns only: every cell has one line for each row."""
    lines = [cell.split("\n") for cell in row]
    line_count = len(lines[0])
    is_split = all(len(cell) == line_count for cell in lines) and (ruled_row_count == 2 or line_count > 3)
    return [list(cells) for cells in zip(*lines, strict=True)] if is_split else [row]
