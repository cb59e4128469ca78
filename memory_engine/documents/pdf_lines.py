"""Extraction of a PDF page's text lines, with their position and font, from PDFium."""

import cmath
import ctypes
import math
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import pairwise

import pypdfium2
import pypdfium2.raw as pdfium

from memory_engine.documents.outline import starts_with_list_marker

WRAP_HYPHEN = "\ufffe"  # PDFium's replacement for a hyphen and the line break after it
WORD = re.compile(r"\S+")
MARGIN_FRACTION = 0.1  # of the page's height
CELL_GAP = 1.5  # times the font size

_LINE = re.compile(rf"[^\s{WRAP_HYPHEN}](?:[^\r\n{WRAP_HYPHEN}]*[^\s{WRAP_HYPHEN}])?{WRAP_HYPHEN}?")
_MONOSPACED = re.compile(rb"(?i)courier|mono(?!type)|consol|menlo|cmtt|nimbusmon")
# Fonts map some glyphs to ligatures, or to the radicals that look like common Chinese characters.
_REPLACEMENTS = {
    code: unicodedata.normalize("NFKC", chr(code))
    for code in (*range(0x2F00, 0x2FD6), *range(0xFB00, 0xFB07))
} | {0xF0B7: "•", 0xF0A7: "•", 0x7F: "•", 0: ""}


@dataclass(frozen=True, slots=True)
class Cell:
    """A part of a line that a wide gap separates from the others."""

    text: str
    left: float
    right: float


@dataclass(frozen=True, slots=True)
class Line:
    """A line of text, or a whole ruled table in Markdown. Lengths are in points, from the lower left corner."""

    cells: tuple[Cell, ...]
    baseline: float
    size: float
    is_monospaced: bool = False
    in_margin: bool = False
    is_table: bool = False

    @property
    def text(self) -> str:
        return " | ".join([cell.text for cell in self.cells])

    @property
    def left(self) -> float:
        return self.cells[0].left

    @property
    def right(self) -> float:
        return self.cells[-1].right

    @property
    def is_row(self) -> bool:
        return len(self.cells) > 1


def normalize_glyphs(text: str) -> str:
    """Join the surrogate pairs of a slice of `PageText.text`, and replace ligatures and radicals."""
    if text.isascii() and text.isprintable():
        return text
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "ignore").translate(_REPLACEMENTS)


def merge_row_fragments(fragments: Iterable[Line]) -> list[Line]:
    """Join consecutive lines on one baseline. Depending on the fonts, PDFium starts a line at a short cell."""
    lines: list[Line] = []
    for fragment in fragments:
        last = lines[-1] if lines and not (lines[-1].is_table or fragment.is_table) else None
        if (
            last
            and abs(fragment.baseline - last.baseline) < 1
            and fragment.left - last.right > CELL_GAP * last.size
        ):
            lines[-1] = replace(last, cells=last.cells + fragment.cells)
        else:
            lines.append(fragment)
    return lines


class PageText:
    """A page's text, and the geometry of each character by its offset in that text.

    A `rotation` is the complex number that makes text upright when a point is multiplied by it.
    """

    def __init__(self, page: pypdfium2.PdfPage, text_page: pypdfium2.PdfTextPage) -> None:
        self._handle = text_page.raw
        _, bottom, _, top = page.get_bbox()
        self._body_range = bottom + MARGIN_FRACTION * (top - bottom), top - MARGIN_FRACTION * (top - bottom)
        # PDFium counts UTF-16 units, so a surrogate pair stays two characters until `normalize_glyphs`.
        units = text_page.get_text_range(errors="surrogatepass").encode("utf-16-le", "surrogatepass")
        self.text = "".join(map(chr, memoryview(units).cast("H")))
        self._has_index_offsets = len(self.text) == text_page.count_chars()

    def extract_lines(self, excluded_spans: Iterable[tuple[int, int]]) -> dict[int, Line]:
        """Return the lines by their start offset, without the text in `excluded_spans`."""
        characters = list(self.text)
        for start, end in excluded_spans:
            characters[start:end] = "\n" * (end - start)
        return {
            match.start(): self._build_line(*match.span()) for match in _LINE.finditer("".join(characters))
        }

    def get_box(self, offset: int, rotation: complex) -> tuple[complex, complex]:
        """Return two opposite corners of a character."""
        box = pdfium.FS_RECTF()
        pdfium.FPDFText_GetLooseCharBox(self._handle, self._get_index(offset), box)
        return complex(box.left, box.bottom) * rotation, complex(box.right, box.top) * rotation

    def get_rotation(self, offset: int) -> complex:
        """Return the rotation of a character, which is not 1 on a landscape page."""
        matrix = self._get_matrix(offset)
        return cmath.rect(1, -math.atan2(matrix.b, matrix.a))

    def _build_line(self, start: int, end: int) -> Line:
        middle = next(WORD.finditer(self.text, (start + end) // 2, end)).start()
        size = sorted(map(self._get_font_size, (start, middle, end - 1)))[
            1
        ]  # the median ignores a footnote mark
        is_monospaced = all(map(self._is_monospaced, (start, middle, end - 1)))
        rotation = self.get_rotation(middle)
        spans = [(start, end)] if is_monospaced else self._split_cells(start, end, size, rotation)
        cells = tuple(
            Cell(
                normalize_glyphs(self.text[first:last]),
                min(self._get_extent(first, rotation)),
                max(self._get_extent(last - 1, rotation)),
            )
            for first, last in spans
        )
        x, y = ctypes.c_double(), ctypes.c_double()
        pdfium.FPDFText_GetCharOrigin(self._handle, self._get_index(middle), x, y)
        in_margin = not self._body_range[0] < y.value < self._body_range[1]
        return Line(cells, (complex(x.value, y.value) * rotation).imag, size, is_monospaced, in_margin)

    def _split_cells(self, start: int, end: int, size: float, rotation: complex) -> list[tuple[int, int]]:
        first = self._get_index(start)
        if pdfium.FPDFText_CountRects(self._handle, first, self._get_index(end - 1) - first + 1) == 1:
            return [(start, end)]  # a single text object, as most prose is
        spans: list[tuple[int, int]] = []
        for before, after in pairwise(WORD.finditer(self.text, start, end)):
            gap = min(self._get_extent(after.start(), rotation)) - max(
                self._get_extent(before.end() - 1, rotation)
            )
            is_marker = not spans and before.start() == start and len(before[0]) < 5
            if gap > CELL_GAP * size and not (is_marker and starts_with_list_marker(before[0] + " ")):
                spans.append((start, before.end()))
                start = after.start()
        return [*spans, (start, end)]

    def _get_index(self, offset: int) -> int:
        if self._has_index_offsets:
            return offset
        return int(pdfium.FPDFText_GetCharIndexFromTextIndex(self._handle, offset))

    def _get_extent(self, offset: int, rotation: complex) -> tuple[float, float]:
        first, second = self.get_box(offset, rotation)
        return first.real, second.real

    def _get_matrix(self, offset: int) -> pdfium.FS_MATRIX:
        matrix = pdfium.FS_MATRIX()
        pdfium.FPDFText_GetMatrix(self._handle, self._get_index(offset), matrix)
        return matrix

    def _get_font_size(self, offset: int) -> float:
        size = float(pdfium.FPDFText_GetFontSize(self._handle, self._get_index(offset)))
        matrix = self._get_matrix(offset)  # many writers scale a font of size 1
        return round(size * math.hypot(matrix.c, matrix.d), 1)

    def _is_monospaced(self, offset: int) -> bool:
        font = ctypes.create_string_buffer(128)
        pdfium.FPDFText_GetFontInfo(self._handle, self._get_index(offset), font, len(font), None)
        return bool(_MONOSPACED.search(font.value))
