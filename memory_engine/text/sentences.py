"""Sentence splitting. The segments always concatenate to the input text."""

import re
from collections.abc import Iterator

_SENTENCE_END = re.compile(
    r"""
      (?<!\b[A-Z])(?<!\b(?:Mr|Ms|Dr|St|vs|No))(?<!\bMrs)(?<!\be\.g)(?<!\bi\.e)(?<!^\d)
      [.!?]["'”’)\]]{0,3}\s++
    | [。！？][。！？”’」』）]*+\s*+
    | \n\s*+
    """,
    re.VERBOSE | re.MULTILINE,
)
# Titles precede a name, so their period does not end a sentence.
_TITLES = "Prof|Rev|Fr|Hon|Mx|Mme|Messrs|Drs|Gen|Col|Maj|Capt|Lt|Sgt|Adm|Gov|Sen|Rep|Pres|Mt"
_TITLE = re.compile(rf"\b(?:{_TITLES}|prof|mrs?|dr|E\.g|I\.e|[Cc]f|viz)$", re.ASCII)
# These can end a sentence: dotted abbreviations (a.m., Ph.D.), months, and common shortened words.
_ABBREVIATION = re.compile(
    r"""\b(?: (?:[a-z]{1,2}\.)+[a-z] | jan|feb|mar|apr|jun|jul|aug|sept?|oct|nov|dec
    | etc|al|approx|ca|esp|incl|inc|ltd|corp|co|dept|jr|sr|ave|blvd|rd|apt|ext|fig|eq|vol|ch|pp )$""",
    re.VERBOSE | re.IGNORECASE | re.ASCII,
)
_MAX_ABBREVIATION_CHARS = 8
_LAST_CLAUSE_END = re.compile(r".*(?:[,;:]\s|[，；、：])", re.DOTALL)
_LAST_WORD_END = re.compile(r".*[\s,]", re.DOTALL)


def split_sentences(text: str) -> list[str]:
    """Split `text` into sentences and lines, each with its trailing whitespace."""
    offsets = [0, *(match.end() for match in _SENTENCE_END.finditer(text) if not _is_abbreviation(match))]
    return [
        text[start:end] for start, end in zip(offsets, [*offsets[1:], len(text)], strict=True) if start < end
    ]


def _is_abbreviation(boundary: re.Match[str]) -> bool:
    """Return whether the candidate `boundary` is the period of an abbreviation within a sentence."""
    if boundary[0].rstrip(" \xa0") != ".":
        return False
    text, (start, end) = boundary.string, boundary.span()
    search_start = max(0, start - _MAX_ABBREVIATION_CHARS)
    if _TITLE.search(text, search_start, start):
        return True
    next_character = text[end : end + 1]
    is_continued = next_character.islower() or next_character.isdigit() or next_character == "("
    return is_continued and _ABBREVIATION.search(text, search_start, start) is not None


def split_segments(text: str, max_bytes: int) -> Iterator[str]:
    """Yield the sentences of `text`, splitting those over `max_bytes` of UTF-8 at a clause or word."""
    for sentence in split_sentences(text):
        start = 0
        while start < len(sentence):
            segment = sentence[start : start + max_bytes].encode()[:max_bytes].decode(errors="ignore")
            if start + len(segment) < len(sentence):
                midpoint = len(segment) // 2
                end = _LAST_CLAUSE_END.match(segment, midpoint) or _LAST_WORD_END.match(segment, midpoint)
                segment = segment[: end.end()] if end else segment
            yield segment
            start += len(segment)
