"""Extraction of records from a wrapper object, such as `{"data": [...]}`."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from memory_engine.documents.json_records import ObjectMembers
from memory_engine.importers.fields import normalize_label

_WRAPPER_KEYS = ("conversations", "data", "items", "records", "rows", "results", "chats", "sessions")


def unwrap_records(members: ObjectMembers) -> Iterator[Any]:
    """Yield the items of the object's wrapper arrays, or the object itself if it is not a wrapper."""
    record: dict[str, Any] = {}
    is_wrapper = False
    for key, value in members:
        if not isinstance(value, Iterator):
            record[key] = value
        elif normalize_label(key) not in _WRAPPER_KEYS:
            record[key] = list(value)
        elif head := list(islice(value, 1)):
            # In ShareGPT, `conversations` contains the messages of one conversation.
            if normalize_label(key) == "conversations" and _is_message(head[0]):
                record[key] = [*head, *value]
            else:
                is_wrapper = True
                yield from head
                yield from value
    if not is_wrapper or "messages" in record:
        yield record


def _is_message(item: object) -> bool:
    return isinstance(item, dict) and not {"from", "role"}.isdisjoint(map(normalize_label, item))
