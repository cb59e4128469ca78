"""Truncation of oversized text and steps, with a visible omission marker."""

import json
from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import replace

from memory_engine.context.origin import REASONING_TEXT_FIELDS
from memory_engine.context.steps import Step, TokenCostEstimator
from memory_engine.core.content_parts import MediaPart, OpaquePart, Part, TextPart, ThinkingPart, ToolCallPart

_MARKER_CHARS = 30
_MAX_CHARS_PER_TOKEN = 16


def truncate_middle(text: str, length: int) -> str:
    """Keep `length` characters from the two ends of `text`, where the key content usually is."""
    if len(text) <= length + _MARKER_CHARS:
        return text
    head, tail = text[: length - length // 3], text[len(text) - length // 3 :]
    return f"{head} […{len(text) - length} characters omitted…] {tail}"


def find_max_length(count_tokens: Callable[[int], int], max_tokens: int, min_length: int) -> int | None:
    """Return the largest length from `min_length` up that fits `max_tokens`, or None."""
    if count_tokens(min_length) > max_tokens:
        return None
    lengths = range(min_length, min_length + _MAX_CHARS_PER_TOKEN * max_tokens + 1, 8)
    return lengths[bisect_right(lengths, max_tokens, lo=1, key=count_tokens) - 1]


def truncate_steps(
    steps: Sequence[Step], max_tokens: int, estimator: TokenCostEstimator, min_length: int
) -> list[Step] | None:
    """Truncate `steps` to `max_tokens`, or return None if parts of `min_length` do not fit.

    All parts share one length limit, so the longest are truncated first. Media is removed only if necessary.
    """
    for keep_media in (True, False):

        def count_tokens(length: int, keep_media: bool = keep_media) -> int:
            return sum(estimator.count_step_tokens(truncate_step(step, length, keep_media)) for step in steps)

        if (length := find_max_length(count_tokens, max_tokens, min_length)) is not None:
            return [truncate_step(step, length, keep_media) for step in steps]
    return None


def truncate_results(step: Step, max_tokens: int, estimator: TokenCostEstimator) -> Step | None:
    """Truncate only the tool results of `step` to fit `max_tokens`, or return None if that is not enough."""

    def count_tokens(length: int) -> int:
        return estimator.count_step_tokens(truncate_step(step, length, True, True))

    length = find_max_length(count_tokens, max_tokens, _MARKER_CHARS)
    return None if length is None else truncate_step(step, length, True, True)


def truncate_step(step: Step, length: int, keep_media: bool, results_only: bool = False) -> Step:
    """Return `step` with each text limited to `length` characters, or `step` itself if nothing changes."""
    parts = step.parts if results_only else _truncate_parts(step.parts, length, keep_media)
    if all(isinstance(part, ThinkingPart) for part in parts):
        parts = (*parts, TextPart("[…]"))
    results = tuple(
        replace(result, parts=_truncate_parts(result.parts, length, keep_media)) for result in step.results
    )
    fields = {
        name: truncate_middle(value, length)
        if isinstance(value, str) and name in REASONING_TEXT_FIELDS
        else value
        for name, value in step.fields.items()
        if keep_media or name in REASONING_TEXT_FIELDS
    }
    if results_only:
        fields = dict(step.fields)
    if (parts, results, fields) == (step.parts, step.results, step.fields):
        return step
    return replace(
        step, parts=parts, results=results, fields=fields, truncation=(length, keep_media, results_only)
    )


def _truncate_parts(parts: Sequence[Part], length: int, keep_media: bool) -> tuple[Part, ...]:
    # An opaque block cannot be shortened, and may refer to another one, so all are kept or none.
    if any(isinstance(part, OpaquePart) and len(str(part.block)) > length for part in parts):
        parts = [part for part in parts if not isinstance(part, OpaquePart)]
    merged: list[Part] = []
    for part in parts:
        if isinstance(part, MediaPart) and not keep_media:
            part = TextPart(f"[{part.kind} omitted]")
        if (
            isinstance(part, TextPart)
            and merged
            and isinstance(previous := merged[-1], TextPart)
            and not keep_media
        ):
            merged[-1] = TextPart(f"{previous.text}\n{part.text}")  # many short parts shrink only if merged
        elif keep_media or isinstance(part, TextPart | ToolCallPart):
            merged.append(part)
    return tuple(_truncate_part(part, length) for part in merged)


def _truncate_part(part: Part, length: int) -> Part:
    if isinstance(part, TextPart):
        text = truncate_middle(part.text, length)
        return part if text == part.text else TextPart(text)
    if (
        isinstance(part, ToolCallPart)
        and (arguments := truncate_middle(part.arguments, length)) != part.arguments
    ):
        return replace(part, arguments=json.dumps({"shortened": arguments}, ensure_ascii=False))
    return part
