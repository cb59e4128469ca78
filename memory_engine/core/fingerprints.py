"""Fingerprints, which identify a message after a client has parsed and serialized it again."""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from memory_engine.core.content_parts import (
    MediaPart,
    Part,
    TextPart,
    ToolCallPart,
    ToolResultPart,
    parse_parts,
)

NO_CONTENT = 0
"""The fingerprint of a system message, a reasoning item or an empty message. These are never compared."""

_INLINE_REASONING = re.compile(r"\s*<think>.*?</think>", re.DOTALL)
_PRESENTATION_KEYS = frozenset({"cache_control", "detail", "id"})


class Fingerprint(NamedTuple):
    """A hash of a message's content, and the message's role as in `Message.effective_role`."""

    value: int
    role: str


def compute_hash(text: str) -> int:
    """Return the BLAKE2b hash of `text` as a signed 64-bit integer."""
    digest = hashlib.blake2b(text.encode(errors="replace"), digest_size=8).digest()
    return int.from_bytes(digest, signed=True)


def compute_fingerprint(payload: Mapping[str, Any], salt: str) -> Fingerprint:
    """Hash the role, text, media, tool calls and tool results of a message.

    Clients change or drop whitespace, the division of text into parts, JSON formatting, reasoning, cache
    marks and the text beside a tool call, so these do not affect the result.

    Raises:
        InputError: A part of the message is malformed.
    """
    role = payload["role"]
    if role in ("system", "developer"):
        return Fingerprint(NO_CONTENT, "system")
    parts = parse_parts(payload)
    if role != "assistant":
        role = "tool" if any(isinstance(part, ToolResultPart) for part in parts) else "user"
        content = "".join(_serialize_parts(parts))
    elif isinstance(audio := payload.get("audio"), dict) and audio.get("id"):
        content = str(audio["id"])  # a client resends the id without the transcript
    elif not (content := "".join(_serialize_parts(p for p in parts if isinstance(p, ToolCallPart)))):
        content = "".join(_serialize_parts(part for part in parts if isinstance(part, TextPart)))
        if reasoning := _INLINE_REASONING.match(content):
            content = content[reasoning.end() :]
    return Fingerprint(compute_hash(f"{salt}\0{role}\0{content}") if content else NO_CONTENT, role)


def _serialize_parts(parts: Iterable[Part]) -> Iterator[str]:
    for part in parts:
        if isinstance(part, TextPart):
            yield "".join(part.text.split())
        elif isinstance(part, ToolCallPart):
            yield f"\0{part.id}\0{part.name}\0{_normalize_json(part.arguments)}"
        elif isinstance(part, ToolResultPart):
            yield f"\0{part.call_id}\0"
            yield from _serialize_parts(part.parts)
        elif isinstance(part, MediaPart):
            yield f"\0{_remove_presentation_keys(part.block)}"


def _normalize_json(text: str) -> str:
    with suppress(ValueError, RecursionError):
        return json.dumps(json.loads(text or "{}"), sort_keys=True)
    return text


def _remove_presentation_keys(value: object) -> object:
    """Return a mapping as sorted pairs, without null values and `_PRESENTATION_KEYS`."""
    if not isinstance(value, Mapping):
        return value
    return [
        (key, _remove_presentation_keys(value[key]))
        for key in sorted(value)
        if key not in _PRESENTATION_KEYS and value[key] is not None
    ]
