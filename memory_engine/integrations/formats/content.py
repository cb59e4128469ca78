"""Operations on the `content` of a message, which is a string or a list of blocks in every format."""

from collections.abc import Mapping
from typing import Any

type Json = dict[str, Any]


def to_blocks(content: Any, text_type: str = "text") -> list[Any]:
    """Return `content` as a list of blocks. Empty text has none."""
    if isinstance(content, list):
        return content
    return [{"type": text_type, "text": content}] if content else []


def concatenate_content(first: Any, second: Any, text_type: str = "text") -> str | list[Any]:
    """Return `first` followed by `second`, as a string if both are strings."""
    if isinstance(first, str) and isinstance(second, str):
        return f"{first}\n\n{second}"
    return to_blocks(first, text_type) + to_blocks(second, text_type)


def merge_user_dicts(
    first: Mapping[str, Any], second: Mapping[str, Any], text_type: str = "text"
) -> Json | None:
    """Return `second` with the content of `first` before its own, or None unless both are user messages."""
    if not first.get("role") == second.get("role") == "user":
        return None
    return {**second, "content": concatenate_content(first.get("content"), second.get("content"), text_type)}


def remove_signed_blocks(content: Any) -> Any:
    """Return `content` without Anthropic's thinking blocks, in their own form or in LangChain's."""
    return [block for block in content if not _is_signed(block)] if isinstance(content, list) else content


def _is_signed(block: object) -> bool:
    match block:
        case (
            {"type": "thinking", "thinking": str()}
            | {"type": "redacted_thinking"}
            | {"type": "reasoning", "extras": {"signature": _}}
        ):
            return True
    return False
