"""Grouping of a PDF's lines into paragraphs, lists, code blocks and tables without rules."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, pairwise, zip_longest

from memory_engine.documents.outline import Paragraph, starts_with_list_marker
from memory_engine.documents.pdf_lines import WRAP_HYPHEN, Line
from memory_engine.documents.tables import format_table
from memory_engine.documents.wrapping import CJK_CHAR_CLASS, join_wrapped_lines

_FIRST_WORD = re.compile(rf"{CJK_CHAR_CLASS}|(?:(?!{CJK_CHAR_CLASS})\S)*")
_SENTENCE_END = re.compile(r"[.!?:。！？：][\"”’)）]?\Z")
_BROKEN_WORD = re.compile(rf"(?<![\w-])([\w-]*){WRAP_HYPHEN}\s?(\w*)")
_COMPOUND = re.compile(r"\b(?=(\w+-\w+))")


class PageLayout:
    """The font size and line spacing of a document's body text, which each line is compared with."""

    def __init__(self, pages: list[list[Line]]) -> None:
        lines = [line for line in chain(*pages) if not line.is_table]
        self.body_size = _find_mode([(10, 0), *((line.size, len(line.text)) for line in lines)])
        self._is_all_monospaced = sum(line.is_monospaced for line in lines) > 0.9 * len(lines)
        steps = [
            (round((above.baseline - below.baseline) / above.size, 1), len(above.text))
            for page in pages
            for above, below in pairwise(page)
            if above.size == below.size > 0 and not _SENTENCE_END.search(above.text) and not above.is_row
        ]
        self._leading = _find_mode(
            [(1.2, 1), *((step, weight) for step, weight in steps if 1 <= step <= 2.6)]
        )
        self._compounds = set(
            _COMPOUND.findall(" ".join(line.text for line in lines if "-" in line.text).lower())
        )

    def split_runs(self, lines: list[Line]) -> list[list[Line]]:
        """Split `lines` wherever the font changes or the line spacing increases."""
        runs = [lines[:1]] if lines else []
        for above, below in pairwise(lines):
            if not self._are_adjacent(above, below):
                runs.append([])
            runs[-1].append(below)
        return runs

    def build_paragraphs(self, run: list[Line], page: int) -> Iterator[Paragraph]:
        """Yield the paragraphs of one result of `split_runs`."""
        is_code = self._is_code(run[0])
        if is_code or run[0].is_row or run[0].is_table:
            text = _format_code(run) if is_code else _format_rows(run)
            yield Paragraph(text.replace(WRAP_HYPHEN, "-"), is_code or "\n" in text, page)
            return
        margin = max(line.right for line in run)
        finished: list[str] = []
        wrapped: list[Line] = []
        for line, following in zip_longest(run, run[1:]):
            wrapped.append(line)
            if following and _is_wrapped(line, following, margin):
                continue
            finished.append(self.join_lines(wrapped))
            wrapped = []
            if following is None or (
                _SENTENCE_END.search(line.text) and not starts_with_list_marker(following.text)
            ):
                yield Paragraph("\n".join(finished), page=page)
                finished = []

    def join_lines(self, lines: list[Line]) -> str:
        """Return the text of wrapped `lines` as one line."""
        text = join_wrapped_lines("\n".join(line.text for line in lines))
        return (
            _BROKEN_WORD.sub(self._join_hyphenated, text).replace(WRAP_HYPHEN, "-")
            if WRAP_HYPHEN in text
            else text
        )

    def _join_hyphenated(self, broken: re.Match[str]) -> str:
        """Remove a line-end hyphen, except in an identifier or a word that is hyphenated elsewhere too."""
        head, tail = broken.groups()
        is_one_word = (
            (head + tail).isalpha() and tail.islower() and f"{head}-{tail}".lower() not in self._compounds
        )
        return head + tail if is_one_word else f"{head}-{tail}"

    def _is_code(self, line: Line) -> bool:
        return line.is_monospaced and not self._is_all_monospaced

    def _are_adjacent(self, above: Line, below: Line) -> bool:
        if above.is_table or below.is_table:
            return False
        if self._is_code(above) != self._is_code(below) or above.is_row != below.is_row:
            return False
        step = above.baseline - below.baseline
        if above.is_row or self._is_code(above):  # rows are padded, and code has blank lines
            return 0 < step <= 4 * above.size
        smaller, larger = sorted((above.size, below.size))
        is_same_type = larger <= 1.1 * max(smaller, self.body_size)  # code within prose is often set smaller
        return is_same_type and -0.5 * larger < step <= (self._leading + 0.25) * larger


def _find_mode(weighted: Iterable[tuple[float, int]]) -> float:
    totals: Counter[float] = Counter()
    for value, weight in weighted:
        totals[value] += weight
    return totals.most_common(1)[0][0]


def _get_character_width(line: Line) -> float:
    return max((line.right - line.left) / max(len(line.text), 1), 1)


def _is_wrapped(line: Line, following: Line, margin: float) -> bool:
    """Return whether `line` ends only because the first word of `following` does not fit on it."""
    if line.text.endswith(WRAP_HYPHEN):
        return True
    is_indented = following.left - line.left > line.size and not starts_with_list_marker(line.text)
    if starts_with_list_marker(following.text) or (is_indented and _SENTENCE_END.search(line.text)):
        return False
    word = _FIRST_WORD.findall(following.text)[0]
    required_width = len(word) * _get_character_width(following) + 2 * line.size
    return line.right + required_width > margin and line.right - line.left > 10 * line.size


def _format_code(run: list[Line]) -> str:
    left = min(line.left for line in run)
    return "\n".join(
        " " * min(round((line.left - left) / _get_character_width(line)), 80) + line.text for line in run
    )


def _format_rows(run: list[Line]) -> str:
    """Return a Markdown table if the first line has a cell for every column, and otherwise the lines."""
    columns = run[0].cells
    if len(run) == 1 or any(len(line.cells) > len(columns) for line in run):
        return "\n".join(line.text for line in run)
    rows = []
    for line in run:
        row = [""] * len(columns)
        for index, cell in enumerate(line.cells):
            if len(line.cells) < len(columns):  # some cells are empty, so the position selects the column
                gaps = [max(column.left - cell.right, cell.left - column.right) for column in columns]
                index = gaps.index(min(gaps))
            row[index] += f" {cell.text}"
        rows.append(row)
    return format_table(rows)
