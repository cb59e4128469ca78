"""Separates the question in a query from the greetings, instructions or JSON envelope around it."""

import json
from collections.abc import Iterator
from typing import NamedTuple

from memory_engine.retrieval.intents import is_filler
from memory_engine.text import cues
from memory_engine.text.sentences import split_sentences
from memory_engine.text.terms import extract_terms

_MIN_PROSE_TERMS = 3
_MAX_SENTENCES = 24


class QueryFocus(NamedTuple):
    """`text` is the query without filler, and `question` is the part of `text` that asks, or all of it."""

    text: str
    question: str


def find_query_focus(query_text: str) -> QueryFocus:
    """Return the parts of `query_text` to search for. A query that is only filler is returned whole."""
    text = _unwrap_json(query_text)
    sentences = split_sentences(text)
    if not 1 < len(sentences) <= _MAX_SENTENCES:
        return QueryFocus(text, text)
    sentences = [sentence for sentence in sentences if not is_filler(sentence)] or sentences
    questions = [sentence for sentence in sentences if cues.is_question(sentence)] or sentences
    return QueryFocus("".join(sentences).strip(), "".join(questions).strip())


def _unwrap_json(text: str) -> str:
    """Return the string values of a JSON object or array that are prose, or `text` if there are none."""
    if not text.lstrip().startswith(("{", "[")):
        return text
    try:
        values = list(_iter_strings(json.loads(text, strict=False)))
    except ValueError, RecursionError:
        return text
    prose = [
        value
        for value in values
        if (" " in value or not value.isascii()) and len(extract_terms(value)) >= _MIN_PROSE_TERMS
    ]
    return "\n".join(prose) or text


def _iter_strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _iter_strings(item)
