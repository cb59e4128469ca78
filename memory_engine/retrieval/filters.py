"""Search filters on session, time, tags and metadata."""

import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from memory_engine.core.errors import InputError
from memory_engine.core.validation import to_json_value
from memory_engine.index.growable_array import Array
from memory_engine.index.scope_index import MISSING, ScopeIndex
from memory_engine.storage.sources import Source

Where = Mapping[str, Any]
type MetadataPredicate = Callable[[Mapping[str, Any]], bool]
type _Comparison = Callable[[Any, Any], bool]

_ABSENT = object()


@dataclass(frozen=True, slots=True)
class Filters:
    """The conditions that a passage must meet to be returned.

    Attributes:
        current_session: The session that issues the search. `exclude_tags` does not apply to it.
        before_turn: Excludes the turns of `current_session` from this one on, which the prompt already contains.
    """

    session: str | None = None
    since: float | None = None
    until: float | None = None
    where: MetadataPredicate | None = None
    tags: frozenset[str] = frozenset()
    exclude_tags: frozenset[str] = frozenset()
    current_session: str | None = None
    before_turn: int | None = None

    def build_row_mask(self, index: ScopeIndex) -> Array | None:
        """Return a boolean mask of the matching rows, or None if no condition applies."""
        masks: list[Array] = []
        source_rows, timestamps = index.group_ids["source"].values, index.timestamps.values
        first_rows = index.first_row_by_source_name
        if self.session is not None:
            masks.append(source_rows == first_rows.get(self.session, MISSING))
        if self.before_turn is not None and self.current_session in first_rows:
            masks.append(
                (source_rows != first_rows[self.current_session]) | (index.turns.values < self.before_turn)
            )
        if self.since is not None:
            masks.append(timestamps >= self.since)
        if self.until is not None:
            masks.append(timestamps <= self.until)
        if self.tags or self.exclude_tags:
            source_ids = [source.id for source in index.sources.values() if self._matches_tags(source)]
            masks.append(index.build_source_mask(source_ids))
        if self.where:
            masks.append(_build_metadata_mask(index, self.where))
        row_mask: Array | None = np.logical_and.reduce(masks) if masks else None
        return row_mask

    def _matches_tags(self, source: Source) -> bool:
        tags = set(source.tags or ())
        return self.tags <= tags and (source.name == self.current_session or not self.exclude_tags & tags)


def _build_metadata_mask(index: ScopeIndex, predicate: MetadataPredicate) -> Array:
    """Evaluate `predicate` on the metadata of each document, or of each message in a chat scope."""
    if documents := [
        (source.id, source.attributes["metadata"]) for source in index.sources.values() if source.attributes
    ]:
        return index.build_source_mask(
            [source_id for source_id, metadata in documents if predicate(metadata)]
        )
    matches_empty = predicate({})
    return np.array(
        [predicate(passage.metadata) if passage.metadata else matches_empty for passage in index.passages],
        bool,
    )


def parse_where(where: Where | None, field: str = "where") -> MetadataPredicate | None:
    """Compile a metadata filter in Chroma's syntax to a predicate, or return None for an empty filter.

    Raises:
        InputError: `where` is malformed. The message starts with `field`.
    """
    return None if where is None or where == {} else _parse_conjunction(to_json_value(field, where), field)


def _parse_conjunction(where: object, field: str) -> MetadataPredicate:
    if not isinstance(where, dict):
        raise InputError(
            f"{field}: expected a dict such as {{'channel': 'email'}}, got {type(where).__name__}."
        )
    predicates = [_parse_clause(key, condition, field) for key, condition in where.items()]
    return lambda metadata: all(predicate(metadata) for predicate in predicates)


def _parse_clause(key: str, condition: Any, field: str) -> MetadataPredicate:
    if key in ("$and", "$or"):
        if not isinstance(condition, list):
            raise InputError(f"{field}.{key}: expected a list of filters, got {type(condition).__name__}.")
        predicates = [_parse_conjunction(item, f"{field}.{key}") for item in condition]
        combine = all if key == "$and" else any
        return lambda metadata: combine(predicate(metadata) for predicate in predicates)
    if key.startswith("$"):
        raise InputError(f"{field}: unknown operator {key!r}. Combine filters with $and or $or.")
    has_operators = isinstance(condition, dict) and any(name.startswith("$") for name in condition)
    operands = condition if has_operators else {"$eq": condition}
    for name, operand in operands.items():
        if name not in _OPERATORS:
            raise InputError(f"{field}.{key}: unknown operator {name!r}. Use {', '.join(_OPERATORS)}.")
        if name in ("$in", "$nin") and not isinstance(operand, list):
            raise InputError(f"{field}.{key}.{name}: expected a list, got {type(operand).__name__}.")
    return lambda metadata: all(
        _OPERATORS[name](metadata.get(key, _ABSENT), operand) for name, operand in operands.items()
    )


def _is_equal(value: object, expected: object) -> bool:
    """Compare as JSON does: True is not equal to 1."""
    return value == expected and isinstance(value, bool) == isinstance(expected, bool)


def _require_comparable(compare: _Comparison) -> _Comparison:
    """Wrap `compare` to return False unless both operands are numbers or both are strings."""

    def compare_values(value: object, bound: object) -> bool:
        is_comparable = {type(value), type(bound)} <= {int, float} or type(value) is type(bound) is str
        return is_comparable and compare(value, bound)

    return compare_values


_OPERATORS: Mapping[str, _Comparison] = {
    "$eq": _is_equal,
    "$ne": lambda value, operand: not _is_equal(value, operand),
    "$gt": _require_comparable(operator.gt),
    "$gte": _require_comparable(operator.ge),
    "$lt": _require_comparable(operator.lt),
    "$lte": _require_comparable(operator.le),
    "$in": lambda value, options: any(_is_equal(value, option) for option in options),
    "$nin": lambda value, options: not any(_is_equal(value, option) for option in options),
    "$contains": lambda value, operand: (
        isinstance(value, list) and any(_is_equal(item, operand) for item in value)
    ),
}
