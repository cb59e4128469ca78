"""The items of OpenAI's Responses API, which the Agents SDK also uses. Each item is stored as one message."""

from collections.abc import Iterator, Sequence
from typing import Any

from memory_engine import Message
from memory_engine.context.renderers.blocks import copy_block, get_media_url
from memory_engine.context.steps import Step, render_plain_text
from memory_engine.core.content_parts import MediaPart, Part
from memory_engine.integrations.formats.content import Json, merge_user_dicts


class ResponsesFormat:
    """Implements `MessageFormat[Json]`."""

    def to_payload(self, item: Json) -> Json:
        """Put the searchable fields where a chat message has them, and the others in an extra field."""
        match item:
            case {"role": role, "content": str() | list() as content, **rest}:
                return {"role": role, "content": content, "rest_of_item": rest}
            case {
                "type": "function_call_output" | "custom_tool_call_output" as item_type,
                "output": str() | list() as output,
                **rest,
            }:
                fields = {"role": "tool", "tool_call_id": rest.get("call_id"), "content": output}
                return fields | {"rest_of_item": rest | {"type": item_type}}
            case {"type": "function_call", "call_id": call_id, "name": name, "arguments": arguments}:
                call = {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}
                return {"role": "assistant", "tool_calls": [call], "item": item}
            case {"type": "custom_tool_call", "call_id": call_id, "name": name, "input": tool_input}:
                call = {"id": call_id, "type": "custom", "custom": {"name": name, "input": tool_input}}
                return {"role": "assistant", "tool_calls": [call], "item": item}
        return {"role": "assistant", "content": "", "item": item}  # such as a reasoning item

    def restore_message(self, message: Message) -> Any:
        match message.to_payload():
            case {"item": item}:
                return item
            case {"rest_of_item": rest, "role": "tool"}:
                return {"type": "function_call_output", **rest, "output": message.content}
            case {"rest_of_item": rest}:
                return {**rest, "role": message.role, "content": message.content}
        # The message has another format. As text, it is valid at any position.
        role = "user" if message.effective_role == "tool" else message.effective_role
        return {"role": role, "content": message.text}

    def render_steps(self, steps: Sequence[Step]) -> list[Json]:
        """Return items without ids, since an item with an id requires the reasoning item before it."""
        items: list[Json] = []
        for item in (item for step in steps for item in _render_step(step)):
            if merged := items and self.merge_user_messages(items[-1], item):
                items[-1] = merged
            else:
                items.append(item)
        return items

    def merge_user_messages(self, first: Json, second: Json) -> Json | None:
        return merge_user_dicts(first, second, "input_text")

    def remove_signed_reasoning(self, items: Sequence[Json]) -> list[Json]:
        return list(items)  # a reasoning item is bound to the item after it, not to the prompt before it


def _render_step(step: Step) -> Iterator[Json]:
    if step.role == "user" and any(isinstance(part, MediaPart) for part in step.parts):
        yield {"role": "user", "content": list(map(_render_part, step.parts))}
    elif text := render_plain_text(step.parts):
        yield {"role": step.role, "content": text}
    outputs = []
    for call, result in zip(step.calls, step.results, strict=True):
        item_type, key = (
            ("custom_tool_call", "input") if "custom" in call.block else ("function_call", "arguments")
        )
        yield {"type": item_type, "call_id": call.id, "name": call.name, key: call.arguments}
        outputs.append(
            {"type": f"{item_type}_output", "call_id": call.id, "output": render_plain_text(result.parts)}
        )
    yield from outputs


def _render_part(part: Part) -> Json:
    if isinstance(part, MediaPart) and part.block["type"] in ("input_image", "input_file"):
        return copy_block(part.block)
    if isinstance(part, MediaPart) and part.kind == "image" and (url := get_media_url(part.block)):
        return {"type": "input_image", "image_url": url, "detail": "auto"}
    return {"type": "input_text", "text": render_plain_text([part])}
