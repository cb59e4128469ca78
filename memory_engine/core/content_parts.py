"""A provider-independent representation of message content."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from memory_engine.core.errors import InputError

_MEDIA_KINDS = {
    "image": "image",
    "image_url": "image",
    "input_image": "image",
    "audio": "audio",
    "input_audio": "audio",
    "video": "video",
    "video_url": "video",
    "input_file": "file",
    "document": "file",
    "file": "file",
}


@dataclass(frozen=True, slots=True)
class TextPart:
    """Text. `block` is the provider's block, and is set only while `text` is unchanged."""

    text: str
    block: Mapping[str, Any] | None = field(default=None, compare=False, repr=False)


@dataclass(frozen=True, slots=True)
class MediaPart:
    """An image, audio, a file, or a block of unknown type. It is never indexed as text."""

    kind: str
    block: Mapping[str, Any]

    @property
    def placeholder(self) -> TextPart:
        return TextPart(f"[{self.kind}]")


@dataclass(frozen=True, slots=True)
class ThinkingPart:
    """A reasoning block, which must be sent back unchanged or omitted."""

    block: Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class OpaquePart:
    """A block that only its provider can read, such as a server tool's call or result."""

    block: Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class ToolCallPart:
    """A tool call. `arguments` is serialized, usually as JSON. `block` is the provider's form."""

    id: str
    name: str
    arguments: str
    block: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)


@dataclass(frozen=True, slots=True)
class ToolResultPart:
    """The result of the tool call `call_id`. `block` is Anthropic's block, if it came as one."""

    call_id: str
    parts: tuple[Part, ...]
    is_error: bool = False
    block: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)


Part = TextPart | MediaPart | ThinkingPart | OpaquePart | ToolCallPart | ToolResultPart


def parse_parts(payload: Mapping[str, Any]) -> tuple[Part, ...]:
    """Parse an OpenAI or Anthropic message into parts. Raise `InputError` if a part is malformed."""
    parts = tuple(_parse_content("content", payload.get("content")))
    if payload["role"] in ("tool", "function"):
        return (ToolResultPart(payload.get("tool_call_id") or "", parts),)
    if isinstance(payload.get("refusal"), str):
        parts += (TextPart(payload["refusal"]),)
    if isinstance(audio := payload.get("audio"), dict):
        parts += (TextPart(str(audio.get("transcript") or "[audio]")),)
    if payload.get("function_call"):
        parts += (_parse_tool_call("function_call", {"function": payload["function_call"]}),)
    tool_calls = enumerate(payload.get("tool_calls") or ())
    return parts + tuple(_parse_tool_call(f"tool_calls[{i}]", call) for i, call in tool_calls)


def extract_text(parts: Iterable[Part]) -> str:
    """Return the searchable text of `parts`: text, tool calls and tool results, joined by newlines."""
    return "\n".join(filter(None, map(_extract_part_text, parts)))


def _extract_part_text(part: Part) -> str:
    match part:
        case TextPart():
            return part.text
        case ToolCallPart():
            return f"{part.name} {part.arguments}"
        case ToolResultPart():
            return extract_text(part.parts)
    return ""


def _parse_content(field: str, content: object) -> Iterator[Part]:
    if isinstance(content, list):
        yield from (_parse_block(f"{field}[{i}]", block) for i, block in enumerate(content))
    elif isinstance(content, str):
        yield TextPart(content)
    elif content is not None:
        raise InputError(f"{field}: expected text or a list of parts, got {type(content).__name__}.")


def _parse_block(field: str, block: Any) -> Part:
    match block:
        case str(text):
            return TextPart(text)
        case {"type": "thinking" | "redacted_thinking" | "reasoning"}:
            return ThinkingPart(block)
        case {"type": "search_result", "content": list(content)}:
            body = extract_text(_parse_content(f"{field}.content", content))
            return TextPart(f"{block.get('title', '')} ({block.get('source', '')})\n{body}", block)
        case (
            {"text": str(text)}
            | {"type": "refusal", "refusal": str(text)}
            | {"type": "document", "source": {"type": "text", "data": str(text)}}
        ):
            return TextPart(text, block)
        case {"type": "tool_use", "id": str(call_id), "name": str(name)}:
            return ToolCallPart(call_id, name, _serialize_json(block.get("input", {})), block)
        case {"type": "tool_result", "tool_use_id": str(call_id)}:
            result_parts = tuple(_parse_content(f"{field}.content", block.get("content")))
            return ToolResultPart(call_id, result_parts, bool(block.get("is_error")), block)
        case {"type": "text" | "tool_use" | "tool_result" as kind}:
            required_keys = {"text": "'text'", "tool_use": "'id' and 'name'", "tool_result": "'tool_use_id'"}
            raise InputError(f"{field}: a {kind} part needs {required_keys[kind]}, of type str.")
        case {"type": str(kind)}:
            return MediaPart(_MEDIA_KINDS.get(kind, "attachment"), block)
    raise InputError(f"{field}: a part needs a 'type', as in {{'type': 'text', 'text': '...'}}.")


def _parse_tool_call(field: str, call: Mapping[str, Any]) -> ToolCallPart:
    match function := call.get("function") or call.get("custom") or {}:
        case {"name": str(name)}:
            arguments = function.get("arguments", function.get("input", "{}"))
            serialized = arguments if isinstance(arguments, str) else _serialize_json(arguments)
            return ToolCallPart(str(call.get("id") or ""), name, serialized, call)
    raise InputError(f"{field}: a tool call needs 'function': {{'name': ..., 'arguments': ...}}.")


def _serialize_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
