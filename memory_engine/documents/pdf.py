"""Reader for PDF. Headings come from the bookmarks, or else from larger font sizes."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from memory_engine.core.errors import InputError
from memory_engine.documents.ocr import is_ocr_installed
from memory_engine.documents.outline import (
    MAX_HEADING_CHARS,
    Heading,
    Outline,
    Paragraph,
    Part,
    build_outline,
    format_omissions,
)
from memory_engine.documents.pdf_boilerplate import find_contents_lines, remove_running_headers
from memory_engine.documents.pdf_lines import Line
from memory_engine.documents.pdf_pages import Bookmark, PdfContents, extract_pdf_contents
from memory_engine.documents.pdf_paragraphs import PageLayout

_HEADING_SIZE_RATIO = 1.15
_MAX_HEADING_LINES = 3
_MAX_LABEL_CHARS = 120
_PLACEHOLDER_TITLE = re.compile(r"(?i)^\(?(?:untitled|anonymous|无标题|microsoft \w+ - )|\.\w{3,4}$")
_SECTION_NUMBER = re.compile(r"(?:chapter|section|appendix[a-z]|第.{1,3}[章节])?\d*")
_TABLE_HEADER = re.compile(r"\| .* \|\n(?P<delimiter>\|(?: --- \|)+)")
_OCR_HINT = 'To read scanned pages, install OCR with: pip install ".[ocr]"'


def read_pdf(data: bytes, *, name: str) -> Outline:
    """Parse a PDF as an outline whose blocks have page numbers."""
    contents = extract_pdf_contents(data, name)
    all_pages = [page.lines for page in contents.pages]
    layout = PageLayout(all_pages)
    pages, headers = remove_running_headers(all_pages, _HEADING_SIZE_RATIO * layout.body_size)
    if not any(pages) and not any(page.field_values for page in contents.pages):
        hint = "OCR found none either." if is_ocr_installed() else _OCR_HINT
        raise InputError(f"{name}: the PDF has no text, so it is probably a scan. {hint}")
    notes = _build_notes(contents, headers)
    bookmarks = defaultdict(list)
    for bookmark in contents.bookmarks:
        bookmarks[bookmark.page].append(bookmark)
    heading_runs = [] if bookmarks else [run for lines in pages for run in _find_heading_runs(lines, layout)]
    heading_sizes = sorted({round(run[0].size) for run in heading_runs}, reverse=True)

    def convert_lines(lines: list[Line], page: int, page_bookmarks: list[Bookmark]) -> Iterator[Part]:
        if contents.bookmarks:
            return _split_at_bookmarks(lines, page, page_bookmarks, layout)
        return _split_at_font_sizes(lines, page, heading_sizes, layout)

    parts: list[Part] = []
    for page, (lines, indexes) in enumerate(zip(pages, find_contents_lines(pages), strict=True), 1):
        if indexes:
            parts += convert_lines(lines[: indexes.start], page, [])
            parts.append(Paragraph(lines[indexes.start].text, page=page, kind="navigation"))
        parts += convert_lines(lines[indexes.stop :], page, bookmarks[page])
        parts.append(Paragraph("\n".join(contents.pages[page - 1].field_values), whole=True, page=page))
    title = "" if _PLACEHOLDER_TITLE.search(contents.title) else contents.title
    return build_outline(_repeat_table_headers(parts), title or _find_printed_title(pages[0], layout), notes)


def _is_heading(run: list[Line], layout: PageLayout) -> bool:
    text = "".join(line.text for line in run)
    is_short = len(run) <= _MAX_HEADING_LINES and 1 < len(text) <= MAX_HEADING_CHARS
    is_label = any(map(str.isalpha, text)) and not text.endswith((".", "。"))
    return is_short and is_label and run[0].size >= _HEADING_SIZE_RATIO * layout.body_size


def _find_heading_runs(lines: list[Line], layout: PageLayout) -> list[list[Line]]:
    return [run for run in layout.split_runs(lines) if _is_heading(run, layout)]


def _format_heading(run: list[Line], layout: PageLayout) -> str:
    return layout.join_lines(run).replace(" | ", " ")  # a tab after the section number looks like a cell gap


def _find_printed_title(first_page: list[Line], layout: PageLayout) -> str | None:
    runs = _find_heading_runs(first_page, layout)
    return _format_heading(max(runs, key=lambda run: run[0].size), layout) if runs else None


def _split_at_font_sizes(
    lines: list[Line], page: int, sizes: list[int], layout: PageLayout
) -> Iterator[Part]:
    for run in layout.split_runs(lines):
        if _is_heading(run, layout):
            level = 1 + sum(size > round(run[0].size) for size in sizes)
            yield Heading(_format_heading(run, layout), level, page)
        else:
            yield from layout.build_paragraphs(run, page)


def _split_at_bookmarks(
    lines: list[Line], page: int, bookmarks: list[Bookmark], layout: PageLayout
) -> Iterator[Part]:
    spans = [(_find_title_span(bookmark, lines), bookmark) for bookmark in bookmarks]
    next_index = 0
    for (start, end), bookmark in sorted(spans, key=lambda item: item[0][0]):
        for run in layout.split_runs(lines[next_index:start]):
            yield from layout.build_paragraphs(run, page)
        yield Heading(_format_heading(lines[start:end], layout) or bookmark.title, bookmark.level, page)
        next_index = max(next_index, end)
    for run in layout.split_runs(lines[next_index:]):
        yield from layout.build_paragraphs(run, page)


def _find_title_span(bookmark: Bookmark, lines: list[Line]) -> tuple[int, int]:
    """Return the range of `lines` that has the bookmark's title, or else an empty range at its target."""
    title, *texts = (
        re.sub(r"\W", "", text.casefold()) for text in (bookmark.title, *(line.text for line in lines))
    )
    target = next((index for index, line in enumerate(lines) if line.baseline <= bookmark.top), len(lines))
    for start in [*range(target, len(lines)), *reversed(range(target))]:
        for end in range(start + 1, min(start + _MAX_HEADING_LINES, len(lines)) + 1):
            printed = "".join(texts[start:end])
            if title and printed.endswith(title) and _SECTION_NUMBER.fullmatch(printed.removesuffix(title)):
                return start, end
    return target, target


def _repeat_table_headers(parts: Iterable[Part]) -> Iterator[Part]:
    """Give a table's header to its continuation: a table with as many columns that starts the next page, or
    that starts with a data row and follows only short lines, such as the label of a group of rows.
    """
    header: re.Match[str] | None = None
    previous: Part = Paragraph("")
    for part in (part for part in parts if part.text):
        if not (match := _TABLE_HEADER.match(part.text)):
            is_label = isinstance(part, Paragraph) and len(part.text) <= _MAX_LABEL_CHARS
            header = header if is_label and not part.text.endswith((".", ":", "。", "：")) else None
        elif header and header["delimiter"] == match["delimiter"] and header[0] != match[0]:
            if (part.page != previous.page and previous.text.startswith(header[0])) or _starts_with_data(
                part.text
            ):
                part = replace(
                    part, text=header[0] + "\n" + part.text.replace("\n" + match["delimiter"], "", 1)
                )
            else:
                header = match
        else:
            header = match
        yield (previous := part)


def _starts_with_data(table: str) -> bool:
    """Return whether the first row of `table` has a value that also occurs below it in the same column."""
    first_row, _, *rows = (line.split(" | ") for line in table.split("\n"))
    return any(
        cell == other and cell.strip("| ")
        for row in rows
        for cell, other in zip(first_row, row, strict=False)
    )


def _build_notes(contents: PdfContents, headers: list[str]) -> list[str]:
    notes = []
    is_unread = [page.is_scan and not page.is_recognized for page in contents.pages]
    if any(is_unread):
        hint = "OCR found no text there." if is_ocr_installed() else _OCR_HINT
        notes.append(f"Not indexed: the images on {_format_pages(is_unread)}. {hint}")
    if any(is_recognized := [page.is_recognized for page in contents.pages]):
        notes.append(f"Read by OCR, which can make errors: {_format_pages(is_recognized)}.")
    if headers:
        examples = ", ".join(repr(text[:200]) for text in headers[:5])
        notes.append(f"Not indexed: running headers and footers ({len(headers)}): {examples}.")
    return notes + format_omissions(contents.omissions)


def _format_pages(is_included: Sequence[bool]) -> str:
    """Return text such as "pages 1, 3-4" for the pages whose flag is true."""
    spans = []
    for flag, group in groupby(enumerate(is_included, 1), lambda item: item[1]):
        numbers = [number for number, _ in group]
        if flag:
            spans.append(f"{numbers[0]}-{numbers[-1]}" if numbers[1:] else str(numbers[0]))
    return f"page{'s' * (sum(is_included) > 1)} {', '.join(spans)}"
