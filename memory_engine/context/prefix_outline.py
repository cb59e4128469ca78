"""A serializable form of a context that refers to stored messages by turn instead of copying them."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from functools import cache
from typing import Any, NamedTuple, Self, get_type_hints

from pydantic import TypeAdapter

from memory_engine.context.context import Context
from memory_engine.context.state import SessionState
from memory_engine.context.steps import Step, Truncation, create_markup_step
from memory_engine.context.truncation import truncate_step

_PER_CALL_FIELDS = frozenset({"steps", "trace_id", "timings"})


class _StepReference(NamedTuple):
    """A memory block's text, or the turn of a step in the window."""

    source: str | int
    truncation: Truncation | None
    ends_cached_prefix: bool


@dataclass(frozen=True)
class PrefixOutline:
    """A context that ends with its question. It has neither the system prompt nor the question."""

    values: Mapping[str, Any]
    references: list[_StepReference]

    @classmethod
    def from_context(cls, context: Context) -> Self:
        """Return the outline of `context`."""
        references = [
            _StepReference(
                step.text if step.is_markup else step.turn, step.truncation, step.ends_cached_prefix
            )
            for step in context.steps[:-1]
            if step.role != "system"
        ]
        return cls({name: getattr(context, name) for name in _list_stored_fields()}, references)

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        """Return the outline that `to_json` serialized."""
        values = {name: _get_adapter(name).validate_python(value) for name, value in data["values"].items()}
        return cls(values, [_StepReference(*reference) for reference in data["references"]])

    def to_json(self) -> dict[str, Any]:
        """Return the outline as JSON values."""
        values = {
            name: _get_adapter(name).dump_python(value, mode="json") for name, value in self.values.items()
        }
        return {"values": values, "references": self.references}

    @property
    def memory_texts(self) -> list[str]:
        """The text of each memory block, and the fields of each citation, which a block may omit or escape."""
        block_texts = [reference.source for reference in self.references if isinstance(reference.source, str)]
        citations = self.values["sources"]
        return block_texts + [text for c in citations for text in (c.text, c.title, c.source) if text]

    def restore_context(self, state: SessionState, system: Step | None, question: Step) -> Context | None:
        """Return the context, or None if `state` no longer has one of its steps."""
        steps_by_turn = {step.turn: step for steps in state.rounds for step in steps}
        steps = [system] if system else []
        for source, truncation, ends_cached_prefix in self.references:
            step = create_markup_step(source) if isinstance(source, str) else steps_by_turn.get(source)
            if step is None:
                return None
            step = truncate_step(step, *truncation) if truncation else step
            steps.append(replace(step, ends_cached_prefix=True) if ends_cached_prefix else step)
        return Context(**self.values, steps=(*steps, question))


@cache
def _list_stored_fields() -> list[str]:
    return [field.name for field in fields(Context) if field.name not in _PER_CALL_FIELDS]


@cache
def _get_adapter(field_name: str) -> TypeAdapter[Any]:
    return TypeAdapter(get_type_hints(Context)[field_name])
