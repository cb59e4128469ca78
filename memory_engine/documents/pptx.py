"""Reader for PowerPoint presentations. A slide is a page, and its title is a heading."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import zip_longest
from typing import Any

from pptx import Presentation
from pptx.enum.shapes import PP_PLACEHOLDER
from pptx.shapes.graphfrm import GraphicFrame
from pptx.shapes.group import GroupShape
from pptx.shapes.picture import Picture

from memory_engine.documents.office import convert_package_errors, read_package, write_package
from memory_engine.documents.outline import Heading, Outline, Paragraph, Part, build_outline, format_omissions
from memory_engine.documents.tables import format_table, merge_header_rows
from memory_engine.documents.wrapping import join_wrapped_lines

_FOOTER_TYPES = {
    PP_PLACEHOLDER.FOOTER,
    PP_PLACEHOLDER.HEADER,
    PP_PLACEHOLDER.DATE,
    PP_PLACEHOLDER.SLIDE_NUMBER,
}
_MAX_CHART_POINTS = 10_000


def read_pptx(data: bytes, *, name: str) -> Outline:
    """Parse a PPTX file as an outline, with its tables, chart data and speaker notes."""
    omissions = Counter[str]()
    parts: list[Part] = []
    title = None
    with convert_package_errors(name, "PowerPoint presentation"):
        package = read_package(data, name)
        omissions["comment threads"] = sum(path.startswith("ppt/comments/") for path in package)
        for page, slide in enumerate(Presentation(write_package(package)).slides, 1):
            if slide.element.get("show") in ("0", "false"):
                omissions["hidden slides"] += 1
                continue
            title_shape = slide.shapes.title
            heading = _clean_text(title_shape.text_frame.text) if title_shape is not None else ""
            title = heading if page == 1 else title
            omissions["equations and ink"] += len(
                slide.element.xpath(".//p:spTree/*[local-name()='AlternateContent']")
            )
            texts = list(_extract_texts((shape for shape in slide.shapes if shape != title_shape), omissions))
            notes_frame = slide.notes_slide.notes_text_frame if slide.has_notes_slide else None
            if notes_frame is not None and notes_frame.text.strip():
                texts.append(f"Speaker notes: {_format_text_frame(notes_frame)}")
            if heading or any(texts):
                parts.append(Heading(heading or f"Slide {page}", 2, page))
                parts.append(Paragraph("\n\n".join(filter(None, texts)), whole=True, page=page))
    return build_outline(parts, title, format_omissions(omissions))


def _extract_texts(shapes: Iterable[Any], omissions: Counter[str]) -> Iterator[str]:
    """Yield the text of each shape, from top to bottom and from left to right."""
    for shape in sorted(shapes, key=lambda shape: (shape.top or 0, shape.left or 0)):
        if shape.is_placeholder and shape.placeholder_format.type in _FOOTER_TYPES:
            omissions["slide footers"] += shape.placeholder_format.type == PP_PLACEHOLDER.FOOTER
        elif isinstance(shape, GroupShape):
            yield from _extract_texts(shape.shapes, omissions)
        elif shape.has_text_frame:
            yield _format_text_frame(shape.text_frame)
        elif isinstance(shape, Picture):
            omissions["images"] += 1
        elif isinstance(shape, GraphicFrame) and shape.has_table:
            yield format_table(_extract_table_rows(shape.table))
        elif isinstance(shape, GraphicFrame) and shape.has_chart and (text := _format_chart(shape.chart)):
            yield text
        elif not shape.element.tag.endswith("cxnSp"):  # a connector has no content
            omissions["diagrams, charts and embedded objects"] += 1


def _clean_text(text: str) -> str:
    return join_wrapped_lines(text.replace("\v", "\n"))


def _format_text_frame(frame: Any) -> str:
    lines, numbers = [], Counter[int]()
    for paragraph in frame.paragraphs:
        if not (text := _clean_text(paragraph.text)):
            continue
        numbers = Counter({level: count for level, count in numbers.items() if level <= paragraph.level})
        if numbering := paragraph._p.xpath("a:pPr/a:buAutoNum"):
            text = f"{int(numbering[0].get('startAt', 1)) + numbers[paragraph.level]}. {text}"
            numbers[paragraph.level] += 1
        lines.append("  " * paragraph.level + text)
    return "\n".join(lines)


def _extract_table_rows(table: Any) -> list[list[str]]:
    """Return the cell texts by row. A cell that spans rows is repeated in each."""
    rows: list[list[str]] = []
    for row in table.rows:
        rows.append(
            [
                rows[-1][column] if rows and cell._tc.vMerge else _clean_text(cell.text)
                for column, cell in enumerate(row.cells)
            ]
        )
    if (
        len(rows) > 2
        and (first_cells := list(table.rows[0].cells))
        and any(cell._tc.hMerge for cell in first_cells)
    ):
        for header, row in zip(rows[:2], table.rows, strict=False):  # a row of group labels above the header
            for column, cell in enumerate(row.cells):
                header[column] = header[column - 1] if cell._tc.hMerge else header[column]
        rows[:2] = [merge_header_rows(rows[:2])]
    return rows


def _format_chart(chart: Any) -> str:
    """Return the title and data of a chart with categories, or "" for another or an oversized one."""
    point_counts = [int(count) for count in chart.element.xpath(".//c:ptCount/@val")]
    if sum(point_counts) > _MAX_CHART_POINTS or not chart.element.xpath(".//c:cat"):
        return ""
    try:
        series = [series for plot in chart.plots for series in plot.series]
        categories = [" / ".join(labels) for labels in chart.plots[0].categories.flattened_labels]
    except ValueError, NotImplementedError:  # python-pptx does not support every chart type
        return ""
    columns = [["" if value is None else f"{value:.15g}" for value in item.values] for item in series]
    table = format_table(
        [["", *(item.name for item in series)], *zip_longest(categories, *columns, fillvalue="")]
    )
    has_title = chart.has_title and chart.chart_title.has_text_frame
    return f"{_clean_text(chart.chart_title.text_frame.text)}\n{table}" if has_title else table
