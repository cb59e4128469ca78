"""The sentences of a message that may be the user's own statements, judged by the message's markup."""

import re
from bisect import bisect_right
from itertools import accumulate
from typing import NamedTuple

from memory_engine.text.cues import is_first_person
from memory_engine.text.passages import PASSAGE_BYTES
from memory_engine.text.sentences import split_segments

_HEAD_SENTENCE_COUNT = 24
_TAIL_SENTENCE_COUNT = 6
_MAX_SCANNED_CHARS = 4000
_MIN_QUOTED_FRACTION = 0.75

# A block that is not closed extends to the end of the text.
_QUOTED_BLOCK = re.compile(
    r"""
      (?P<fence>```|~~~|\"\"\"|''') .*? (?:(?P=fence)|\Z)
    | <(?P<tag>[A-Za-z][\w-]{0,40})(?:\s[^<>]{0,200})?> .{0,4000}? </(?P=tag)>
    | ^[ ]{0,3}>[^\n]*
    """,
    re.VERBOSE | re.DOTALL | re.MULTILINE,
)
_QUOTATION = re.compile(
    r"""(?<![A-Za-z\d])"[^"]*"|“[^“”]*”|「[^「」]*」|『[^『』]*』|«[^«»]*»|(?<!\w)['‘]\w.{8,400}?['’](?!\w)"""
)
_LIST_MARKER = re.compile(r"\s*(?:(?:[-*•]|\d{1,2}[.)])\s+|\d{1,2}、)?")


class Sentence(NamedTuple):
    """A stripped sentence, and the offset of its first character in the message's text."""

    text: str
    offset: int

    @property
    def end(self) -> int:
        return self.offset + len(self.text)


def list_own_sentences(text: str) -> list[Sentence]:
    """Return the sentences outside code fences, tags, block quotes and quotation marks.

    Of a long message, only the first and last sentences are returned, so that the cost is bounded.
    """
    is_truncated = len(text) > _MAX_SCANNED_CHARS
    masked = _QUOTED_BLOCK.sub(lambda match: "\n" * len(match[0]), text[:_MAX_SCANNED_CHARS])
    is_quoted = bytearray(len(masked))
    for match in _QUOTATION.finditer(masked):
        is_quoted[match.start() : match.end()] = b"\1" * len(match[0])
    sentences, offset = [], 0
    for segment in split_segments(masked, PASSAGE_BYTES):
        marker = _LIST_MARKER.match(segment)
        start = marker.end() if marker else 0
        sentence = Sentence(segment[start:].rstrip(), offset + start)
        offset += len(segment)
        if not _is_quotation(sentence.text, is_quoted[sentence.offset : sentence.end]):
            sentences.append(sentence)
    if is_truncated:  # whether the end of the text is inside a quotation is unknown
        return sentences[:-1][:_HEAD_SENTENCE_COUNT]
    return sentences[:_HEAD_SENTENCE_COUNT] + sentences[_HEAD_SENTENCE_COUNT:][-_TAIL_SENTENCE_COUNT:]


def _is_quotation(text: str, is_quoted: bytearray) -> bool:
    """Return whether `text` is mostly quoted, or has its first-person words only inside quotation marks."""
    if is_quoted.count(1) >= _MIN_QUOTED_FRACTION * len(text):
        return True
    if 1 not in is_quoted or not is_first_person(text):
        return False
    return not is_first_person(
        "".join(" " if flag else char for char, flag in zip(text, is_quoted, strict=True))
    )


def find_passage_position(passages: list[str], offset: int) -> int:
    """Return the index of the passage that contains the character at `offset`."""
    return min(bisect_right(list(accumulate(map(len, passages))), offset), len(passages) - 1)
