"""Recognition of exact values in English and Chinese text: ids, amounts, dates, phones and addresses."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from types import MappingProxyType

from memory_engine.extraction.recognizers import contacts, dates, ids, numbers, phones
from memory_engine.text.patterns import Recognizer, Span, compile_pattern, find_custom_spans, normalize_width

NO_PATTERNS: Mapping[str, str] = MappingProxyType({})

CONTACT_KINDS = ("phone", "email", "address", "name")

_NUMERAL = compile_pattern(r"[\d一二两三四五六七八九十]")
# (kind, recognizer, requires_numeral), in order of precedence.
_RECOGNIZERS: tuple[tuple[str, Recognizer, bool], ...] = (
    ("email", contacts.find_emails, False),
    ("phone", phones.find_phones, True),
    ("address", contacts.find_addresses, False),
    ("amount", numbers.find_currency_amounts, True),
    ("amount", numbers.find_free_prices, False),
    ("id", ids.find_ids, True),
    ("date", dates.find_dates, False),
    ("rating", numbers.find_ratings, True),
    ("quantity", numbers.find_quantities, True),
    ("quantity", numbers.find_spelled_quantities, False),
    ("amount", numbers.find_unitless_amounts, True),
    ("quantity", numbers.find_counts, True),
    ("name", contacts.find_names, False),
    ("id", ids.find_letter_codes, False),
)


@dataclass(frozen=True, slots=True)
class Value:
    """A recognized value. `text` is the verbatim source from `start` to `end`."""

    kind: str
    text: str
    start: int
    end: int


@dataclass(frozen=True, slots=True)
class ValueInContext:
    """A value with its subject, the text that describes it, and its attribute key. See `Fact`."""

    kind: str
    value: str
    subject: str
    words: str
    attribute_key: str = ""


def find_values(text: str, patterns: Mapping[str, str] = NO_PATTERNS) -> list[Value]:
    """Return the non-overlapping values in `text`, in order.

    `patterns` maps custom kinds to regexes, which take precedence over the built-in recognizers.
    """
    normalized = normalize_width(text)
    spans_by_kind: list[tuple[str, Iterable[Span]]]
    spans_by_kind = [(kind, find_custom_spans(pattern, text)) for kind, pattern in patterns.items()]
    has_numeral = _NUMERAL.search(normalized)
    spans_by_kind += [
        (kind, recognize(normalized))
        for kind, recognize, requires_numeral in _RECOGNIZERS
        if has_numeral or not requires_numeral
    ]
    return resolve_overlapping_spans(text, spans_by_kind)


def resolve_overlapping_spans(text: str, spans_by_kind: Iterable[tuple[str, Iterable[Span]]]) -> list[Value]:
    """Convert spans to values in text order. Of two overlapping spans, the first listed is kept."""
    occupied = bytearray(len(text))
    values = []
    for kind, spans in spans_by_kind:
        for start, end in spans:
            if start < end and occupied.find(1, start, end) < 0:
                occupied[start:end] = b"\1" * (end - start)
                values.append(Value(kind, text[start:end], start, end))
    return sorted(values, key=lambda value: value.start)
