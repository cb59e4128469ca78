"""Streaming reader for the records of a JSON or JSON Lines file."""

import json
import re
from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import Any, NoReturn, TextIO

import ijson

from memory_engine.core.errors import InputError

MAX_NESTING_DEPTH = 64
MAX_LINE_CHARS = 128_000_000

type ObjectMembers = Iterator[tuple[str, Any]]
"""The keys and values of an object. An array value is an iterator, to be exhausted before the next key."""
type _ExpandObject = Callable[[ObjectMembers], Iterator[Any]]
type _Events = Iterator[tuple[str, Any]]

_DETECTION_SAMPLE_CHARS = 4_000_000
_NESTING_ERROR = f"nested deeper than the limit of {MAX_NESTING_DEPTH} levels."
_ESCAPE = re.compile(r"\\\\|\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]..)", re.IGNORECASE)
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")


def read_json_records(
    name: str,
    text: TextIO,
    *,
    on_invalid_line: Callable[[str, str], None] | None = None,
    expand_object: _ExpandObject | None = None,
) -> Iterator[tuple[str, Any]]:
    """Read the lines of JSON Lines, the items of a top-level array, or consecutive JSON values.

    Args:
        name: The file name, used in locations and errors.
        text: A seekable stream.
        on_invalid_line: Called with the location and error of each invalid line, which is then skipped.
        expand_object: Converts each top-level object of a JSON document to records, without loading it.

    Returns:
        A lazy iterator of locations, such as "log.jsonl, line 3", and their records.

    Raises:
        InputError: The JSON is invalid or over a limit, unless `on_invalid_line` handles the error.
    """
    start = text.tell()
    lines = [line for line in text.read(_DETECTION_SAMPLE_CHARS).split("\n", 100)[:100] if line.strip()][:3]
    text.seek(start)
    if len(lines) > 1:
        is_json_lines = _is_container(lines[0]) or (lines[0][0] != "[" and all(map(_is_container, lines[1:])))
    else:
        is_json_lines = expand_object is None and all(map(_is_container, lines))
    if is_json_lines:
        return _read_lines(name, text, on_invalid_line or _raise_input_error)
    return _read_document(name, text, expand_object)


def _is_container(line: str) -> bool:
    try:
        return isinstance(json.loads(line), dict | list)
    except ValueError, RecursionError:
        return False


def _raise_input_error(location: str, message: str) -> NoReturn:
    raise InputError(f"{location}: {message}") from None


def _read_lines(
    name: str, text: TextIO, on_invalid_line: Callable[[str, str], None]
) -> Iterator[tuple[str, Any]]:
    for line_number, line in enumerate(iter(lambda: text.readline(MAX_LINE_CHARS), ""), 1):
        location = f"{name}, line {line_number}"
        if len(line) == MAX_LINE_CHARS:
            raise InputError(f"{location}: the line is over the limit of {MAX_LINE_CHARS:,} characters.")
        if not line.strip():
            continue
        try:
            record = json.loads(_replace_lone_surrogates(line), strict=False, parse_constant=lambda _: None)
            _check_nesting(record)
        except json.JSONDecodeError as error:
            on_invalid_line(location, f"not valid JSON at column {error.pos + 1}: {error.msg}.")
        except RecursionError:
            on_invalid_line(location, _NESTING_ERROR)
        except ValueError as error:
            on_invalid_line(location, str(error))
        else:
            yield location, record


def _check_nesting(value: object, depth: int = 0) -> None:
    if depth > MAX_NESTING_DEPTH:
        raise RecursionError
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        if isinstance(item, dict | list):
            _check_nesting(item, depth + 1)


def _read_document(name: str, text: TextIO, expand_object: _ExpandObject | None) -> Iterator[tuple[str, Any]]:
    record_number = 1
    try:
        events = ijson.basic_parse(_Utf8Reader(text), multiple_values=True)
        for record in _iter_top_level_values(events, expand_object):
            yield f"{name}, record {record_number}", record
            record_number += 1
    except ijson.JSONError as error:
        message = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else str(error)
        reason = " ".join(message.partition("(right here)")[0].split())
        _raise_input_error(f"{name}, record {record_number}", f"the JSON is truncated or invalid: {reason}")
    except RecursionError:
        _raise_input_error(f"{name}, record {record_number}", _NESTING_ERROR)


def _iter_top_level_values(events: _Events, expand_object: _ExpandObject | None) -> Iterator[Any]:
    for index, (event, value) in enumerate(events):
        if event == "start_array" and index == 0:
            yield from _iter_items(events, 1)
        elif event == "start_map" and expand_object:
            yield from expand_object(_iter_members(events))
        else:
            yield _build_value(events, event, value, 0)


def _iter_members(events: _Events) -> ObjectMembers:
    for key in _iter_keys(events):
        event, value = next(events)
        yield key, _iter_items(events, 2) if event == "start_array" else _build_value(events, event, value, 1)


def _iter_keys(events: _Events) -> Iterator[str]:
    for event, key in events:
        if event == "end_map":
            return
        yield key


def _iter_items(events: _Events, depth: int) -> Iterator[Any]:
    for event, value in events:
        if event == "end_array":
            return
        yield _build_value(events, event, value, depth)


def _build_value(events: _Events, event: str, value: Any, depth: int) -> Any:
    """Build the value that starts with `event`.

    `ijson.items` is not used: it has no nesting limit, and its memory use is quadratic in the depth.
    """
    if depth > MAX_NESTING_DEPTH:
        raise RecursionError
    if event == "start_map":
        return {key: _build_value(events, *next(events), depth + 1) for key in _iter_keys(events)}
    if event == "start_array":
        return list(_iter_items(events, depth + 1))
    return float(value) if isinstance(value, Decimal) else value


def _replace_lone_surrogates(text: str) -> str:
    """Replace unpaired surrogate escapes, which JavaScript emits for a truncated emoji, with U+FFFD."""
    if not _SURROGATE.search(text):
        return text
    return _ESCAPE.sub(lambda escape: "\ufffd" if escape[1] else escape[0], text)


class _Utf8Reader:
    """Adapts a text stream to the byte stream that ijson reads."""

    def __init__(self, text: TextIO) -> None:
        self._text = text

    def read(self, size: int) -> bytes:
        chunk = self._text.read(size)
        while "\\" in chunk[-6:] and (extension := self._text.read(64)):  # never split an escape sequence
            chunk += extension
        return _replace_lone_surrogates(chunk).encode()
