"""The `MessageFormat` of LangChain's message objects. Content blocks are stored as the application wrote them."""

import base64
import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage, convert_to_messages

from memory_engine import Message
from memory_engine.context.steps import NO_REPLY_STEP, Step, render_plain_text
from memory_engine.core.content_parts import MediaPart, Part, TextPart, ToolCallPart
from memory_engine.integrations.formats.content import Json, concatenate_content, remove_signed_blocks

_ROLE_BY_TYPE = {"human": "user", "ai": "assistant", "AIMessageChunk": "assistant"}
# `AIMessage.tool_calls` repeats these blocks.
_CALL_BLOCK_TYPES = ("tool_use", "tool_call", "function_call")


class LangChainFormat:
    """Implements `MessageFormat[BaseMessage]`."""

    def to_payload(self, message: BaseMessage) -> Json:
        role = getattr(message, "role", None) or _ROLE_BY_TYPE.get(message.type, message.type)
        payload: Json = {"role": role, "content": _convert_content(message.content)}
        if isinstance(message, ToolMessage):
            return payload | {"tool_call_id": message.tool_call_id}
        if message.name:
            payload["name"] = message.name
        if reasoning := message.additional_kwargs.get("reasoning_content"):
            payload["reasoning_content"] = reasoning
        if isinstance(message, AIMessage) and message.tool_calls:
            payload["tool_calls"] = [
                {
                    "id": call["id"],
                    "type": "function",
                    "function": {
                        "name": call["name"],
                        "arguments": json.dumps(call["args"], ensure_ascii=False),
                    },
                }
                for call in message.tool_calls
            ]
        return payload

    def restore_message(self, message: Message) -> BaseMessage:
        return convert_to_messages([{"content": ""} | message.to_payload()])[0]

    def render_steps(self, steps: Sequence[Step]) -> list[BaseMessage]:
        messages: list[BaseMessage] = []
        for index, step in enumerate(steps):
            first, *results = _render_step(step)
            if merged := messages and self.merge_user_messages(messages[-1], first):
                messages[-1] = merged
            else:
                messages += [first, *results]
            if results and (index + 1 == len(steps) or steps[index + 1].role == "user"):
                messages += _render_step(NO_REPLY_STEP)
        return messages

    def merge_user_messages(self, first: BaseMessage, second: BaseMessage) -> BaseMessage | None:
        if not first.type == second.type == "human":
            return None
        return second.model_copy(update={"content": concatenate_content(first.content, second.content)})

    def remove_signed_reasoning(self, messages: Sequence[BaseMessage]) -> list[BaseMessage]:
        return [
            message
            if (content := remove_signed_blocks(message.content)) == message.content
            else message.model_copy(update={"content": content})
            for message in messages
        ]


def _convert_content(content: str | list[Any]) -> str | list[Any]:
    """Return `content` as JSON values, in which each block has a type."""
    if isinstance(content, str):
        return content
    return [
        block if isinstance(block, str) or "type" in block else {"type": "non_standard", "value": block}
        for block in _encode_bytes(content)
        if isinstance(block, str) or block.get("type") not in _CALL_BLOCK_TYPES
    ]


def _encode_bytes(value: Any) -> Any:
    """Return `value` with bytes, which Gemini's media blocks may contain, as base64 text."""
    if isinstance(value, dict):
        return {key: _encode_bytes(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_encode_bytes, value))
    return base64.b64encode(value).decode() if isinstance(value, bytes) else value


def _render_step(step: Step) -> Iterator[BaseMessage]:
    if step.role == "user":
        yield HumanMessage(_render_content(step.parts), name=step.name)
        return
    calls = [{"id": call.id, "name": call.name, "args": _parse_arguments(call)} for call in step.calls]
    yield AIMessage(render_plain_text(step.parts), tool_calls=calls, additional_kwargs=dict(step.fields))
    for call, result in zip(step.calls, step.results, strict=True):
        yield ToolMessage(_render_content(result.parts), tool_call_id=call.id)


def _render_content(parts: Sequence[Part]) -> str | list[Any]:
    has_media = any(isinstance(part, MediaPart) for part in parts)
    return list(_render_blocks(parts)) if has_media else render_plain_text(parts)


def _render_blocks(parts: Iterable[Part]) -> Iterator[Json]:
    for part in parts:
        if isinstance(part, MediaPart):
            yield dict(part.block)
        elif isinstance(part, TextPart):
            yield {"type": "text", "text": part.text}


def _parse_arguments(call: ToolCallPart) -> Json:
    with suppress(ValueError, RecursionError):
        if isinstance(arguments := json.loads(call.arguments), dict):
            return arguments
    return {"arguments": call.arguments}
