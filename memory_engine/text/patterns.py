"""Regex building blocks for the value recognizers.

Every repetition in a recognizer is bounded or anchored at the start of a run, so matching takes linear time.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import cast

Span = tuple[int, int]
Recognizer = Callable[[str], Iterable[Span]]

HAN = r"\u4e00-\u9fff"
RANGE_SEPARATOR = r"[ ]?(?:[-~—到至]|to)[ ]?"
# A JSON escape such as \n ends in a letter, but still counts as a boundary before a number.
DIGITS_START = r"(?:(?<![\w#$€£¥])(?<!\d[.])(?<![A-Za-z\d]-)|(?<=\\[nrt]))"
DIGITS_END = r"(?![\w元]|[.-]\d)"


def find_custom_spans(pattern: str, text: str) -> Iterator[Span]:
    """Yield the spans of a user-defined `pattern` in `text` and in its width-normalized form."""
    for variant in dict.fromkeys((text, normalize_width(text))):
        yield from (match.span() for match in re.finditer(pattern, variant))


# The Chinese comma is kept, or "50，100元" would parse as one number. Only "İ" is lengthened by lower().
_WIDTH_TRANSLATION = (
    {code: chr(code - 0xFEE0) for code in range(0xFF01, 0xFF5F) if chr(code) != "，"}
    | dict.fromkeys(map(ord, "\u3000\u00a0\u2009\u200b\u202f"), " ")
    | dict.fromkeys(map(ord, "‐‑‒–−"), "-")
    | str.maketrans("￥￡〜’İ", "¥£~'I")
)


def normalize_width(text: str) -> str:
    """Replace full-width and typographic characters with plain ones. Unlike NFKC, this preserves offsets."""
    return text if text.isascii() else text.translate(_WIDTH_TRANSLATION)


class _LazyPattern:
    """Forwards attribute access to a regex that is compiled on first use."""

    def __init__(self, pattern: str, flags: int) -> None:
        self._arguments = pattern, flags

    def __getattr__(self, name: str) -> object:
        value = getattr(re.compile(*self._arguments), name)
        setattr(self, name, value)  # later accesses bypass `__getattr__`
        return value


def compile_lazily(pattern: str, flags: int) -> re.Pattern[str]:
    """Return a regex that costs nothing at import. Call its methods; the functions of `re` reject it."""
    return cast("re.Pattern[str]", _LazyPattern(pattern, flags))


def compile_pattern(pattern: str) -> re.Pattern[str]:
    """Lazily compile a verbose regex in which Chinese characters are word boundaries."""
    return compile_lazily(pattern, re.VERBOSE | re.ASCII)


def build_alternation(words: str) -> str:
    """Return a regex for any of the space-separated `words`, longest first. An underscore matches a space."""
    longest_first = sorted(words.split(), key=len, reverse=True)
    return "(?:" + "|".join(re.escape(word.replace("_", " ")) for word in longest_first) + ")"


def find_spans(pattern: re.Pattern[str], text: str) -> Iterator[Span]:
    """Yield the span of each match, or of its last capturing group if it has one."""
    return (match.span(match.lastindex or 0) for match in pattern.finditer(text))


def is_preceded_by(prefix: re.Pattern[str], text: str, position: int, max_distance: int = 40) -> bool:
    """Return whether `prefix`, a pattern ending in `$`, matches within `max_distance` before `position`."""
    return prefix.search(text, max(0, position - max_distance), position) is not None


def build_case_insensitive_recognizer(*patterns: re.Pattern[str]) -> Recognizer:
    # Lowercasing the text is several times faster than re.IGNORECASE.
    return lambda text: [span for pattern in patterns for span in find_spans(pattern, text.lower())]


def mask_spans(text: str, spans: Iterable[Span]) -> str:
    """Replace the sorted `spans` with newlines, preserving all offsets."""
    segments, position = [], 0
    for start, end in spans:
        segments += [text[position:start], "\n" * (end - start)]
        position = end
    return "".join(segments) + text[position:]
