"""Which provider's format a message has, and which of its fields go back to that provider."""

from collections.abc import Mapping
from typing import Any, Literal

from memory_engine.core.content_parts import OpaquePart, Part, TextPart, ToolCallPart
from memory_engine.core.messages import Message

Origin = Literal["openai", "anthropic", "other"]

REASONING_TEXT_FIELDS = frozenset({"reasoning_content", "reasoning"})
# Gateways carry Anthropic's signed thinking in these fields of an OpenAI message.
_SIGNED_REASONING_FIELDS = frozenset({"thinking_blocks", "reasoning_details"})
# These become parts, or exist only in responses.
_CONSUMED_FIELDS = frozenset({"refusal", "audio", "function_call", "annotations", "parsed"})
# The official clients add these to a response. The APIs reject them.
CLIENT_KEYS = frozenset({"index", "parsed_arguments", "parsed_output"})
_STRUCTURAL_KEYS = CLIENT_KEYS | {
    "type",
    "text",
    "id",
    "name",
    "input",
    "function",
    "custom",
    "cache_control",
}

# Marks of LangChain's content blocks and of the Responses API's items.
_FRAMEWORK_FIELDS = frozenset({"item", "rest_of_item"})
_FRAMEWORK_KEYS = frozenset({"annotations", "extras", "index", "mime_type"})
_FRAMEWORK_TYPES = frozenset(
    {"reasoning", "non_standard", "text-plain", "server_tool_result", "input_text", "output_text"}
)
_ANTHROPIC_KEYS = frozenset({"source", "cache_control", "citations", "signature", "tool_use_id"})
_ANTHROPIC_TYPES = frozenset({"tool_use", "redacted_thinking", "container_upload"})


def detect_origin(message: Message) -> Origin:
    """Return the provider whose format `message` has. It is "openai" if nothing indicates another."""
    extra_fields = message.model_extra or {}
    content = message.content if isinstance(message.content, list) else ()
    blocks = [block for block in content if isinstance(block, dict)]
    if _FRAMEWORK_FIELDS & extra_fields.keys() or any(map(_is_framework_block, blocks)):
        return "other"
    if message.tool_calls or message.role in ("tool", "function"):
        return "openai"
    if (
        "stop_reason" in extra_fields
        or any(block.get("type") in _ANTHROPIC_TYPES or _ANTHROPIC_KEYS & block.keys() for block in blocks)
        # OpenAI replies with a string, and Anthropic with blocks.
        or (blocks and message.role == "assistant" and not REASONING_TEXT_FIELDS & extra_fields.keys())
    ):
        return "anthropic"
    return "openai"


def extract_provider_fields(message: Message) -> dict[str, Any]:
    """Return the fields of an OpenAI-format reply that no part represents, such as `reasoning_content`."""
    return {
        name: value
        for name, value in (message.model_extra or {}).items()
        if name not in _CONSUMED_FIELDS and value is not None and not name.startswith("_")
    }


def extract_unlisted_fields(part: Part) -> dict[str, Any]:
    """Return the fields that go to the provider with `part` but are not in its plain text."""
    match part:
        case OpaquePart(block):
            return dict(block)
        case TextPart(block=block) if block and block.get("type") == "document":
            return {key: block[key] for key in ("title", "context") if key in block}
        case TextPart(block=block) | ToolCallPart(block=block) if block and (
            isinstance(part, ToolCallPart) or block.get("type") == "text"
        ):
            return {key: value for key, value in block.items() if key not in _STRUCTURAL_KEYS}
    return {}


def remove_finished_reasoning(fields: Mapping[str, Any], *, has_tool_calls: bool) -> dict[str, Any]:
    """Return `fields` for a finished round. DeepSeek requires the reasoning of a round with tool calls."""
    removed = _SIGNED_REASONING_FIELDS if has_tool_calls else _SIGNED_REASONING_FIELDS | REASONING_TEXT_FIELDS
    return {name: value for name, value in fields.items() if name not in removed}


def _is_framework_block(block: Mapping[str, Any]) -> bool:
    kind = str(block.get("type"))
    return (
        kind in _FRAMEWORK_TYPES
        or kind.endswith("_call")
        or (kind == "text" and "id" in block)
        or not _FRAMEWORK_KEYS.isdisjoint(block)
    )
