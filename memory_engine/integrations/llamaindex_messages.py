"""The `MessageFormat` of LlamaIndex's chat messages."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from llama_index.core.base.llms.types import (
    ChatMessage,
    ContentBlock,
    ImageBlock,
    TextBlock,
    ThinkingBlock,
    ToolCallBlock,
)
from pydantic import TypeAdapter
from pydantic_core import to_json, to_jsonable_python

from memory_engine import Message
from memory_engine.context.steps import NO_REPLY_STEP, Step
from memory_engine.core.content_parts import MediaPart, Part, TextPart, ToolCallPart, ToolResultPart
from memory_engine.integrations.formats.content import Json

_ROLE_ALIASES = {"chatbot": "assistant", "model": "assistant", "function": "tool"}
_BLOCK_ADAPTER: TypeAdapter[ContentBlock] = TypeAdapter(ContentBlock)
_WRAPPED_BLOCK_TYPE = "llama_index"


class LlamaIndexFormat:
    """Implements `MessageFormat[ChatMessage]`. Thinking blocks are not stored."""

    def to_payload(self, message: ChatMessage) -> Json:
        role = _ROLE_ALIASES.get(message.role.value, message.role.value)
        blocks = [block for block in message.blocks if not isinstance(block, ToolCallBlock | ThinkingBlock)]
        is_text = all(isinstance(block, TextBlock) for block in blocks)
        content = (message.content or "") if is_text else list(map(_convert_block, blocks))
        payload: Json = {"role": role, "content": content}
        if role == "tool":
            return payload | {"tool_call_id": message.additional_kwargs.get("tool_call_id") or ""}
        calls = [_convert_call(block) for block in message.blocks if isinstance(block, ToolCallBlock)]
        # Some LLM integrations put calls in `additional_kwargs` instead, in OpenAI's format.
        calls = calls or [
            {"id": call.get("id"), "type": "function", "function": call["function"]}
            for call in to_jsonable_python(message.additional_kwargs.get("tool_calls") or [], fallback=str)
            if isinstance(call, dict) and "function" in call
        ]
        return payload | ({"tool_calls": calls} if calls else {})

    def restore_message(self, message: Message) -> ChatMessage:
        if result := next((part for part in message.parts if isinstance(part, ToolResultPart)), None):
            return _render_result(result, result.call_id)
        return ChatMessage(list(_render_blocks(message.parts)), role=message.effective_role)

    def render_steps(self, steps: Sequence[Step]) -> list[ChatMessage]:
        messages: list[ChatMessage] = []
        for index, step in enumerate(steps):
            message = ChatMessage(list(_render_blocks(step.parts)), role=step.role)
            if merged := messages and self.merge_user_messages(messages[-1], message):
                messages[-1] = merged
                continue
            call_ids = [call.id for call in step.calls]
            messages += [message, *map(_render_result, step.results, call_ids, strict=True)]
            if step.calls and (index + 1 == len(steps) or steps[index + 1].role == "user"):
                messages += self.render_steps([NO_REPLY_STEP])
        return messages

    def merge_user_messages(self, first: ChatMessage, second: ChatMessage) -> ChatMessage | None:
        if not first.role == second.role == "user":
            return None
        return second.model_copy(update={"blocks": [*first.blocks, *second.blocks]})

    def remove_signed_reasoning(self, messages: Sequence[ChatMessage]) -> list[ChatMessage]:
        return list(messages)  # they were read from the store, so they have none


def _convert_block(block: ContentBlock) -> Json:
    if isinstance(block, TextBlock):
        return {"type": "text", "text": block.text}
    if isinstance(block, ImageBlock):
        url = str(block.url) if block.url else block.inline_url()
        return {
            "type": "image_url",
            "image_url": {"url": url} | ({"detail": block.detail} if block.detail else {}),
        }
    return {"type": _WRAPPED_BLOCK_TYPE, "value": block.model_dump(mode="json", exclude_none=True)}


def _convert_call(block: ToolCallBlock) -> Json:
    arguments = (
        block.tool_kwargs if isinstance(block.tool_kwargs, str) else to_json(block.tool_kwargs).decode()
    )
    function = {"name": block.tool_name, "arguments": arguments}
    return {"id": block.tool_call_id or "", "type": "function", "function": function}


def _render_blocks(parts: Iterable[Part]) -> Iterator[ContentBlock]:
    for part in parts:
        match part:
            case TextPart(text):
                yield TextBlock(text=text)
            case ToolCallPart(call_id, name, arguments):
                yield ToolCallBlock(
                    tool_call_id=call_id, tool_name=name, tool_kwargs=_parse_arguments(arguments)
                )
            case MediaPart(block={"image_url": {"url": str(url)} as image}):
                yield ImageBlock(url=url, detail=image.get("detail"))
            case MediaPart(block=block) if block.get("type") == _WRAPPED_BLOCK_TYPE:
                yield _BLOCK_ADAPTER.validate_python(block["value"])
            case MediaPart():
                yield TextBlock(text=part.placeholder.text)


def _render_result(result: ToolResultPart, call_id: str) -> ChatMessage:
    blocks = list(_render_blocks(result.parts))
    return ChatMessage(blocks, role="tool", additional_kwargs={"tool_call_id": call_id})


def _parse_arguments(arguments: str) -> dict[str, Any] | str:
    with suppress(ValueError, RecursionError):
        if isinstance(parsed := json.loads(arguments), dict):
            return parsed
    return arguments
