"""The renderer for Anthropic's Messages API."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence

from memory_engine.context.renderers.blocks import Json, copy_block, get_media_url
from memory_engine.context.renderers.identifiers import generate_call_ids, prepend_speaker, sanitize_name
from memory_engine.context.steps import CONTINUE_STEP, OPENING_STEP, Step, is_paused, render_plain_text
from memory_engine.core.content_parts import (
    MediaPart,
    OpaquePart,
    Part,
    TextPart,
    ThinkingPart,
    ToolCallPart,
    ToolResultPart,
)

_DATA_URL = re.compile(r"data:([\w/+.-]+);base64,(.*)", re.DOTALL)
_MAX_CACHE_MARKS = 4

type _Turn = tuple[str, list[Json]]


def render_request(steps: Sequence[Step]) -> Json:
    """Return `steps` as the `system` and `messages` arguments, with alternating roles."""
    dialogue = [step for step in steps if step.role != "system"]
    if dialogue and dialogue[0].role == "assistant":
        dialogue.insert(0, OPENING_STEP)
    if not dialogue or not (dialogue[-1].role == "user" or dialogue[-1].calls or is_paused(dialogue[-1])):
        dialogue.append(CONTINUE_STEP)
    used_ids: set[str] = set()
    turns_by_step = [list(_render_step(step, used_ids)) for step in dialogue]
    # The steps after the last question form the current round.
    round_index = 1 + max(
        index
        for index, step in enumerate(dialogue)
        if index == 0 or step.starts_round or (step.role == "user" and not step.messages)
    )
    earlier_turns = [turn for turns in turns_by_step[:round_index] for turn in turns]
    current_turns = [turn for turns in turns_by_step[round_index:] for turn in turns]
    _remove_unpaired_server_blocks(earlier_turns, allow_pending_calls=False)
    _remove_unpaired_server_blocks(current_turns, allow_pending_calls=True)

    has_breakpoints = any(step.ends_cached_prefix for step in steps)
    # The earlier marks do not depend on the current round, so they stay the same during a tool loop.
    mark_count = _limit_cache_marks(earlier_turns, 0 if has_breakpoints else _MAX_CACHE_MARKS - 1)
    _limit_cache_marks(current_turns, 0 if has_breakpoints else _MAX_CACHE_MARKS - mark_count)
    for step, turns in zip(dialogue, turns_by_step, strict=True):
        if step.ends_cached_prefix and turns[-1][1]:
            _set_cache_mark(turns[-1][1][-1])

    request: Json = {}
    if system := next((step for step in steps if step.role == "system"), None):
        text = render_plain_text(system.parts)
        request["system"] = [_set_cache_mark({"type": "text", "text": text})] if has_breakpoints else text
    # A string cannot carry a mark, so with breakpoints every message has blocks, marked or not.
    return request | {
        "messages": _merge_turns(earlier_turns + current_turns, use_strings=not has_breakpoints)
    }


def _merge_turns(turns: Iterable[_Turn], *, use_strings: bool) -> list[Json]:
    messages: list[Json] = []
    for role, blocks in turns:
        if messages and messages[-1]["role"] == role:
            messages[-1]["content"] += blocks
        elif blocks:
            messages.append({"role": role, "content": blocks})
    for message in messages:
        match message["content"]:
            case [{"type": "text", "text": text, **other_fields}] if use_strings and not other_fields:
                message["content"] = text
    return messages


def _render_step(step: Step, used_ids: set[str]) -> Iterator[_Turn]:
    """Yield the blocks of `step` in their original order, then its tool results."""
    call_ids = list(generate_call_ids(step, used_ids, "anthropic"))
    remaining_ids = iter(call_ids)
    blocks = (
        _render_call(next(remaining_ids), part)
        if isinstance(part, ToolCallPart)
        else _render_block(part, is_native=step.origin == "anthropic")
        for part in prepend_speaker(step)
    )
    yield step.role, list(filter(None, blocks))
    if call_ids:
        yield "user", list(map(_render_result, call_ids, step.results, strict=True))


def _render_call(call_id: str, call: ToolCallPart) -> Json:
    original = copy_block(call.block, "input") if call.block.get("type") == "tool_use" else {}
    fields = {"type": "tool_use", "id": call_id, "name": sanitize_name(call.name)}
    return original | fields | {"input": _parse_arguments(call)}


def _parse_arguments(call: ToolCallPart) -> Json:
    try:
        arguments = json.loads(call.arguments or "{}")
        json.dumps(arguments, allow_nan=False, ensure_ascii=False).encode()
    except ValueError, RecursionError:
        arguments = None
    return arguments if isinstance(arguments, dict) else {"arguments": call.arguments}


def _render_result(call_id: str, result: ToolResultPart) -> Json:
    block = {"type": "tool_result"} | copy_block(result.block, "content") | {"tool_use_id": call_id}
    if isinstance(result.block.get("content"), list) or any(
        isinstance(part, MediaPart) for part in result.parts
    ):
        blocks = (_render_block(part, is_native=bool(result.block)) for part in result.parts)
        block["content"] = list(filter(None, blocks))
    else:
        block["content"] = render_plain_text(result.parts)
    if result.is_error and not block["content"]:
        block["content"] = "[error]"  # the API rejects an empty error
    return block


def _render_block(part: Part, *, is_native: bool) -> Json | None:
    """Return the block for `part`, or None if only another provider can read it."""
    match part:
        case ThinkingPart(block) | MediaPart(block={"type": "image" | "document", "source": dict()} as block):
            return copy_block(block)
        case OpaquePart(block) if is_native:
            return copy_block(block)
        case TextPart(block={"type": "text" | "document" | "search_result"} as text_block) if (
            is_native and text_block
        ):
            return copy_block(text_block)
        case TextPart(text):
            return {"type": "text", "text": text}
        case MediaPart(kind, block):
            url = get_media_url(block)
            if url and (kind == "image" or (kind == "file" and url.startswith("data:application/pdf;"))):
                return {"type": "image" if kind == "image" else "document", "source": _render_source(url)}
            return {"type": "text", "text": part.placeholder.text}
    return None


def _render_source(url: str) -> Json:
    if data_url := _DATA_URL.fullmatch(url):
        return {"type": "base64", "media_type": data_url[1], "data": data_url[2]}
    return {"type": "url", "url": url}


def _remove_unpaired_server_blocks(turns: Sequence[_Turn], *, allow_pending_calls: bool) -> None:
    """Remove each server tool result whose call was trimmed, and each call that will get no result."""
    replies = [blocks for role, blocks in turns if role == "assistant"]
    call_ids = {str(block.get("id")) for blocks in replies for block in blocks}
    answered_ids = {str(block.get("tool_use_id")) for blocks in replies for block in blocks}

    def is_paired(block: Json) -> bool:
        if block["type"] == "server_tool_use":
            return allow_pending_calls or str(block.get("id")) in answered_ids
        return "tool_use_id" not in block or str(block["tool_use_id"]) in call_ids

    for blocks in replies:
        blocks[:] = filter(is_paired, blocks)


def _limit_cache_marks(turns: Sequence[_Turn], max_count: int) -> int:
    """Remove all but the last `max_count` marks from `turns`, and return how many remain."""
    marked_blocks = [block for _, blocks in turns for block in _iter_marked_blocks(blocks)]
    for block in marked_blocks[: max(0, len(marked_blocks) - max_count)]:
        del block["cache_control"]
    return min(len(marked_blocks), max_count)


def _iter_marked_blocks(content: object) -> Iterator[Json]:
    for block in content if isinstance(content, list) else [content]:
        if isinstance(block, dict):
            yield from _iter_marked_blocks(block.get("content") or block.get("source"))
            if block.get("cache_control"):
                yield block


def _set_cache_mark(block: Json) -> Json:
    block["cache_control"] = {"type": "ephemeral"}
    return block
