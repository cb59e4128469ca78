"""The renderer for OpenAI's Chat Completions API."""

from collections.abc import Iterable, Iterator, Sequence

from memory_engine.context.origin import extract_unlisted_fields
from memory_engine.context.renderers.blocks import Json, copy_block, get_media_url
from memory_engine.context.renderers.identifiers import generate_call_ids, prepend_speaker, sanitize_name
from memory_engine.context.steps import NO_REPLY_STEP, OPENING_STEP, Step, render_plain_text
from memory_engine.core.content_parts import MediaPart, OpaquePart, Part, TextPart, ToolCallPart


def render_messages(steps: Sequence[Step]) -> list[Json]:
    """Return `steps` as Chat Completions messages, with alternating roles and a tool message for each call."""
    messages: list[Json] = []
    for run in _group_by_role(steps):
        messages += _render_run(run)
    return messages


def _group_by_role(steps: Iterable[Step]) -> list[list[Step]]:
    """Return the runs of steps that each form one message, with placeholders for missing turns."""
    runs: list[list[Step]] = []
    for step in steps:
        if step.origin == "anthropic" and not (step.calls or render_plain_text(step.parts)):
            continue  # it has only blocks that no other provider can read
        previous = runs[-1][-1] if runs else None
        if previous and previous.role == step.role and not previous.calls:
            runs[-1].append(step)
            continue
        if step.role == "assistant" and (previous is None or previous.role == "system"):
            runs.append([OPENING_STEP])
        elif step.role == "user" and previous and previous.calls:
            runs.append([NO_REPLY_STEP])
        runs.append([step])
    return runs


def _render_run(run: Sequence[Step]) -> Iterator[Json]:
    """Yield one message for `run`, then the tool results of its last step."""
    last = run[-1]
    message: Json = {"role": last.role}
    if last.name and last.name == sanitize_name(last.name) and all(step.name == last.name for step in run):
        message["name"] = last.name
    blocks_by_step = [
        list(_render_blocks(step, step.parts if "name" in message else prepend_speaker(step))) for step in run
    ]
    blocks = [block for step_blocks in blocks_by_step for block in step_blocks]
    if all(block.keys() == {"type", "text"} for block in blocks):
        texts = ("\n".join(block["text"] for block in step_blocks) for step_blocks in blocks_by_step)
        message["content"] = "\n\n".join(filter(None, texts)) or None
    else:
        message["content"] = blocks
    for step in run:
        message |= copy_block(step.fields)
    call_ids = list(generate_call_ids(last, set(), "openai"))
    if call_ids:
        message["tool_calls"] = list(map(_render_call, call_ids, last.calls, strict=True))
    yield message
    for call_id, result in zip(call_ids, last.results, strict=True):
        yield {"role": "tool", "tool_call_id": call_id, "content": render_plain_text(result.parts)}


def _render_call(call_id: str, call: ToolCallPart) -> Json:
    block = {} if call.block.get("type") == "tool_use" else call.block
    kind, arguments_key = ("custom", "input") if block.get("custom") else ("function", "arguments")
    details = copy_block(block.get(kind) or {}) | {
        "name": sanitize_name(call.name),
        arguments_key: call.arguments,
    }
    return {"id": call_id, "type": kind, kind: details} | copy_block(
        block, "id", "type", "function", "custom"
    )


def _render_blocks(step: Step, parts: Iterable[Part]) -> Iterator[Json]:
    is_native = step.origin == "openai"
    for part in parts:
        match part:
            case TextPart(text, {"type": "text"}) if is_native:
                yield {"type": "text", "text": text} | copy_block(extract_unlisted_fields(part))
            case TextPart(text):
                yield {"type": "text", "text": text}
            case MediaPart():
                yield _render_media(part)
            case OpaquePart(block) if is_native:
                yield copy_block(block)


def _render_media(part: MediaPart) -> Json:
    # An OpenAI part has an object under the name of its type, as in {"type": "video_url", "video_url": {...}}.
    if isinstance(part.block.get(part.block["type"]), dict):
        return copy_block(part.block, "cache_control")
    url = get_media_url(part.block)
    if url and part.kind == "image":
        return {"type": "image_url", "image_url": {"url": url}}
    if url and part.kind == "file" and url.startswith("data:application/pdf;"):
        return {"type": "file", "file": {"filename": "document.pdf", "file_data": url}}
    return {"type": "text", "text": part.placeholder.text}
