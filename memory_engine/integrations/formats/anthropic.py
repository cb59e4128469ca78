"""The messages of Anthropic's Messages API."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from memory_engine import Message
from memory_engine.context.renderers.anthropic import render_request
from memory_engine.context.steps import CONTINUE_STEP, Step
from memory_engine.integrations.formats.content import Json, merge_user_dicts, remove_signed_blocks, to_blocks

_MAX_CACHE_MARKS = 4


class AnthropicFormat:
    """Implements `MessageFormat[Json]`. Memory is always a separate block, so the client's text is unchanged."""

    def to_payload(self, message: Json) -> Json:
        return message

    def restore_message(self, message: Message) -> Json:
        return {"role": message.role, "content": _remove_cache_marks(message.content)}

    def render_steps(self, steps: Sequence[Step]) -> list[Json]:
        unmarked_steps = [replace(step, ends_cached_prefix=False) for step in steps]
        # The final step stands in for the question, so that every round before it renders as finished.
        messages = [
            message | {"content": _remove_cache_marks(to_blocks(message["content"]))}
            for message in render_request([*unmarked_steps, CONTINUE_STEP])["messages"]
        ]
        messages[-1]["content"].pop()
        return [message for message in messages if message["content"]]

    def merge_user_messages(self, first: Json, second: Json) -> Json | None:
        return merge_user_dicts(first, second)

    def remove_signed_reasoning(self, messages: Sequence[Json]) -> list[Json]:
        results: list[Json] = []
        was_removed = False
        for message in messages:
            content = remove_signed_blocks(message.get("content"))
            if merged := was_removed and results and merge_user_dicts(results[-1], message):
                results[-1] = merged
            elif content != []:
                results.append(message | {"content": content})
            was_removed = content == []
        return results


def add_cache_mark(request: Json, round_start: int) -> Json:
    """Return `request` with a breakpoint before `messages[round_start]`, unless it already has four.

    The memory that depends on the question is absent from the next request, so no later breakpoint is reused.
    """
    messages = list(request["messages"])
    cached_fields = [request.get("tools"), request.get("system"), messages]
    mark_count = len(list(_iter_cache_marks(cached_fields))) + bool(request.get("cache_control"))
    if round_start == 0 or mark_count >= _MAX_CACHE_MARKS:
        return request
    match to_blocks(messages[round_start - 1].get("content")):
        case [*blocks, dict(last_block)] if not last_block.get("cache_control"):
            # A mark must not have a shorter lifetime than a later one.
            default_mark = request.get("cache_control") or {"type": "ephemeral"}
            mark = next(_iter_cache_marks(messages[round_start:]), default_mark)
            content = [*blocks, last_block | {"cache_control": mark}]
            messages[round_start - 1] = messages[round_start - 1] | {"content": content}
    return request | {"messages": messages}


def _iter_cache_marks(value: object) -> Iterator[Any]:
    if isinstance(value, list):
        for item in value:
            yield from _iter_cache_marks(item)
    elif isinstance(value, dict):
        yield from _iter_cache_marks(value.get("content") or value.get("source"))
        if mark := value.get("cache_control"):
            yield mark


def _remove_cache_marks(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_remove_cache_marks, value))
    if not isinstance(value, dict):
        return value
    return {
        key: _remove_cache_marks(item) if key in ("content", "source") else item
        for key, item in value.items()
        if key != "cache_control"
    }
