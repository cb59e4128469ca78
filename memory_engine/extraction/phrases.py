"""The clause and the sentence around a value."""

import re
from collections.abc import Sequence

from memory_engine.extraction.values import Value
from memory_engine.text.patterns import HAN, Span, compile_pattern

SENTENCE_END = compile_pattern(r"[。!?\n]|(?<!\b[A-Z][a-z])(?<![ap]\.m)\.(?=\s|$)")
CLAUSE_END = compile_pattern(
    rf"{SENTENCE_END.pattern}|[，;|—]|,(?!\d{{3}})|[ ](?:and|but|because|so|which|while)[ ]|并且|而且|然后"
)
HAN_CHARACTER = compile_pattern(f"[{HAN}]")

_MAX_CONTEXT_CHARS = 160
_MAX_QUOTED_CHARS = (130, 60)  # before and after the value
_MAX_QUOTED_CHINESE_CHARS = (24, 14)
_LEADING_MARKUP = compile_pattern(r"(?:[\s*#>、:的-]|\d{1,2}[.)][ ])*")
_WORD = compile_pattern(rf"[A-Za-z]{{2,}}|[{HAN}]")


def find_enclosing_span(text: str, value: Value, boundary: re.Pattern[str]) -> Span:
    """Return the span around `value` between two matches of `boundary`, with a bounded length."""
    start, end = max(0, value.start - _MAX_CONTEXT_CHARS), min(len(text), value.end + _MAX_CONTEXT_CHARS)
    start = max((match.end() for match in boundary.finditer(text, start, value.start)), default=start)
    next_boundary = boundary.search(text, value.end, end)
    return start, next_boundary.start() if next_boundary else end


def find_quotation_span(text: str, value: Value, subject_end: int | None) -> Span:
    """Return the span of the clause that contains `value`, shortened at word boundaries if it is long.

    `subject_end` is None if the value has no subject. A subject that precedes the value is not quoted.
    """
    start, end = find_enclosing_span(text, value, CLAUSE_END)
    if subject_end is None and len(_WORD.findall(text[start : value.start] + text[value.end : end])) < 2:
        # The clause does not say what the value is, so the preceding clause is included.
        previous = Value(value.kind, "", max(0, start - 5), value.end)
        sentence_start, _ = find_enclosing_span(text, value, SENTENCE_END)
        start = max(sentence_start, find_enclosing_span(text, previous, CLAUSE_END)[0])
    if HAN_CHARACTER.search(text, start, end):
        max_before, max_after = _MAX_QUOTED_CHINESE_CHARS
        if subject_end:
            start, end = (max(start, subject_end), end) if subject_end <= value.start else (start, value.end)
        start = max(start, value.start - max_before)
        end = end if end - value.end <= max_after else value.end
    else:
        max_before, max_after = _MAX_QUOTED_CHARS
        if value.start - start > max_before:
            start = text.find(" ", value.start - max_before, value.start) + 1 or value.start
        if end - value.end > max_after:
            end = max(value.end, text.rfind(" ", value.end, value.end + max_after))
    markup = _LEADING_MARKUP.match(text, start, value.start)
    return markup.end() if markup else start, max(value.end, len(text[:end].rstrip(" *:\r\t")))


def mask_value(text: str, values: Sequence[Value], index: int, placeholder: str) -> str:
    """Return the sentence of `values[index]` with `placeholder` for the value, as input for a classifier.

    Clauses that hold another value of the same kind are left out.
    """
    value = values[index]
    start, end = find_enclosing_span(text, value, SENTENCE_END)
    clause_start, clause_end = find_enclosing_span(text, value, CLAUSE_END)
    for other in values:
        if other.kind == value.kind and start <= other.start < clause_start:
            start = min(clause_start, find_enclosing_span(text, other, CLAUSE_END)[1] + 1)
        elif other.kind == value.kind and clause_end <= other.start < end:
            end = clause_end
    return f"{text[start : value.start]}{placeholder}{text[value.end : end + 1]}".strip()
