"""The `MessageFormat` of Pydantic AI's messages. It takes requests of one part each, from `split_requests`."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from pydantic_ai import messages as ai

from memory_engine import Message
from memory_engine.context.steps import NO_REPLY_STEP, Step, render_plain_text
from memory_engine.core.content_parts import MediaPart, Part, TextPart, ToolCallPart, ToolResultPart
from memory_engine.integrations.formats.content import Json


class PydanticAiFormat:
    """Implements `MessageFormat[ModelMessage]`. Text, images, tool calls and tool results are stored."""

    def to_payload(self, message: ai.ModelMessage) -> Json:
        if isinstance(message, ai.ModelResponse):
            calls = [
                {
                    "id": call.tool_call_id,
                    "type": "function",
                    "function": {"name": call.tool_name, "arguments": call.args_as_json_str()},
                }
                for call in message.tool_calls
            ]
            return {"role": "assistant", "content": message.text or ""} | (
                {"tool_calls": calls} if calls else {}
            )
        match message.parts:
            case [ai.UserPromptPart(content=str() as text)]:
                return {"role": "user", "content": text}
            case [ai.UserPromptPart(content=items)]:
                return {"role": "user", "content": list(_convert_user_content(items))}
            case [ai.ToolReturnPart() as part]:
                return {
                    "role": "tool",
                    "tool_call_id": part.tool_call_id,
                    "content": part.model_response_str(),
                }
        # System prompts and the framework's own parts are passed to the model, and are not stored.
        return {"role": "system", "content": ""}

    def restore_message(self, message: Message) -> ai.ModelMessage:
        if message.effective_role == "assistant":
            return _render_response(message.parts)
        results = [_render_result(part, "") for part in message.parts if isinstance(part, ToolResultPart)]
        return ai.ModelRequest(results) if results else ai.ModelRequest([_render_prompt(message.parts)])

    def render_steps(self, steps: Sequence[Step]) -> list[ai.ModelMessage]:
        messages: list[ai.ModelMessage] = []
        for index, step in enumerate(steps):
            if step.role != "assistant":
                messages.append(ai.ModelRequest([_render_prompt(step.parts)]))
                continue
            messages.append(_render_response(step.parts))
            for call, result in zip(step.calls, step.results, strict=True):
                messages.append(
                    ai.ModelRequest([_render_result(replace(result, call_id=call.id), call.name)])
                )
            if step.calls and (index + 1 == len(steps) or steps[index + 1].role == "user"):
                messages.append(_render_response(NO_REPLY_STEP.parts))
        return messages

    def merge_user_messages(self, first: ai.ModelMessage, second: ai.ModelMessage) -> ai.ModelMessage | None:
        match first.parts, second:
            case [ai.UserPromptPart() as left], ai.ModelRequest(parts=[ai.UserPromptPart() as right]):
                content = [*_list_items(left.content), *_list_items(right.content)]
                return replace(second, parts=[replace(right, content=content)])
        return None

    def remove_signed_reasoning(self, messages: Sequence[ai.ModelMessage]) -> list[ai.ModelMessage]:
        return [
            replace(message, parts=[part for part in message.parts if not _is_prompt_bound(part)])
            if isinstance(message, ai.ModelResponse) and any(map(_is_prompt_bound, message.parts))
            else message
            for message in messages
        ]


def split_requests(messages: Iterable[ai.ModelMessage]) -> list[ai.ModelMessage]:
    """Return `messages` with one request for each part, because the parts of a request have different roles."""
    split_messages: list[ai.ModelMessage] = []
    for message in messages:
        if isinstance(message, ai.ModelRequest) and len(message.parts) > 1:
            split_messages += [replace(message, parts=[part]) for part in message.parts]
        else:
            split_messages.append(message)
    return split_messages


def join_requests(messages: Iterable[ai.ModelMessage]) -> list[ai.ModelMessage]:
    """Return `messages` with consecutive requests joined. The result has the other fields of the last one."""
    joined_messages: list[ai.ModelMessage] = []
    for message in messages:
        match joined_messages[-1:], message:
            case [ai.ModelRequest(parts=previous_parts)], ai.ModelRequest():
                joined_messages[-1] = replace(message, parts=[*previous_parts, *message.parts])
            case _:
                joined_messages.append(message)
    return joined_messages


def _is_prompt_bound(part: ai.ModelResponsePart) -> bool:
    """Return whether `part` is signed thinking. OpenAI's reasoning items stay, since later item ids need them."""
    return (
        isinstance(part, ai.ThinkingPart) and bool(part.signature) and not (part.id or "").startswith("rs_")
    )


def _list_items(content: str | Sequence[ai.UserContent]) -> Sequence[ai.UserContent]:
    return [content] if isinstance(content, str) else content


def _convert_user_content(items: Iterable[ai.UserContent]) -> Iterator[Json]:
    for item in items:
        match item:
            case str(text) | ai.TextContent(content=text):
                yield {"type": "text", "text": text}
            case ai.ImageUrl(url=url) | ai.BinaryContent(is_image=True, data_uri=url):
                yield {"type": "image_url", "image_url": {"url": url}}
            case ai.CachePoint():
                pass
            case _:
                yield {"type": "text", "text": "[attachment]"}


def _render_prompt(parts: Sequence[Part]) -> ai.UserPromptPart:
    items: list[ai.UserContent] = []
    for part in parts:
        match part:
            case MediaPart(block={"image_url": {"url": str(url)}}):
                items.append(
                    ai.BinaryContent.from_data_uri(url) if url.startswith("data:") else ai.ImageUrl(url)
                )
            case MediaPart() | TextPart():
                items.append(render_plain_text([part]))
    is_text = all(isinstance(item, str) for item in items)
    return ai.UserPromptPart(render_plain_text(parts) if is_text else items)


def _render_response(parts: Sequence[Part]) -> ai.ModelResponse:
    text = render_plain_text(parts)
    calls = [
        ai.ToolCallPart(part.name, part.arguments, part.id)
        for part in parts
        if isinstance(part, ToolCallPart)
    ]
    return ai.ModelResponse([ai.TextPart(text), *calls] if text else calls)


def _render_result(result: ToolResultPart, tool_name: str) -> ai.ToolReturnPart:
    return ai.ToolReturnPart(tool_name, render_plain_text(result.parts), result.call_id)
