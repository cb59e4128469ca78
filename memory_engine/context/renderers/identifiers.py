"""Speaker names, tool names and call ids in the form that providers accept."""

import re
from collections.abc import Iterator

from memory_engine.context.origin import Origin, extract_unlisted_fields
from memory_engine.context.steps import Step
from memory_engine.core.content_parts import Part, TextPart
from memory_engine.text.markup import escape_label_name

_INVALID_NAME_CHARACTER = re.compile(r"[^a-zA-Z0-9_-]")
_MAX_NAME_CHARS = 64
_MAX_ID_CHARS = 40


def prepend_speaker(step: Step) -> tuple[Part, ...]:
    """Return the parts of `step`, prefixed with the user's name, for when no name field is available."""
    if not (step.name and step.role == "user"):
        return step.parts
    first, *rest = step.parts
    name = escape_label_name(step.name)
    return (
        (TextPart(f"{name}: {first.text}"), *rest)
        if isinstance(first, TextPart)
        else (TextPart(f"{name}:"), *step.parts)
    )


def sanitize_name(name: str) -> str:
    """Return `name` restricted to the characters and length that providers accept."""
    return _INVALID_NAME_CHARACTER.sub("_", name)[:_MAX_NAME_CHARS] or "tool"


def generate_call_ids(step: Step, used_ids: set[str], target: Origin) -> Iterator[str]:
    """Yield an id that `target` accepts for each call of `step`, and add it to `used_ids`.

    A replacement depends on the turn, not on the step's index, so it is the same in every prompt.
    """
    # An OpenAI-compatible provider may have its own id syntax, as in "functions.search:0".
    is_native = target == step.origin == "openai"
    for call_index, call in enumerate(step.calls):
        call_id = call.id
        is_too_long = len(call_id) > _MAX_ID_CHARS and not (
            is_native and (step.fields or extract_unlisted_fields(call))
        )
        has_invalid_character = not is_native and _INVALID_NAME_CHARACTER.search(call_id)
        if not call_id or is_too_long or has_invalid_character or call_id in used_ids:
            call_id = f"call_{step.turn}_{call_index}"
        while call_id in used_ids:
            call_id += "_"
        used_ids.add(call_id)
        yield call_id
