"""Heading paths, which are indexed together with a document's passages."""

from collections.abc import Iterable, Mapping
from typing import Any

_MAX_PATH_CHARS = 160


def format_heading_path(title: str | None, headings: Iterable[str]) -> str:
    return " › ".join(dict.fromkeys(filter(None, [title, *headings])))


def prepend_heading_path(text: str, title: str | None, location: Mapping[str, Any] | None) -> str:
    """Prefix `text` with the path of `title` and the headings in `location`, if `location` is given."""
    path = format_heading_path(title, location["headings"])[-_MAX_PATH_CHARS:] if location else ""
    return f"{path}\n{text}" if path else text
