"""Splitting of a document's blocks into passages. Every passage of a table starts with the table's header."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from memory_engine.core.tables import TABLE_HEADER
from memory_engine.text.passages import PASSAGE_BYTES, split_passages
from memory_engine.text.sentences import split_segments

_TABLE = re.compile(
    rf"(?m)(?P<header>{TABLE_HEADER.pattern.removeprefix('(?m)')})(?P<rows>(?:[^\n|]*+\|.*+\n?)++)\n*+"
)
_MIN_ROWS_BYTES = 150  # the space for rows beside a long header
_MAX_ROW_BYTES = 2 * PASSAGE_BYTES  # a longer row is split


def split_block_passages(text: str) -> list[str]:
    """Split `text` into passages, from which `join_table_passages` restores it."""
    text = text.replace("\0", " ")
    if len(text.encode()) <= PASSAGE_BYTES or "|" not in text:
        return split_passages(text)
    passages: list[str] = []
    offset = 0
    for table in _TABLE.finditer(text):
        passages += split_passages(text[offset : table.start()])
        header = table["header"]
        max_bytes = max(PASSAGE_BYTES - len(header.encode()), _MIN_ROWS_BYTES)
        passages += (header + rows for rows in _group_rows(table["rows"], max_bytes))
        passages[-1] += text[table.end("rows") : table.end()]
        offset = table.end()
    return passages + split_passages(text[offset:])


class ExcerptSegment(NamedTuple):
    """A sentence or table row. `header_index` is the index of a row's header, or else the segment's own."""

    text: str
    header_index: int


def split_excerpt_segments(text: str, max_bytes: int) -> list[ExcerptSegment]:
    """Split `text` into table headers, table rows, and sentences of at most `max_bytes`."""
    segments: list[ExcerptSegment] = []

    def append_sentences(prose: str) -> None:
        for sentence in split_segments(prose, max_bytes):
            segments.append(ExcerptSegment(sentence, len(segments)))

    offset = 0
    for table in _TABLE.finditer(text):
        append_sentences(text[offset : table.start()])
        rows = _group_rows(table["rows"], 0)
        header_index, offset = len(segments), table.end("rows")
        segments += (ExcerptSegment(row, header_index) for row in (table["header"], *rows))
    append_sentences(text[offset:])
    return segments


def _group_rows(rows: str, max_bytes: int) -> Iterator[str]:
    group, group_bytes = "", 0
    for row in re.findall(r".+\n?", rows):
        row_bytes = len(row.encode())
        for segment in [row] if row_bytes <= _MAX_ROW_BYTES else split_segments(row, PASSAGE_BYTES):
            segment_bytes = len(segment.encode())
            if group and (group_bytes + segment_bytes > max_bytes):
                yield group
                group, group_bytes = "", 0
            group, group_bytes = group + segment, group_bytes + segment_bytes
    yield group
