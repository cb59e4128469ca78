"""Removal of a PDF's running headers, page numbers and printed table of contents."""

import re
from collections import Counter
from collections.abc import Hashable

from memory_engine.documents.navigation import find_printed_contents, is_title_candidate, normalize_title
from memory_engine.documents.pdf_lines import Line

_PAGE_NUMBER = re.compile(
    r"(?i)[-–— ]*(?:page |第 ?)?(\d{1,4})(?: ?页)?(?: ?(?:of|/|[,，/]? ?共) ?\d{1,4}(?: ?页)?)?[-–— ]*"
)
_NUMBER = re.compile(r"\d{1,4}")
_ROMAN_PAGE_NUMBER = re.compile(r"(?:\A| \| )[ivx]{1,7}\Z")
_MAX_PAGE_OFFSET = 60  # between the printed page number and the page's index
_MARGIN_LINE_COUNT = 3


def remove_running_headers(pages: list[list[Line]], max_size: float) -> tuple[list[list[Line]], list[str]]:
    """Remove page numbers, and margin lines of at most `max_size` that repeat at one height on several pages.

    Returns:
        The remaining lines of each page, and the first text of each header or footer that was removed.
    """
    keys_by_page = [
        {line: _build_keys(line, page) for line in _list_margin_lines(lines) if line.size <= max_size}
        for page, lines in enumerate(pages, 1)
    ]
    counts = Counter(key for keys in keys_by_page for key in set().union(*keys.values()))
    min_count = max(2, min(3, len(pages) // 2 + 1))
    removed_texts: dict[Hashable, str] = {}
    kept_pages = []
    for page, (lines, keys) in enumerate(zip(pages, keys_by_page, strict=True), 1):
        removed_lines = set()
        for line, line_keys in keys.items():
            if (number := _PAGE_NUMBER.fullmatch(line.text)) and int(number[1]) <= page:
                removed_lines.add(line)
            elif counts[key := max(line_keys, key=counts.__getitem__)] >= min_count:
                removed_lines.add(line)
                removed_texts.setdefault(key, line.text)
        kept_pages.append([line for line in lines if line not in removed_lines])
    return kept_pages, list(dict.fromkeys(removed_texts.values()))


def _list_margin_lines(lines: list[Line]) -> list[Line]:
    """Return the top and bottom lines that are in the margin, except the rows of a table."""
    ordered = sorted(lines, key=lambda line: line.baseline)
    return [
        line
        for index, line in enumerate(ordered)
        if line.in_margin
        and min(index, len(ordered) - 1 - index) < _MARGIN_LINE_COUNT
        and not (
            line.is_row
            and any(_is_adjacent_row(line, other) for other in ordered[max(index - 1, 0) : index + 2])
        )
    ]


def _is_adjacent_row(line: Line, other: Line) -> bool:
    return other.is_row and 0 < abs(other.baseline - line.baseline) < 2.5 * line.size


def _build_keys(line: Line, page: int) -> list[Hashable]:
    """Return keys that equal those of the same header on another page, where its page number differs."""
    text, height = _ROMAN_PAGE_NUMBER.sub("", line.text), round(line.baseline / 2)
    keys: list[Hashable] = [(height, text)]
    for match in _NUMBER.finditer(text):
        if abs(offset := int(match[0]) - page) <= _MAX_PAGE_OFFSET:
            keys.append((height, text[: match.start()], offset, text[match.end() :]))
            if any(cell.text == match[0] for cell in line.cells[:: max(len(line.cells) - 1, 1)]):
                keys.append((height, offset))  # a page number beside the changing title of the section
    return keys


def find_contents_lines(pages: list[list[Line]]) -> list[range]:
    """Return the indexes of each page's lines that are a table of contents."""
    texts = [["" if line.is_table else line.text for line in lines] for lines in pages]
    titles = {normalize_title(text) for lines in texts for text in lines if is_title_candidate(text)}
    return [find_printed_contents(lines, titles, len(pages) + 10) for lines in texts]
