"""Input limits, and validators that raise `InputError` naming the `field` parameter."""

import json
import math
import reprlib
from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import BaseModel

from memory_engine.core.errors import InputError

MAX_ID_CHARS = 512
MAX_ID_BYTES = 1280  # a tenant id and a user id must fit in one PostgreSQL index entry
MAX_MESSAGE_CHARS = 1_000_000
MAX_MESSAGE_BYTES = 32_000_000  # including images and audio
MAX_METADATA_BYTES = 64_000
MAX_DOCUMENT_CHARS = 20_000_000
MAX_QUERY_CHARS = 1_000_000
MAX_BATCH_MESSAGES = 100_000
MAX_DEPTH = 32
_MAX_INTEGER_BITS = 2048  # below Python's limit on int-to-str conversion
_ENCODER = json.JSONEncoder(ensure_ascii=False)


def check_size(field: str, size: int, limit: int, unit: str, hint: str) -> None:
    """Raise if `size` exceeds `limit`. `hint` tells the caller how to correct the input."""
    if size > limit:
        raise InputError(f"{field}: {size:,} {unit} is over the limit of {limit:,}. {hint}")


def check_text(field: str, value: object, limit: int = MAX_MESSAGE_BYTES) -> str:
    """Return `value` if it is a valid Unicode string of at most `limit` characters."""
    if not isinstance(value, str):
        raise InputError(f"{field}: expected text, got {type(value).__name__}. Pass a str.")
    check_size(field, len(value), limit, "characters", "Shorten or split it.")
    if value.isascii():
        return value
    try:
        value.encode()
    except UnicodeEncodeError as error:
        raise InputError(
            f"{field}: character {error.start} is a lone surrogate, which is not valid Unicode. "
            "Remove it, for example with text.encode(errors='replace').decode()."
        ) from None
    return value


def check_id(field: str, value: object) -> str:
    """Return `value` if it is a non-blank string within the id limits, without NUL characters."""
    text = check_text(field, value, MAX_ID_CHARS)
    check_size(field, len(text.encode()), MAX_ID_BYTES, "bytes", "Shorten it.")
    if not text.strip():
        raise InputError(f"{field}: the id is empty. Pass at least one visible character.")
    if "\0" in text:
        raise InputError(f"{field}: the id contains a NUL character. Remove it.")
    return text


def check_ids(field: str, values: str | Iterable[str]) -> frozenset[str]:
    """Validate one id or an iterable of ids, and return them as a set."""
    return frozenset(check_id(field, value) for value in ([values] if isinstance(values, str) else values))


def check_json_size(field: str, value: object, limit: int, hint: str) -> None:
    """Raise if the JSON encoding of `value` exceeds `limit` bytes. Encoding stops at the limit."""
    if isinstance(value, dict) and all(type(item) is str for item in value.values()):
        # The common case needs no encoding: a character takes at most 6 bytes, and an item's syntax 8.
        max_size = 2 + sum(6 * (len(key) + len(item)) + 8 for key, item in value.items())
        if max_size <= limit:
            return
    size = 0
    for fragment in _ENCODER.iterencode(value):
        if (size := size + len(fragment.encode())) > limit:
            raise InputError(f"{field}: as JSON it is over the limit of {limit:,} bytes. {hint}")


def to_json_value(field: str, value: object, depth: int = 0) -> Any:
    """Return a deep copy of `value` that contains only JSON types. Pydantic models become dicts."""
    if depth > MAX_DEPTH:
        raise InputError(f"{field}: nested deeper than the limit of {MAX_DEPTH} levels. Flatten it.")
    match value:
        case str():
            return check_text(field, value)
        case int() if value.bit_length() > _MAX_INTEGER_BITS:
            raise InputError(
                f"{field}: the number is too large ({value.bit_length():,} bits; the limit is {_MAX_INTEGER_BITS:,}). "
                "Pass it as a string."
            )
        case None | int():
            return value
        case float() if math.isfinite(value):
            return value
        case BaseModel():
            return to_json_value(field, value.model_dump(mode="json", exclude_unset=True), depth)
        case Mapping():
            return {
                check_text(f"a key of {field}", key): to_json_value(f"{field}.{key[:60]}", item, depth + 1)
                for key, item in value.items()
            }
        case list() | tuple():
            return [to_json_value(f"{field}[{i}]", item, depth + 1) for i, item in enumerate(value)]
    raise InputError(
        f"{field}: {reprlib.repr(value)} is not a JSON value. "
        "Use text, a finite number, a boolean, None, a list or a dict."
    )
