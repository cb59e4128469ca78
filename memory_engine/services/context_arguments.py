"""The arguments of `Session.context`, and their validation."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from datetime import datetime, tzinfo
from typing import Any

from pydantic import TypeAdapter

from memory_engine.context.state import ContextRequest
from memory_engine.core import validation
from memory_engine.core.errors import InputError, as_input_error
from memory_engine.core.messages import Message, MessageLike, parse_message
from memory_engine.core.policy import Policy, parse_policy
from memory_engine.core.results import Live, Summary
from memory_engine.core.times import TimeLike
from memory_engine.retrieval.filters import Where

type LiveLike = str | Live | Mapping[str, Any]

_MAX_LIVE_ITEMS = 1000
_LIVE_ADAPTER = TypeAdapter(Live)


@dataclass(frozen=True, kw_only=True)
class ContextArguments:
    """The unvalidated arguments of `Session.context`, which documents them."""

    query: str | MessageLike | None
    system: str | None
    now: TimeLike | None
    timezone: str | tzinfo | None
    live: LiveLike | Iterable[LiveLike]
    since: TimeLike | None
    until: TimeLike | None
    where: Where | None
    document_where: Where | None
    summary: Summary | None
    before_turn: int | None
    policy: Policy | None
    policy_changes: Mapping[str, Any]


@dataclass(frozen=True)
class RecallFilters:
    """The caller's filters on recalled text. The field names are keys in debug recordings."""

    since: float | None
    until: float | None
    where: Where | None
    document_where: Where | None


def parse_prompt_request(arguments: ContextArguments, now: datetime) -> ContextRequest:
    """Return the validated query, system prompt and live items."""
    question, system = _parse_question(arguments.query, now), arguments.system
    if system is not None:
        system = validation.check_text("system", system, validation.MAX_MESSAGE_CHARS)
    return ContextRequest(question, now, system, _parse_live_items(arguments.live))


def apply_policy_overrides(policy: Policy, override: Policy | None, changes: Mapping[str, Any]) -> Policy:
    """Return `policy` overlaid with `override`, then with the `changes` that are not None."""
    if isinstance(override, Policy):
        policy = policy.apply_overrides(override, "call")
    elif override is not None:
        raise InputError(f"policy: expected a Policy, got {type(override).__name__}. For a mode, pass mode=.")
    fields = {name: value for name, value in changes.items() if value is not None}
    return policy.apply_overrides(parse_policy(Policy, fields)) if fields else policy


def _parse_question(query: str | MessageLike | None, now: datetime) -> Message | None:
    if query is None:
        return None
    assert now.tzinfo
    if isinstance(query, str):
        content = validation.check_text("query", query, validation.MAX_QUERY_CHARS)
        return Message(role="user", content=content) if query.strip() else None
    question = parse_message(query, now.tzinfo, "query")
    if question.effective_role != "user":
        raise InputError(
            f"query: expected text or a user message, got the role {question.effective_role!r}. "
            "Add a tool result to the session first, then pass no query."
        )
    return question


def _parse_live_items(live: LiveLike | Iterable[LiveLike]) -> tuple[Live, ...]:
    items = [live] if isinstance(live, str | Mapping) or not isinstance(live, Iterable) else list(live)
    validation.check_size("live", len(items), _MAX_LIVE_ITEMS, "items", "Pass only the highest-ranked ones.")
    parsed_items = (_parse_live_item(f"live[{index}]", item) for index, item in enumerate(items))
    return tuple(item for item in parsed_items if item.text.strip())


def _parse_live_item(field: str, item: object) -> Live:
    if isinstance(item, str):
        item = Live(item)
    with as_input_error(f"{field}."):
        live = _LIVE_ADAPTER.validate_python(asdict(item) if isinstance(item, Live) else item)
    for text in (live.text, live.title, live.source):
        validation.check_text(field, text or "", validation.MAX_DOCUMENT_CHARS)
    return live
