"""Extraction of the values in prose that are worth keeping as facts."""

from collections.abc import Iterator, Mapping, Sequence

from memory_engine.extraction.attribute_keys import build_attribute_key
from memory_engine.extraction.entity_tracker import EntityTracker
from memory_engine.extraction.heads import predict_probabilities
from memory_engine.extraction.phrases import (
    CLAUSE_END,
    SENTENCE_END,
    find_enclosing_span,
    find_quotation_span,
    mask_value,
)
from memory_engine.extraction.recognizers.ids import find_unlabelled_letter_codes, has_order_label
from memory_engine.extraction.subjects import resolve_subjects
from memory_engine.extraction.values import (
    CONTACT_KINDS,
    Value,
    ValueInContext,
    find_values,
    resolve_overlapping_spans,
)
from memory_engine.text.patterns import compile_pattern, find_spans, mask_spans, normalize_width
from memory_engine.text.searchable import remove_reasoning, replace_binary_data

LONG_REPLY_CHARS = 1000
"""The length from which an assistant message is mostly explanation, with examples instead of facts."""

_MAX_CHARS = 20_000
_MAX_VALUES = 48
_MAX_SHORT_REPLY_CHARS = 80
_MAX_IDS_IN_CODE = 3
_MIN_PROBABILITY = 0.5
_MIN_USER_PROBABILITY = 0.15  # omitting a value that the user stated costs more than an extra line
_MIN_EXERCISE_PROBABILITY = 0.6
_MIN_LONG_REPLY_PROBABILITY = 0.9
_EXERCISE_KINDS = ("quantity", "amount", "rating")
# Code fences, URLs, JSON fragments, CSV rows and TeX formulas.
_NON_PROSE = compile_pattern(r"""
    ```(?s:.*?)(?:```|\Z) | https?://[!-~]+ | [\[{]{0,8}\\?"[^"\n]{1,40}"[ ]?:[ ]?(?:[\[{"\d\\]|true|false|null)[^\n]*
  | (?m:^[^\n]{0,400}?","[^\n]*)
  | \$[^$\n]{0,80}[\\^=][^$\n]{0,80}\$(?!\d) | \$[\w.]{1,12}\$
""")
_PAST_DATE_OR_TIMESTAMP = compile_pattern(r"(?i)last[ ]|上个?(?:周|星期|礼拜)|\d\d?:\d\d:\d\d|\S+\dT\d")
_DURATION = compile_pattern(r"(?i)\b(?:second|minute|hour|day|week|month)s?\b|小时|分钟|\d天|个月")
_REQUEST = compile_pattern(r"[?吗呢]|多少|告诉|查|提供|please|provide")
_REQUESTED_KINDS = {
    "id": compile_pattern(r"\b(?:id|code|reference|(?<!phone[ ])number)\b|单号|编号"),
    "phone": compile_pattern(r"phone|电话|手机号|联系方式"),
    "amount": compile_pattern(r"how[ ]much|多少?钱|价"),
    "rating": compile_pattern("rating|评分"),
}
# Formats that are too ambiguous to recognize, except in a short reply to a request for their kind.
_REPLY_FORMATS = {
    "id": compile_pattern(r"\b(?=[A-Za-z]{0,8}\d)[A-Za-z\d-]{5,30}\b(?=[.,!，。]|$)"),
    "phone": compile_pattern(r"\b\d{3,4}[ -]?\d{4,8}\b"),
    "amount": compile_pattern(r"(?:^|[是要])(\d{2,6}(?:\.\d\d?)?)(?=[，。!]|\.?$)|免费"),
    "rating": compile_pattern(r"\b\d\.\d\b"),
}
_RANGE_START = compile_pattern(r"(?:\bfrom[ ]|[从由])$")


def extract_prose_values(
    text: str, speaker: str, tracker: EntityTracker, patterns: Mapping[str, str]
) -> Iterator[ValueInContext]:
    """Yield the values of `text` in order, and update `tracker`."""
    if len(text) > _MAX_CHARS:  # the speaker's own words are at the ends of a long paste
        text = f"{text[: _MAX_CHARS // 2]}\n{text[-_MAX_CHARS // 2 :]}"
    prose = mask_spans(text, find_spans(_NON_PROSE, text))
    normalized = normalize_width(prose)
    lowercased = normalized.lower()
    values = _find_prose_values(prose, normalized, tracker.requested_kind, patterns)[:_MAX_VALUES]
    is_long_reply = speaker == "assistant" and len(text) > LONG_REPLY_CHARS
    values = [
        value
        for index, value in enumerate(values)
        if value.kind in patterns
        or (value.kind == tracker.requested_kind and len(text) <= _MAX_SHORT_REPLY_CHARS)
        or _is_fact(lowercased, values, index, speaker, is_long_reply=is_long_reply)
    ]
    if any(value.kind in _EXERCISE_KINDS for value in values) and _is_exercise(text):
        values = [value for value in values if value.kind not in _EXERCISE_KINDS]
    tracker.requested_kind = _find_requested_kind(lowercased[-200:])
    tracker.increment_age()
    subjects = resolve_subjects(text, normalized, values, speaker, tracker)
    for index, (value, subject) in enumerate(zip(values, subjects, strict=True)):
        if _is_replaced_value(lowercased, values, index):
            continue
        start, end = find_quotation_span(normalized, value, subject.mention_end if subject.name else None)
        key = build_attribute_key(lowercased, values, index, subject.name, speaker, tracker)
        yield ValueInContext(value.kind, value.text, subject.name, text[start:end], key)
    if speaker == "user" and prose != text:
        yield from _find_ids_in_code(text, prose, patterns)[:_MAX_IDS_IN_CODE]


def clean_text(text: str, speaker: str) -> str:
    """Return `text` without binary data, NUL characters and, for an assistant, reasoning."""
    return replace_binary_data(remove_reasoning(text) if speaker == "assistant" else text).replace("\0", " ")


def build_value_input(lowercased: str, values: Sequence[Value], index: int) -> str:
    """Return the input of the value heads: the sentence, with the value's kind in place of the value."""
    value = values[index]
    is_duration = value.kind in ("quantity", "date") and _DURATION.search(value.text)
    return mask_value(lowercased, values, index, f" value{'duration' if is_duration else value.kind} ")


def _find_prose_values(
    prose: str, normalized: str, requested_kind: str, patterns: Mapping[str, str]
) -> list[Value]:
    values = find_values(prose, patterns)
    if (
        requested_kind not in _REPLY_FORMATS
        or len(prose) > _MAX_SHORT_REPLY_CHARS
        or any(value.kind == requested_kind for value in values)
    ):
        return values
    spans = list(find_spans(_REPLY_FORMATS[requested_kind], normalized))
    spans += find_unlabelled_letter_codes(normalized) if requested_kind == "id" else ()
    known_spans = [(value.kind, [(value.start, value.end)]) for value in values]
    return resolve_overlapping_spans(prose, [*known_spans, (requested_kind, spans)])


def _is_fact(
    lowercased: str, values: Sequence[Value], index: int, speaker: str, *, is_long_reply: bool
) -> bool:
    value = values[index]
    if value.kind in ("date", "quantity"):
        start, end = find_enclosing_span(lowercased, value, SENTENCE_END)
        context = f"{lowercased[start : value.start]} {lowercased[value.end : end]}"
        if _PAST_DATE_OR_TIMESTAMP.match(value.text) or not any(map(str.isalpha, context)):
            return False
        if value.kind == "quantity" and _is_list_item(lowercased, value):
            return False
        if speaker != "user" and lowercased[end : end + 1] == "?":
            return False
    is_region = value.kind == "address" and speaker != "user" and not any(map(str.isdigit, value.text))
    if value.kind in ("id", *CONTACT_KINDS) and not (is_long_reply or is_region):
        return True
    head = "value_user" if speaker == "user" else "value_assistant"
    probability = predict_probabilities(head, build_value_input(lowercased, values, index))["fact"]
    if speaker == "user" and len(lowercased) <= _MAX_SHORT_REPLY_CHARS and not _DURATION.search(value.text):
        return probability >= _MIN_USER_PROBABILITY
    return probability >= (_MIN_LONG_REPLY_PROBABILITY if is_long_reply else _MIN_PROBABILITY)


def _is_exercise(text: str) -> bool:
    """Return whether `text` poses or solves a textbook problem, whose numbers describe nothing real."""
    return predict_probabilities("exercise", text)["exercise"] >= _MIN_EXERCISE_PROBABILITY


def _is_list_item(lowercased: str, value: Value) -> bool:
    """Return whether the English `value` is alone in its clause, as the last in "5 cm, 6 cm, and 8 cm" is."""
    start, end = find_enclosing_span(lowercased, value, CLAUSE_END)
    context = f"{lowercased[start : value.start]} {lowercased[value.end : end]}"
    return len(value.text.split()[-1]) <= 2 and value.text.isascii() and len(context.split()) <= 1


def _is_replaced_value(lowercased: str, values: Sequence[Value], index: int) -> bool:
    """Return whether the value is the first in "from A to B". The quotation of the second includes it."""
    value = values[index]
    if index + 1 == len(values) or values[index + 1].kind != value.kind:
        return False
    gap = lowercased[value.end : values[index + 1].start]
    has_prefix = _RANGE_START.search(lowercased, max(0, value.start - 6), value.start)
    return bool(has_prefix) and (
        gap == " to " or (len(gap) <= 4 and gap.endswith(("到", "成", "为", "至", "了")))
    )


def _find_ids_in_code(text: str, prose: str, patterns: Mapping[str, str]) -> list[ValueInContext]:
    """Return the custom values and labelled ids that occur in a pasted log or record."""
    return [
        ValueInContext(
            value.kind, value.text, "", value.text if value.kind in patterns else f"id: {value.text}"
        )
        for value in find_values(text, patterns)
        if prose[value.start] == "\n"
        and (value.kind in patterns or (value.kind == "id" and has_order_label(text, value.start)))
    ]


def _find_requested_kind(lowercased: str) -> str:
    if not _REQUEST.search(lowercased):
        return ""
    return next((kind for kind, pattern in _REQUESTED_KINDS.items() if pattern.search(lowercased)), "")
