"""Extraction of the identifying fields of JSON records, such as tool arguments and results."""

import json
from collections.abc import Iterator, Mapping
from itertools import islice

from memory_engine.extraction.values import ValueInContext, find_values
from memory_engine.text.patterns import compile_pattern

_KEY_PATTERNS = {
    "id": compile_pattern(
        r"(?:^|_)id$|[a-z]Id$|(?i:(?:order|booking|reservation|ticket|tracking|confirmation)_?(?:number|no|code)?$)|单号"
    ),
    "amount": compile_pattern(
        r"(?i)^(?:total|refund|amount|price|balance)(?:_?(?:amount|price|due))?$|价格|金额"
    ),
    "phone": compile_pattern("(?i)phone|电话"),
    "email": compile_pattern("(?i)email|邮箱"),
    "date": compile_pattern("(?i)deadline|due|delivery|^eta$"),
}
_NAME_KEYS = ("name", "title", "名称")
_MAX_RECORDS = 10
_MAX_FIELDS = 100
_MAX_VALUE_CHARS = 200
_MIN_ID_CHARS = 4


def extract_record_values(text: str, patterns: Mapping[str, str]) -> list[ValueInContext] | None:
    """Return the values of the top-level fields in `text`, or None if it is not a JSON object or array."""
    if not text.lstrip().startswith(("{", "[")):
        return None
    try:
        parsed = json.loads(text, parse_float=str, parse_int=str)
    except ValueError, RecursionError:
        return None
    records = parsed[:_MAX_RECORDS] if isinstance(parsed, list) else [parsed]
    values = [value for record in records if isinstance(record, dict) for value in _iter_fields(record)]
    custom_values = find_values(text, patterns) if patterns else []
    return values + [
        ValueInContext(value.kind, value.text, "", value.text)
        for value in custom_values
        if value.kind in patterns
    ]


def _iter_fields(record: Mapping[str, object]) -> Iterator[ValueInContext]:
    subject = ""
    for key, value in islice(record.items(), _MAX_FIELDS):
        if not isinstance(value, str) or not 0 < len(value) <= _MAX_VALUE_CHARS:
            continue
        words = f"{key[:40]}: {value}"
        if not words.isprintable():
            continue
        kind = next((kind for kind, pattern in _KEY_PATTERNS.items() if pattern.search(key)), "")
        if kind and (kind != "id" or len(value) >= _MIN_ID_CHARS):
            yield ValueInContext(kind, value, "" if kind == "id" else subject, words)
        if not subject and (kind == "id" or key in _NAME_KEYS):
            subject = value
