"""Groups stored messages into steps, so that a tool call is never separated from its results."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import takewhile
from typing import Any, Literal

from memory_engine.context.origin import (
    Origin,
    detect_origin,
    extract_provider_fields,
    extract_unlisted_fields,
    remove_finished_reasoning,
)
from memory_engine.core.content_parts import (
    MediaPart,
    OpaquePart,
    Part,
    TextPart,
    ThinkingPart,
    ToolCallPart,
    ToolResultPart,
)
from memory_engine.core.messages import Message
from memory_engine.text.markup import escape_dialogue, escape_label_name, escape_markup

MESSAGE_OVERHEAD_TOKENS = 4  # the provider's framing of each message
_CALL_OVERHEAD_TOKENS = 10
_CIPHERTEXT_CHARS_PER_TOKEN = 4
_NO_RESULT = (TextPart("[no result was recorded]"),)

type Truncation = tuple[int, bool, bool]  # the arguments of `truncate_step`


@dataclass(frozen=True)
class Step:
    """A user message, or an assistant message with one result for each of its tool calls.

    Attributes:
        origin: The format of the first message.
        fields: The fields beside `content` and `tool_calls` that an OpenAI-compatible provider wrote.
        ends_cached_prefix: Whether the provider should cache the prompt up to the end of this step.
    """

    role: Literal["system", "user", "assistant"]
    parts: tuple[Part, ...]
    results: tuple[ToolResultPart, ...] = ()
    name: str | None = None
    messages: tuple[Message, ...] = ()
    starts_round: bool = False
    truncation: Truncation | None = None
    is_markup: bool = False
    origin: Origin = "other"
    fields: Mapping[str, Any] = field(default_factory=dict)
    ends_cached_prefix: bool = False
    token_count_cache: dict[TokenCostEstimator, int] = field(
        default_factory=dict, init=False, repr=False, compare=False
    )
    truncation_cache: dict[tuple[TokenCostEstimator, int], Step] = field(
        default_factory=dict, init=False, repr=False, compare=False
    )

    @property
    def is_truncated(self) -> bool:
        return self.truncation is not None

    @property
    def has_missing_results(self) -> bool:
        return any(result.parts is _NO_RESULT for result in self.results)

    @cached_property
    def digest(self) -> bytes:
        """A hash of the content that the renderers send."""
        content = (self.role, self.name, self.parts, self.results, self.fields)
        return hashlib.sha256(repr(content).encode()).digest()

    @property
    def turn(self) -> int:
        """The turn of the first message, or 0 if the step is not stored."""
        return self.messages[0].turn if self.messages else 0

    @cached_property
    def calls(self) -> list[ToolCallPart]:
        return [part for part in self.parts if isinstance(part, ToolCallPart)]

    @cached_property
    def text(self) -> str:
        """The step in the plain-text prompt format."""
        content = render_plain_text(self.parts)
        if self.is_markup:
            return content
        speaker = self.role.title() + (f" ({escape_label_name(self.name)})" if self.name else "")
        lines = (
            [f"{speaker}: {content if self.role == 'system' else escape_dialogue(content)}"]
            if content or not self.calls
            else []
        )
        lines += [f"Tool call: {escape_dialogue(f'{call.name} {call.arguments}')}" for call in self.calls]
        return "\n".join(
            lines
            + [f"Tool result: {escape_dialogue(render_plain_text(result.parts))}" for result in self.results]
        )

    @property
    def without_signed_reasoning(self) -> Step:
        """This step without the reasoning that is valid only after the prompt that produced it."""
        return self._unsigned_copy or self

    @cached_property
    def _unsigned_copy(self) -> Step | None:
        parts = tuple(part for part in self.parts if not isinstance(part, ThinkingPart))
        fields = remove_finished_reasoning(self.fields, has_tool_calls=True)
        is_unchanged = (len(parts), len(fields)) == (len(self.parts), len(self.fields))
        return None if is_unchanged else replace(self, parts=parts, fields=fields)

    @property
    def all_parts(self) -> Iterator[Part]:
        yield from self.parts
        for result in self.results:
            yield from result.parts


@dataclass(frozen=True)
class TokenCostEstimator:
    """Computes token counts that cover a step in each of the three output formats."""

    count_tokens: Callable[[str], int]
    media_tokens: int

    def __hash__(self) -> int:
        return self.media_tokens  # the token counter may be unhashable

    def count_step_tokens(self, step: Step) -> int:
        """Return the token count of `step`, cached on the step."""
        if (tokens := step.token_count_cache.get(self)) is None:
            tokens = step.token_count_cache[self] = self.count_uncached(step)
        return tokens

    def count_round_tokens(self, steps: Sequence[Step]) -> int:
        return sum(map(self.count_step_tokens, steps)) + self.count_opening_tokens(steps)

    def count_opening_tokens(self, steps: Sequence[Step]) -> int:
        """Return the token count of `OPENING_STEP` if `steps` starts with the assistant, otherwise 0."""
        return self.count_uncached(OPENING_STEP) if steps and steps[0].role == "assistant" else 0

    def count_uncached(self, step: Step) -> int:
        tokens = self.count_tokens(f"{step.text}\n\n") + MESSAGE_OVERHEAD_TOKENS
        tokens += self._count_json_tokens(step.fields)
        for part in step.all_parts:
            tokens += self._count_json_tokens(extract_unlisted_fields(part))
            if isinstance(part, MediaPart):
                tokens += self.media_tokens
            elif isinstance(part, ThinkingPart):
                tokens += self.count_tokens(str(part.block.get("thinking") or part.block.get("data") or ""))
            elif isinstance(part, ToolCallPart):
                tokens += 2 * self.count_tokens(part.id) + _CALL_OVERHEAD_TOKENS + MESSAGE_OVERHEAD_TOKENS
        return tokens

    def _count_json_tokens(self, value: object, key: str = "") -> int:
        """Return the token count of the values in `value`. Ciphertext and inline media are estimated."""
        match value:
            case {"type": "base64"}:
                return self.media_tokens
            case dict():
                return sum(self._count_json_tokens(item, name) + 1 for name, item in value.items())
            case list():
                return sum(self._count_json_tokens(item, key) for item in value)
            case str() if key.startswith("encrypted") or key.endswith("signature"):
                return len(value) // _CIPHERTEXT_CHARS_PER_TOKEN
            case str():
                return self.count_tokens(value)
        return 0 if value is None else self.count_tokens(json.dumps(value))


def render_plain_text(parts: Iterable[Part]) -> str:
    """Join the text parts with newlines, using placeholders for media."""
    texts = (part.placeholder if isinstance(part, MediaPart) else part for part in parts)
    return "\n".join(part.text for part in texts if isinstance(part, TextPart))


def compute_prompt_digest(steps: Iterable[Step]) -> str:
    return hashlib.sha256(b"".join(step.digest for step in steps)).hexdigest()


def create_markup_step(text: str) -> Step:
    return Step("user", (TextPart(text),), is_markup=True)


# Placeholders for providers that require the first and last messages to have the user role.
OPENING_STEP = create_markup_step("(The conversation starts.)")
CONTINUE_STEP = create_markup_step("(Please continue.)")
# Strict chat templates reject a user message directly after a tool result.
NO_REPLY_STEP = Step("assistant", (TextPart("(…)"),), is_markup=True)


def group_into_rounds(messages: Iterable[Message]) -> list[list[Step]]:
    """Group `messages` into rounds, each starting at a user message. Only the last can be unfinished."""
    rounds: list[list[Step]] = []
    for step in _iter_steps(messages):
        if step.starts_round or not rounds:
            rounds.append([])
        rounds[-1].append(step)
    for index, steps in enumerate(rounds):
        if index < len(rounds) - 1 or not is_awaiting_model(steps):
            rounds[index] = finish_round(steps)
    return rounds


def create_question_step(question: Message) -> Step:
    """Return the step for `question`, which has the same content whether or not it is stored yet."""
    origin, messages = detect_origin(question), (question,) if question.turn else ()
    # Unlike the history, the question reaches the prompt with its markup unescaped.
    parts = tuple(
        sanitized
        for part in question.parts
        for sanitized in (
            (part,) if isinstance(part, TextPart) and part.text.strip() else _sanitize_parts([part], origin)
        )
    )
    return Step(
        "user", parts, name=question.name, messages=messages, starts_round=bool(messages), origin=origin
    )


def is_awaiting_model(steps: Sequence[Step]) -> bool:
    """Return whether the round `steps` is a tool loop in which the model has not given its final reply."""
    last_reply = next((step for step in reversed(steps) if step.role == "assistant"), None)
    return last_reply is not None and (bool(last_reply.calls) or is_paused(last_reply))


def is_paused(step: Step) -> bool:
    """Return whether `step` ends with a server tool call, which Anthropic resumes in the next request."""
    last_part = step.parts[-1]
    return isinstance(last_part, OpaquePart) and last_part.block["type"] == "server_tool_use"


def finish_round(steps: Sequence[Step]) -> list[Step]:
    """Return `steps` without the reasoning that no provider reads once the round has ended."""
    has_tool_calls = any(step.calls for step in steps)
    finished_steps = []
    for step in (step.without_signed_reasoning for step in steps):
        fields = remove_finished_reasoning(step.fields, has_tool_calls=has_tool_calls)
        finished_steps.append(step if len(fields) == len(step.fields) else replace(step, fields=fields))
    return finished_steps


def _iter_steps(messages: Iterable[Message]) -> Iterator[Step]:
    """Yield the steps of `messages`. Results match calls in order, as some logs reuse call ids."""
    group: list[Message] = []
    for message in messages:
        is_parallel_call = bool(group) and _is_call_item(group[-1]) and _is_call_item(message)
        if group and message.effective_role not in ("tool", "system") and not is_parallel_call:
            yield from _build_group_steps(group)
            group = []
        if not message.is_system:
            group.append(message)
    yield from _build_group_steps(group)


def _is_call_item(message: Message) -> bool:
    """Return whether `message` is a tool call of the Responses API, which has one item for each call."""
    return bool(message.tool_calls) and "item" in (message.model_extra or {})


def _build_group_steps(group: Sequence[Message]) -> Iterator[Step]:
    """Yield the steps of `group`: one message and the tool results that follow it."""
    if not group:
        return
    heads = list(takewhile(lambda message: message.effective_role != "tool", group))
    head, tail = next(iter(heads), None), group[len(heads) :]
    is_assistant = head is not None and head.effective_role == "assistant"
    origin = detect_origin(head) if head else "other"
    parts = _sanitize_parts(
        (part for item in heads for part in item.parts), origin, is_assistant=is_assistant
    )
    calls = [part for part in parts if isinstance(part, ToolCallPart)]
    results_by_index: dict[int, ToolResultPart] = {}
    result_messages, orphan_steps = [], []
    for message in tail:
        result_origin = detect_origin(message)
        unmatched_parts = [
            part for part in message.parts if not _match_result(part, result_origin, calls, results_by_index)
        ]
        if len(unmatched_parts) < len(message.parts):
            result_messages.append(message)
        if orphan_parts := _sanitize_parts(unmatched_parts, result_origin):
            orphan_steps.append(Step("user", orphan_parts, messages=(message,), origin=result_origin))
    if head and any(not isinstance(part, ThinkingPart) for part in parts):
        results = tuple(
            results_by_index.get(index, ToolResultPart(call.id, _NO_RESULT))
            for index, call in enumerate(calls)
        )
        role: Literal["user", "assistant"] = "assistant" if is_assistant else "user"
        yield Step(
            role,
            parts,
            results,
            head.name,
            (*heads, *result_messages),
            starts_round=not is_assistant,
            origin=origin,
            fields=extract_provider_fields(head) if is_assistant and origin == "openai" else {},
        )
    yield from orphan_steps


def _match_result(
    part: Part, origin: Origin, calls: Sequence[ToolCallPart], results_by_index: dict[int, ToolResultPart]
) -> bool:
    """Record `part` as the result of the first matching unanswered call. Return whether one matched."""
    if isinstance(part, ToolResultPart):
        for index, call in enumerate(calls):
            if index not in results_by_index and (part.call_id == call.id or not (part.call_id and call.id)):
                results_by_index[index] = replace(part, parts=_sanitize_parts(part.parts, origin))
                return True
    return False


def _sanitize_parts(parts: Iterable[Part], origin: Origin, *, is_assistant: bool = False) -> tuple[Part, ...]:
    """Remove blank text, escape markup, and convert parts that are invalid for the role to text."""
    sanitized: list[Part] = []
    for part in parts:
        match part:
            case TextPart(text) if text.strip():
                escaped_text = escape_markup(text)
                sanitized.append(part if escaped_text == text else TextPart(escaped_text))
            case MediaPart("attachment", block) if origin == "anthropic" or (
                is_assistant and origin == "openai"
            ):
                sanitized.append(OpaquePart(block))
            case MediaPart(kind) if is_assistant:
                if kind != "attachment":  # a framework's own block, such as a copy of a tool call
                    sanitized.append(part.placeholder)
            case MediaPart():
                sanitized.append(part)
            case ToolCallPart(_, name, arguments):
                sanitized.append(
                    part if is_assistant else TextPart(escape_markup(f"[tool call] {name} {arguments}"))
                )
            case ToolResultPart():
                sanitized.append(TextPart(f"[tool result] {escape_markup(render_plain_text(part.parts))}"))
            case ThinkingPart(block) if is_assistant and (block.get("signature") or block.get("data")):
                sanitized.append(part)
    return tuple(sanitized)
