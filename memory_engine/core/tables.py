"""The header of a Markdown table, which is repeated in each of the table's passages."""

import re
from collections.abc import Iterable

TABLE_HEADER = re.compile(r"(?m)^(?=[^\n|]{0,500}+\|).{1,1500}+\n(?=[^\n|]{0,500}+\|)[ \t|:]*+-[ \t|:-]*+\n")
"""A header row and its delimiter row."""


def join_table_passages(texts: Iterable[str]) -> str:
    """Concatenate consecutive passages of one block, without the repetitions of a table's header."""
    pieces: list[str] = []
    header = ""
    for text in texts:
        is_continuation = header and text.startswith(header) and not pieces[-1].endswith("\n\n")
        pieces.append(text.removeprefix(header) if is_continuation else text)
        if match := TABLE_HEADER.search(text):
            header = match[0]
    return "".join(pieces)
