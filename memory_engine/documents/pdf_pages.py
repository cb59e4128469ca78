"""Loading of a PDF with PDFium: the lines, tables and form values of each page, and the bookmarks."""

import ctypes
import math
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

import pypdfium2
import pypdfium2.raw as pdfium

from memory_engine.core.errors import InputError
from memory_engine.core.validation import MAX_DOCUMENT_CHARS, check_size
from memory_engine.documents.ocr import is_ocr_installed, recognize_lines
from memory_engine.documents.pdf_forms import extract_field_values
from memory_engine.documents.pdf_lines import Line, PageText, merge_row_fragments
from memory_engine.documents.pdf_tables import Segment, extract_tables, read_segments

MAX_PAGES = 5_000
MAX_OCR_PAGES = 300

_PDFIUM_LOCK = threading.Lock()  # PDFium is not thread-safe, even across documents
_OCR_IMAGE_PIXELS = 1600  # on the longer side
_MAX_STAMP_CHARS = 100  # scanner apps print their name or a date on each page
_MIN_SCAN_COVERAGE = 0.5
_MAX_FORM_DEPTH = 8
_MAX_PATH_COUNT = 10_000


@dataclass(frozen=True, slots=True)
class Bookmark:
    title: str
    level: int
    page: int
    top: float


@dataclass(slots=True)
class Page:
    """A page's content. `is_scan` means that its text is in an image, and `lines` has it only after OCR."""

    lines: list[Line]
    field_values: list[str]
    is_scan: bool
    is_recognized: bool = False


@dataclass(slots=True)
class PdfContents:
    title: str
    bookmarks: list[Bookmark]
    pages: list[Page] = field(default_factory=list)
    omissions: Counter[str] = field(default_factory=Counter)


def extract_pdf_contents(data: bytes, name: str) -> PdfContents:
    """Read every page. Scanned pages are recognized if the `ocr` extra is installed."""
    try:
        with _PDFIUM_LOCK, closing(pypdfium2.PdfDocument(data)) as pdf:
            check_size(name, len(pdf), MAX_PAGES, "pages", "Split the PDF.")
            if pdf.get_formtype() in (pdfium.FORMTYPE_ACRO_FORM, pdfium.FORMTYPE_XFA_FOREGROUND):
                pdf.init_forms()
            contents = PdfContents(_read_title(pdf), list(_read_bookmarks(pdf)))
            contents.omissions["attached files"] = pdf.count_attachments()
            contents.omissions["XFA forms"] = int(pdf.get_formtype() == pdfium.FORMTYPE_XFA_FULL)
            char_count = 0
            for pdf_page in pdf:
                with closing(pdf_page):
                    contents.pages.append(page := _read_page(pdf_page, contents.omissions))
                char_count += sum(len(line.text) for line in page.lines)
                check_size(name, char_count, MAX_DOCUMENT_CHARS, "characters", "Split the PDF.")
            if is_ocr_installed():
                _recognize_scans(pdf, contents.pages, name)
            return contents
    except pypdfium2.PdfiumError as error:
        if error.err_code in (pdfium.FPDF_ERR_PASSWORD, pdfium.FPDF_ERR_SECURITY):
            raise InputError(f"{name}: the PDF is encrypted. Save a copy with no password.") from None
        raise InputError(
            f"{name}: the file is damaged or is not a PDF. Export or download it again."
        ) from None


def _read_title(pdf: pypdfium2.PdfDocument) -> str:
    try:
        return str(pdf.get_metadata_value("Title")).strip()
    except UnicodeDecodeError:
        return ""


def _read_bookmarks(pdf: pypdfium2.PdfDocument) -> Iterator[Bookmark]:
    for entry in pdf.get_toc():
        target = entry.get_dest()
        if target is None or (index := target.get_index()) is None:
            continue
        mode, position = target.get_view()
        tops = {pdfium.PDFDEST_VIEW_XYZ: position[1:2], pdfium.PDFDEST_VIEW_FITH: position[:1]}.get(mode)
        top = tops[0] if tops and tops[0] else math.inf
        yield Bookmark(" ".join(entry.get_title().split()), entry.level + 1, index + 1, top)


class _PageObjects:
    """The line segments and images of a page, collected in one pass that also repairs its text objects."""

    def __init__(self, page: pypdfium2.PdfPage) -> None:
        self.segments: list[Segment] = []
        self.image_areas: list[float] = []
        self.path_count = 0
        self._bounds = [ctypes.c_float() for _ in range(4)]
        for index in range(pdfium.FPDFPage_CountObjects(page)):
            self._visit(pdfium.FPDFPage_GetObject(page, index), pypdfium2.PdfMatrix(), 0)

    def _visit(self, page_object: Any, parent_matrix: pypdfium2.PdfMatrix, depth: int) -> None:
        object_type = pdfium.FPDFPageObj_GetType(page_object)
        if object_type == pdfium.FPDF_PAGEOBJ_TEXT:
            self._restore_extent(page_object)
            return
        self.path_count += object_type == pdfium.FPDF_PAGEOBJ_PATH
        raw_matrix = pdfium.FS_MATRIX()
        pdfium.FPDFPageObj_GetMatrix(page_object, raw_matrix)
        matrix = pypdfium2.PdfMatrix.from_raw(raw_matrix).multiply(parent_matrix)
        if object_type == pdfium.FPDF_PAGEOBJ_PATH and self.path_count <= _MAX_PATH_COUNT:
            self.segments.extend(read_segments(page_object, matrix))
        elif object_type == pdfium.FPDF_PAGEOBJ_IMAGE:
            self.image_areas.append(abs(matrix.a * matrix.d - matrix.b * matrix.c))
        elif object_type == pdfium.FPDF_PAGEOBJ_FORM and depth < _MAX_FORM_DEPTH:
            for index in range(pdfium.FPDFFormObj_CountObjects(page_object)):
                self._visit(pdfium.FPDFFormObj_GetObject(page_object, index), matrix, depth + 1)

    def _restore_extent(self, text_object: Any) -> None:
        """Give an extent to text whose font is neither embedded nor installed, as is usual for Chinese on a
        server. PDFium would drop it as empty or as a duplicate.
        """
        _, bottom, _, top = self._bounds
        pdfium.FPDFPageObj_GetBounds(text_object, *self._bounds)
        if top.value == bottom.value:
            pdfium.FPDFPageObj_SetStrokeWidth(text_object, 1)
            pdfium.FPDFTextObj_SetTextRenderMode(text_object, pdfium.FPDF_TEXTRENDERMODE_STROKE)
            pdfium.FPDFPageObj_Transform(text_object, 1, 0, 0, 1, 0, 0)  # recomputes the extent


def _read_page(page: pypdfium2.PdfPage, omissions: Counter[str]) -> Page:
    objects = _PageObjects(page)
    with closing(page.get_textpage()) as text_page:
        page_text = PageText(page, text_page)
        tables = list(extract_tables(page_text, objects.segments))
        lines_by_offset = page_text.extract_lines(span for _, spans in tables for span in spans)
    lines = merge_row_fragments(lines_by_offset.values())
    for table, _ in sorted(tables, key=lambda item: -item[0].baseline):
        # Text can be drawn in any order, so a table follows the nearest line above it.
        above = [
            (line.baseline, -index)
            for index, line in enumerate(lines)
            if line.baseline > table.baseline and line.left < table.right
        ]
        lines.insert(1 - min(above)[1] if above else 0, table)
    coverage = sum(objects.image_areas) / max(math.prod(page.get_size()), 1)
    if lines:
        is_scan = coverage > _MIN_SCAN_COVERAGE and len(page_text.text) <= _MAX_STAMP_CHARS
    else:
        is_scan = bool(objects.image_areas or objects.path_count)  # the paths can be outlined text
    omissions["images"] += 0 if is_scan else len(objects.image_areas)
    return Page(lines, list(extract_field_values(page, lines, omissions)), is_scan)


def _recognize_scans(pdf: pypdfium2.PdfDocument, pages: list[Page], name: str) -> None:
    scans = {index: page for index, page in enumerate(pages) if page.is_scan}
    check_size(name, len(scans), MAX_OCR_PAGES, "scanned pages", "Split the PDF.")
    for index, page in scans.items():
        with closing(pdf[index]) as pdf_page:
            scale = _OCR_IMAGE_PIXELS / max(*pdf_page.get_size(), 1)
            bitmap = pdf_page.render(scale=scale, force_bitmap_format=pdfium.FPDFBitmap_BGR)
            with closing(bitmap):
                image = bitmap.to_numpy().copy()
        _PDFIUM_LOCK.release()  # recognition takes seconds, in which other threads can use PDFium
        try:
            lines = recognize_lines(image, scale)
        finally:
            _PDFIUM_LOCK.acquire()
        if sum(len(line.text) for line in lines) > 1.5 * sum(len(line.text) for line in page.lines):
            page.lines, page.is_recognized = lines, True
