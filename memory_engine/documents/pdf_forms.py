"""Extraction of the values that a PDF's annotations hold: form fields and typed text."""

import ctypes
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import pypdfium2
import pypdfium2.raw as pdfium

from memory_engine.documents.pdf_lines import Cell, Line

_CHECKABLE_TYPES = (pdfium.FPDF_FORMFIELD_CHECKBOX, pdfium.FPDF_FORMFIELD_RADIOBUTTON)
_HIDDEN_FLAGS = pdfium.FPDF_ANNOT_FLAG_HIDDEN | pdfium.FPDF_ANNOT_FLAG_NOVIEW
_PASSWORD_FLAG = 1 << 13


def extract_field_values(
    page: pypdfium2.PdfPage, lines: Sequence[Line], omissions: Counter[str]
) -> Iterator[str]:
    """Yield "label: value" for each filled field of `page`, and count its comments in `omissions`."""
    for index in range(pdfium.FPDFPage_GetAnnotCount(page)):
        if not (annotation := pdfium.FPDFPage_GetAnnot(page, index)):
            continue
        try:
            subtype = pdfium.FPDFAnnot_GetSubtype(annotation)
            if subtype in (pdfium.FPDF_ANNOT_LINK, pdfium.FPDF_ANNOT_POPUP):
                continue
            if pdfium.FPDFAnnot_GetFlags(annotation) & _HIDDEN_FLAGS:
                omissions["hidden annotations"] += 1
            elif subtype == pdfium.FPDF_ANNOT_FREETEXT:
                label, value = (
                    _find_label(annotation, lines),
                    _read_string(pdfium.FPDFAnnot_GetStringValue, annotation, b"Contents"),
                )
                yield f"{label}: {value}" if label else value
            elif subtype != pdfium.FPDF_ANNOT_WIDGET:
                omissions["comments and other annotations"] += 1
            elif not page.formenv:
                omissions["form fields"] += 1
            elif text := _format_field(page.formenv, annotation, lines):
                yield text
        finally:
            pdfium.FPDFPage_CloseAnnot(annotation)


def _format_field(form: Any, annotation: Any, lines: Sequence[Line]) -> str:
    field_type = pdfium.FPDFAnnot_GetFormFieldType(form, annotation)
    is_checkable = field_type in _CHECKABLE_TYPES
    label = (
        _read_string(pdfium.FPDFAnnot_GetFormFieldAlternateName, form, annotation)
        or _find_label(annotation, lines, allow_right=is_checkable)
        or _read_string(pdfium.FPDFAnnot_GetFormFieldName, form, annotation)
    )
    value = _read_string(pdfium.FPDFAnnot_GetFormFieldValue, form, annotation)
    if field_type == pdfium.FPDF_FORMFIELD_CHECKBOX:
        return f"[{'x' if pdfium.FPDFAnnot_IsChecked(form, annotation) else ' '}] {label}"
    if is_checkable and not pdfium.FPDFAnnot_IsChecked(form, annotation):
        return ""
    is_password = pdfium.FPDFAnnot_GetFormFieldFlags(form, annotation) & _PASSWORD_FLAG
    return f"{label}: {value}" if value and not is_password else ""


def _find_label(annotation: Any, lines: Sequence[Line], *, allow_right: bool = False) -> str:
    """Return the nearest text to the left of `annotation`, or with `allow_right` on either side of it."""
    box = pdfium.FS_RECTF()
    pdfium.FPDFAnnot_GetRect(annotation, box)

    def get_distance(cell: Cell) -> float:
        return float(max(box.left - cell.right, cell.left - box.right))

    bottom, top = sorted((box.bottom, box.top))
    cells = [
        cell
        for line in lines
        if bottom - 3 <= line.baseline <= top and not line.is_table
        for cell in line.cells
        if allow_right or cell.left < box.left
    ]
    return min(cells, key=get_distance).text.rstrip(":：_. ") if cells else ""


def _read_string(function: Callable[..., int], *arguments: Any) -> str:
    """Call a PDFium `function` that writes UTF-16 to a buffer."""
    buffer = ctypes.create_string_buffer(byte_count := function(*arguments, None, 0))
    function(*arguments, ctypes.cast(buffer, ctypes.POINTER(pdfium.FPDF_WCHAR)), byte_count)
    return " ".join(buffer.raw[:-2].decode("utf-16-le", "replace").split())
